#include "kernels/cpu/simd/depthwise.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/depthwise.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int kPixels = kDepthwisePixels;

// What a block of pixels must look out for.
enum class Edges { kNone, kPixels, kPixelsAndChannels };

// With a kernel known here, each input is loaded once for all of the taps that meet it. Kernel 0
// stands for any.
template <int kKernel, int kStride, Edges kEdges>
struct DepthwiseBlock {
  static HWY_INLINE Vec Load(const float* p, int64_t left) {
    return kEdges == Edges::kPixelsAndChannels ? hn::LoadN(kFloats, p, left)
                                               : hn::LoadU(kFloats, p);
  }

  static HWY_INLINE void AddRow(const DepthwiseLine& line, const float* x, const float* weights,
                                int64_t start, int64_t left, Vec (&sums)[kPixels][1]) {
    const auto is_inside = [columns = line.columns](int64_t column) {
      return kEdges == Edges::kNone ||
             static_cast<uint64_t>(column) < static_cast<uint64_t>(columns);
    };
    if constexpr (kKernel == 0) {
      const int64_t step = line.stride * line.column_stride;
      for (int64_t tap = 0; tap < line.kernel; ++tap) {
        const Vec weight = hn::LoadU(kFloats, weights + tap * kLanes);
        const float* from = x + tap * line.dilation * line.column_stride;
        int64_t column = start + tap * line.dilation;
#pragma GCC unroll 8
        for (int pixel = 0; pixel < kPixels;
             ++pixel, from = Pinned(from + step), column += line.stride) {
          if (is_inside(column))
            sums[pixel][0] = AddProduct(Load(from, left), weight, sums[pixel][0]);
        }
      }
    } else {
      Vec taps[kKernel];
#pragma GCC unroll 8
      for (int tap = 0; tap < kKernel; ++tap)
        taps[tap] = hn::LoadU(kFloats, weights + tap * kLanes);
      const int64_t step = line.column_stride;
#pragma GCC unroll 24
      for (int i = 0; i < (kPixels - 1) * kStride + kKernel;
           ++i, x = Pinned(x + step), start = kEdges == Edges::kNone ? 0 : Pinned(start + 1)) {
        if (HWY_UNLIKELY(!is_inside(start))) continue;
        const Vec element = Load(x, left);
#pragma GCC unroll 8
        for (int tap = 0; tap < kKernel; ++tap) {
          const int pixel = (i - tap) / kStride;
          if (tap > i || (i - tap) % kStride != 0 || pixel >= kPixels) continue;
          sums[pixel][0] = AddProduct(element, taps[tap], sums[pixel][0]);
        }
      }
    }
  }

  // The pixels from `first`, in the channels from `begin` up to `end`.
  static HWY_NOINLINE void Run(const DepthwiseLine& given, int64_t first, int64_t begin,
                               int64_t end) {
    const DepthwiseLine line = given;
    const int64_t start = line.start + first * line.stride;
    const int64_t pixels = kEdges == Edges::kNone ? kPixels : line.pixels - first;
    for (int64_t channel = begin; channel < end; channel += kLanes) {
      const int64_t left = end - channel;
      const Vec bias = line.bias != nullptr ? Load(line.bias + channel, left) : hn::Zero(kFloats);
      Vec sums[kPixels][1];
      ForEachSum(sums, [&](Vec& sum, int /*pixel*/, int /*lane*/) HWY_ATTR { sum = bias; });
      const float* const x = line.x + start * line.column_stride + channel;
      const float* weights = line.weights + channel * line.taps;
      for (int64_t row = 0, at = line.first_row; row < line.rows;
           ++row, weights += line.kernel * kLanes) {
        AddRow(line, x + at, weights, start, left, sums);
        at += line.row_stride;
        if (at >= line.ring) at -= line.ring;
      }
      const int64_t offset = first * line.y_stride + channel;
      if (line.residual != nullptr) {
        const float* residual = line.residual + offset;
        ForEachSum(sums, [&](Vec& sum, int pixel, int /*lane*/) HWY_ATTR {
          if (pixel < pixels) sum = hn::Add(sum, Load(residual, left));
          residual = Pinned(residual + line.y_stride);
        });
      }
      float* y = line.y + offset;
      ForEachSum(sums, [&](Vec& sum, int pixel, int /*lane*/) HWY_ATTR {
        if (pixel < pixels)
          StoreUpTo(Within(sum, line.bounds), y,
                    kEdges == Edges::kPixelsAndChannels ? left : kLanes);
        y = Pinned(y + line.y_stride);
      });
    }
  }
};

template <int kKernel, int kStride>
void Convolve(const DepthwiseLine& line) {
  const int64_t whole = line.channels - line.channels % kLanes;
  const int64_t reach = (kPixels - 1) * line.stride + (line.kernel - 1) * line.dilation;
  for (int64_t first = 0; first < line.pixels; first += kPixels) {
    const int64_t start = line.start + first * line.stride;
    if (start >= 0 && start + reach < line.columns && first + kPixels <= line.pixels) {
      DepthwiseBlock<kKernel, kStride, Edges::kNone>::Run(line, first, 0, whole);
    } else {
      DepthwiseBlock<kKernel, kStride, Edges::kPixels>::Run(line, first, 0, whole);
    }
    if (whole < line.channels)
      DepthwiseBlock<kKernel, kStride, Edges::kPixelsAndChannels>::Run(line, first, whole,
                                                                       line.channels);
  }
}

// The pixels that are a dilation apart make an undilated convolution of the columns that are.
template <int kKernel>
void ConvolveByPhases(const DepthwiseLine& line) {
  const int64_t gap = line.dilation;
  for (int64_t phase = 0; phase < std::min(gap, line.pixels); ++phase) {
    const int64_t column = ((line.start + phase) % gap + gap) % gap;
    DepthwiseLine own = line;
    own.pixels = (line.pixels - phase + gap - 1) / gap;
    own.x += column * line.column_stride;
    own.columns = (line.columns - column + gap - 1) / gap;
    own.column_stride *= gap;
    own.start = (line.start + phase - column) / gap;
    own.dilation = 1;
    own.y += phase * line.y_stride;
    if (line.residual != nullptr) own.residual += phase * line.y_stride;
    own.y_stride *= gap;
    Convolve<kKernel, 1>(own);
  }
}

DepthwiseFunction Find(int64_t kernel, int64_t stride, int64_t dilation) {
  if (stride == 1 && dilation == 1) {
    if (kernel == 3) return Convolve<3, 1>;
    if (kernel == 5) return Convolve<5, 1>;
    if (kernel == 7) return Convolve<7, 1>;
  } else if (stride == 1 && dilation <= 4) {
    if (kernel == 3) return ConvolveByPhases<3>;
    if (kernel == 5) return ConvolveByPhases<5>;
  } else if (stride == 2 && dilation == 1) {
    if (kernel == 3) return Convolve<3, 2>;
    if (kernel == 5) return Convolve<5, 2>;
  }
  return Convolve<0, 0>;
}

}  // namespace
}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu::simd {

HWY_EXPORT(Find);

DepthwiseFunction FindDepthwise(int64_t kernel, int64_t stride, int64_t dilation) {
  return HWY_DYNAMIC_DISPATCH(Find)(kernel, stride, dilation);
}

}  // namespace braid::cpu::simd
#endif
