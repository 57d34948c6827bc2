// Copies a matrix from contiguous columns to contiguous rows.

// Highway's include guard, which lets the file in once for each target.
#if defined(BRAID_KERNELS_CPU_SIMD_TRANSPOSE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_KERNELS_CPU_SIMD_TRANSPOSE_INL_H_
#undef BRAID_KERNELS_CPU_SIMD_TRANSPOSE_INL_H_
#else
#define BRAID_KERNELS_CPU_SIMD_TRANSPOSE_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "hwy/highway.h"
#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {

// Interleaving the first half of the lines with the second, once for each bit of the lane number,
// turns a square. It also fetches the next square along the rows, as columns are too far apart for
// the processor to foresee.
template <class D, class T>
HWY_INLINE void TransposeSquare(const T* from, int64_t column_stride, T* to, int64_t row_stride) {
  constexpr int kSide = hn::MaxLanes(D());
  constexpr int kAhead = 16;
  // AVX2 shuffles quickly only within its halves, so its loads put each quarter of the square in
  // the half where it belongs.
  constexpr bool kByHalves = HWY_TARGET == HWY_AVX2 && kSide * sizeof(T) == 32;
  constexpr int kLines = kByHalves ? kSide / 2 : kSide;
#pragma GCC unroll 2
  for (int top = 0; top < kSide; top += kLines) {
    hn::Vec<D> lines[kLines];
#pragma GCC unroll 16
    for (int i = 0; i < kLines; ++i) {
      const T* const column = from + i * column_stride + top;
      if constexpr (kByHalves) {
        constexpr hn::Half<D> kHalf;
        lines[i] = hn::Combine(D(), hn::LoadU(kHalf, column + kLines * column_stride),
                               hn::LoadU(kHalf, column));
      } else {
        lines[i] = hn::LoadU(D(), column);
      }
      if (kSide * sizeof(T) > 16)
        __builtin_prefetch(from + (top + i + kAhead) * column_stride, 0, 2);
    }
#pragma GCC unroll 4
    for (int done = 1; done < kLines; done *= 2) {
      hn::Vec<D> mixed[kLines];
#pragma GCC unroll 8
      for (int i = 0; i < kLines / 2; ++i) {
        const hn::Vec<D> a = lines[i];
        const hn::Vec<D> b = lines[i + kLines / 2];
        mixed[2 * i] =
            kByHalves ? hn::InterleaveLower(D(), a, b) : hn::InterleaveWholeLower(D(), a, b);
        mixed[2 * i + 1] =
            kByHalves ? hn::InterleaveUpper(D(), a, b) : hn::InterleaveWholeUpper(D(), a, b);
      }
#pragma GCC unroll 16
      for (int i = 0; i < kLines; ++i) lines[i] = mixed[i];
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLines; ++i) hn::StoreU(lines[i], D(), to + (top + i) * row_stride);
  }
}

// The last square on each axis overlaps the one before. False if none fits.
template <class D, class T>
HWY_INLINE bool TransposeSquares(const T* from, int64_t column_stride, int64_t rows,
                                 int64_t columns, T* to, int64_t row_stride) {
  constexpr int64_t kSide = hn::MaxLanes(D());
  if (std::min(rows, columns) < kSide) return false;
  for (int64_t row = 0; row < rows; row += kSide) {
    const int64_t top = std::min(row, rows - kSide);
    for (int64_t column = 0; column < columns; column += kSide) {
      const int64_t left = std::min(column, columns - kSide);
      TransposeSquare<D>(from + top + left * column_stride, column_stride,
                         to + top * row_stride + left, row_stride);
    }
  }
  return true;
}

// Two to four planes become dense pixels, of which there are a vector's worth or more.
template <class D, class T>
HWY_INLINE void Interleave(const T* from, int64_t stride, int64_t planes, int64_t pixels, T* to) {
  constexpr int64_t kStep = hn::MaxLanes(D());
  for (int64_t next = 0; next < pixels; next += kStep) {
    const int64_t i = std::min(next, pixels - kStep);
    const auto plane = [&](int index)
                           HWY_ATTR { return hn::LoadU(D(), from + index * stride + i); };
    if (planes == 2) hn::StoreInterleaved2(plane(0), plane(1), D(), to + 2 * i);
    if (planes == 3) hn::StoreInterleaved3(plane(0), plane(1), plane(2), D(), to + 3 * i);
    if (planes == 4) hn::StoreInterleaved4(plane(0), plane(1), plane(2), plane(3), D(), to + 4 * i);
  }
}

// And the other way.
template <class D, class T>
HWY_INLINE void Deinterleave(const T* from, int64_t planes, int64_t pixels, T* to, int64_t stride) {
  constexpr int64_t kStep = hn::MaxLanes(D());
  for (int64_t next = 0; next < pixels; next += kStep) {
    const int64_t i = std::min(next, pixels - kStep);
    const auto put = [&](auto... lines) HWY_ATTR {
      int64_t index = 0;
      (hn::StoreU(lines, D(), to + index++ * stride + i), ...);
    };
    hn::Vec<D> a = hn::Zero(D());
    hn::Vec<D> b = a;
    hn::Vec<D> c = a;
    hn::Vec<D> d = a;
    if (planes == 2) {
      hn::LoadInterleaved2(D(), from + 2 * i, a, b);
      put(a, b);
    } else if (planes == 3) {
      hn::LoadInterleaved3(D(), from + 3 * i, a, b, c);
      put(a, b, c);
    } else {
      hn::LoadInterleaved4(D(), from + 4 * i, a, b, c, d);
      put(a, b, c, d);
    }
  }
}

template <class T>
void Transpose(const T* from, int64_t column_stride, int64_t rows, int64_t columns, T* to,
               int64_t row_stride) {
  using Widest = hn::CappedTag<T, 16>;
  constexpr int64_t kMostPlanes = 4;
  constexpr int64_t kSide = hn::MaxLanes(Widest());
  if (TransposeSquares<Widest>(from, column_stride, rows, columns, to, row_stride)) return;
  if (columns >= 2 && columns <= kMostPlanes && row_stride == columns && rows >= kSide) {
    return Interleave<Widest>(from, column_stride, columns, rows, to);
  }
  if (rows >= 2 && rows <= kMostPlanes && column_stride == rows && columns >= kSide) {
    return Deinterleave<Widest>(from, rows, columns, to, row_stride);
  }
  if (TransposeSquares<hn::CappedTag<T, 4>>(from, column_stride, rows, columns, to, row_stride))
    return;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < columns; ++i)
      std::memcpy(to + row * row_stride + i, from + row + i * column_stride, sizeof(T));
  }
}

}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // BRAID_KERNELS_CPU_SIMD_TRANSPOSE_INL_H_
