#include "kernels/cpu/simd/samples.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/samples.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/channels-inl.h"
#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

using generic::GridFilter;
using ImageAxis = generic::Window::Axis;

constexpr int kPoints = PointBlock::kPoints;

// The compiler vectorizes the loops over a whole block, into which it inlines the generic kernels'
// arithmetic. Points beyond the block's count are at 0.

HWY_INLINE void StartBlock(PointBlock& block) {
  block.taps = 1;
  std::fill_n(block.scales, kPoints, 1.0F);
  std::fill_n(block.offsets[0], kPoints, 0);
  std::fill_n(block.weights[0], kPoints, 1.0F);
}

// Pairs each tap that the block has with each of one more axis.
template <int kWidth, GridFilter::Padding kPadding>
HWY_FLATTEN HWY_NOINLINE void AddAxis(bool align_corners, const ImageAxis& axis,
                                      const double* HWY_RESTRICT places,
                                      PointBlock& HWY_RESTRICT block) {
  const GridFilter filter{kWidth, kPadding, align_corners};
  const auto extent = static_cast<double>(axis.input);
  const auto stride = static_cast<int32_t>(axis.image_stride);
  // The first tap goes last, because it overwrites what the others read.
  for (int tap = kWidth - 1; tap >= 0; --tap) {
    alignas(64) int32_t offsets[kPoints];
    alignas(64) float weights[kPoints];
    for (int i = 0; i < kPoints; ++i) {
      const generic::PixelTap found = filter.TapAt(places[i], tap, extent);
      const bool is_inside = found.IsInside(extent);
      offsets[i] = static_cast<int32_t>(is_inside ? found.pixel : 0) * stride;
      weights[i] = static_cast<float>(is_inside ? found.weight : 0);
    }
    for (int from = 0, to = tap * block.taps; from < block.taps; ++from, ++to) {
      for (int i = 0; i < kPoints; i += kLanes) {
        hn::Store(hn::Add(hn::Load(kInts, block.offsets[from] + i), hn::Load(kInts, offsets + i)),
                  kInts, block.offsets[to] + i);
        hn::Store(
            hn::Mul(hn::Load(kFloats, block.weights[from] + i), hn::Load(kFloats, weights + i)),
            kFloats, block.weights[to] + i);
      }
    }
  }
  block.taps *= kWidth;
}

template <GridFilter::Padding kPadding>
HWY_FLATTEN HWY_NOINLINE void AddGridAxis(const GridFilter& given, const ImageAxis& axis,
                                          const float* HWY_RESTRICT coordinates,
                                          PointBlock& HWY_RESTRICT block) {
  const GridFilter filter{given.width, kPadding, given.align_corners};
  const auto extent = static_cast<double>(axis.input);
  alignas(64) double places[kPoints];
  for (int i = 0; i < kPoints; ++i) places[i] = filter.Locate(coordinates[i], extent);
  for (int i = 0; i < kPoints; ++i) {
    block.scales[i] += static_cast<float>(places[i] * 0);  // NaN unless the place is finite.
  }
  const auto add = filter.width == 1   ? AddAxis<1, kPadding>
                   : filter.width == 2 ? AddAxis<2, kPadding>
                                       : AddAxis<4, kPadding>;
  add(filter.align_corners, axis, places, block);
}

void LocateInGrid(const generic::SampleGrid& sampler, const float* grid, int64_t point_stride,
                  PointBlock& block) {
  const GridFilter::Padding padding = sampler.filter.padding;
  const auto add = padding == GridFilter::kZeros    ? AddGridAxis<GridFilter::kZeros>
                   : padding == GridFilter::kBorder ? AddGridAxis<GridFilter::kBorder>
                                                    : AddGridAxis<GridFilter::kReflection>;
  StartBlock(block);
  const int rank = sampler.image.rank;
  if (rank == 2 && point_stride == 2 && sampler.coordinate_stride == 1 && block.count == kPoints) {
    alignas(64) float coordinates[2][kPoints];
    for (int i = 0; i < kPoints; i += kLanes) {
      Vec columns;
      Vec rows;
      hn::LoadInterleaved2(kFloats, grid + 2 * i, columns, rows);
      hn::Store(columns, kFloats, coordinates[0] + i);
      hn::Store(rows, kFloats, coordinates[1] + i);
    }
    for (int axis : {0, 1}) add(sampler.filter, sampler.image.axes[axis], coordinates[axis], block);
    return;
  }
  alignas(64) float coordinates[kPoints] = {};
  for (int axis = 0; axis < rank; ++axis) {
    const float* const first = grid + axis * sampler.coordinate_stride;
    for (int64_t i = 0; i < block.count; ++i) coordinates[i] = first[i * point_stride];
    add(sampler.filter, sampler.image.axes[axis], coordinates, block);
  }
}

void LocateShifted(const generic::SampleShifted& sampler, int64_t tap, int64_t place,
                   const float* shifts, const float* mask, PointBlock& block) {
  StartBlock(block);
  if (mask != nullptr) std::copy_n(mask, block.count, block.scales);
  alignas(64) double places[kPoints] = {};
  int64_t inner_places = 1;
  for (int i = 0; i < sampler.window.rank; ++i) {
    const ImageAxis axis = sampler.window.axes[i];
    const float* const shift = shifts + sampler.ShiftsOf(i);
    const int64_t reach = tap % axis.kernel * axis.dilation;
    int64_t at = place / inner_places % axis.output;
    int64_t left = inner_places - place % inner_places;
    for (int64_t point = 0; point < block.count; ++point) {
      places[point] = static_cast<double>(axis.Start(at) + reach) + shift[point];
      if (std::isnan(shift[point])) block.scales[point] = shift[point];
      if (--left > 0) continue;
      left = inner_places;
      if (++at == axis.output) at = 0;
    }
    AddAxis<2, GridFilter::kZeros>(false, axis, places, block);
    tap /= axis.kernel;
    inner_places *= axis.output;
  }
}

struct PointBlender {
  template <int kVectors>
  HWY_INLINE void Run(int64_t channel) const {
    Vec sums[kVectors];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) sums[v] = hn::Zero(kFloats);
    for (int tap = 0; tap < taps; ++tap) {
      const float weight = block.weights[tap][point];
      if (weight == 0) continue;
      const float* const pixel = x + block.offsets[tap][point] + channel;
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        sums[v] = hn::MulAdd(hn::LoadU(kFloats, pixel + v * kLanes), Splat(weight), sums[v]);
      }
    }
    const Vec scale = Splat(block.scales[point]);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      hn::StoreU(hn::Mul(sums[v], scale), kFloats, y + channel + v * kLanes);
    }
  }

  const PointBlock& block;
  int taps;
  int64_t point;
  const float* x;
  float* y;
};

void BlendChannels(const PointBlock& block, const float* x, int64_t channels, float* y,
                   int64_t y_step) {
  for (int64_t point = 0; point < block.count; ++point) {
    ForEachChannelBlock<8>(channels, PointBlender{block, block.taps, point, x, y + point * y_step});
  }
}

void BlendPoints(const PointBlock& block, const float* x, float* y) {
  for (int64_t i = 0; i < block.count; i += kLanes) {
    Vec sum = hn::Zero(kFloats);
    for (int tap = 0; tap < block.taps; ++tap) {
      const Vec weights = hn::Load(kFloats, block.weights[tap] + i);
      const Vec pixels = hn::GatherIndex(kFloats, x, hn::Load(kInts, block.offsets[tap] + i));
      sum =
          hn::MulAdd(hn::IfThenZeroElse(hn::Eq(weights, hn::Zero(kFloats)), pixels), weights, sum);
    }
    StoreUpTo(hn::Mul(sum, hn::Load(kFloats, block.scales + i)), y + i, block.count - i);
  }
}

template <bool kTakesMax, bool kGathers>
struct BinPooler {
  template <int kVectors>
  HWY_INLINE void Run(int64_t channel) const {
    const auto lanes = hn::Min(hn::Iota(kInts, channel), hn::Set(kInts, channels - 1));
    const auto offsets = hn::Mul(lanes, hn::Set(kInts, channel_stride));
    Vec totals[kVectors];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v)
      totals[v] = Peak(Splat(rows.initial), Splat(columns.initial));
    for (const BinAxis::Tap& row : rows.taps) {
      for (const BinAxis::Tap& column : columns.taps) {
        const Vec weight = Splat(static_cast<float>(row.weight * column.weight));
        const float* const pixel = x + row.offset + column.offset;
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v) {
          const Vec values = kGathers ? hn::GatherIndex(kFloats, pixel, offsets)
                                      : hn::LoadU(kFloats, pixel + channel + v * kLanes);
          totals[v] = kTakesMax ? Peak(totals[v], hn::Mul(values, weight))
                                : hn::MulAdd(values, weight, totals[v]);
        }
      }
    }
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) hn::StoreU(totals[v], kFloats, y + channel + v * kLanes);
  }

  BinAxis rows;
  BinAxis columns;
  const float* x;
  int32_t channel_stride;
  int32_t channels;
  float* y;
};

template <bool kTakesMax>
HWY_INLINE void PoolBinBy(const BinAxis& rows, const BinAxis& columns, const float* x,
                          int32_t channel_stride, int32_t channels, float* y) {
  if (channel_stride == 1 && channels >= kLanes) {
    return ForEachChannelBlock<8>(channels,
                                  BinPooler<kTakesMax, false>{rows, columns, x, 1, channels, y});
  }
  const BinPooler<kTakesMax, true> pooler{rows, columns, x, channel_stride, channels, y};
  for (int64_t i = 0; i < channels; i += kLanes) pooler.template Run<1>(i);
}

void PoolBin(const BinAxis& rows, const BinAxis& columns, bool takes_max, const float* x,
             int64_t channel_stride, int64_t channels, float* y) {
  if (takes_max) return PoolBinBy<true>(rows, columns, x, channel_stride, channels, y);
  PoolBinBy<false>(rows, columns, x, channel_stride, channels, y);
}

const SampleFunctions* SampleTable() {
  static constexpr SampleFunctions kTable = {kLanes,        LocateInGrid, LocateShifted,
                                             BlendChannels, BlendPoints,  PoolBin};
  return &kTable;
}

}  // namespace
}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu::simd {

HWY_EXPORT(SampleTable);

const SampleFunctions& Samplers() { return *HWY_DYNAMIC_DISPATCH(SampleTable)(); }

}  // namespace braid::cpu::simd
#endif
