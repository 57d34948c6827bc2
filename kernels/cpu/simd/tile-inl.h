// What the inner loops of all matmuls share.

// Highway's include guard, which lets the file in once for each target.
#if defined(BRAID_KERNELS_CPU_SIMD_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_KERNELS_CPU_SIMD_TILE_INL_H_
#undef BRAID_KERNELS_CPU_SIMD_TILE_INL_H_
#else
#define BRAID_KERNELS_CPU_SIMD_TILE_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "hwy/highway.h"
#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {

// With one row of b and one element of a, a tile takes 29 of AVX-512's 32 registers, or 15 of the
// 16 that the other instruction sets have.
inline constexpr int64_t kTileVectors = kLanes == 16 ? 4 : 2;
inline constexpr int64_t kPanelWidth = kTileVectors * kLanes;
inline constexpr int64_t kLineFloats = 16;

// Unrolled, so that the sums stay in registers.
template <class V, int kRows, int kVectors, class Visitor>
HWY_INLINE void ForEachSum(V (&sums)[kRows][kVectors], Visitor visit) {
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) visit(sums[row][v], row, v * kLanes);
  }
}

template <class V, int kRows, int kVectors>
HWY_INLINE void Clear(V (&sums)[kRows][kVectors]) {
  ForEachSum(sums,
             [](V& sum, int /*row*/, int /*column*/) HWY_ATTR { sum = hn::Zero(hn::DFromV<V>()); });
}

// Given a choice of forms, the compiler moves the sums from register to register.
HWY_INLINE Vec AddProduct(Vec a, Vec b, Vec sum) {
#if HWY_TARGET == HWY_AVX2
  asm volatile("vfmadd231ps %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
  return sum;
#else
  return hn::MulAdd(a, b, sum);
#endif
}

// Keeps a number in a register of its own. The compiler would work it out again at each step, with
// instructions that the products leave no room for.
template <class T>
HWY_INLINE T Pinned(T value) {
  asm("" : "+r"(value));
  return value;
}

struct TileRun {
  int64_t height = 0;
  int64_t count = 0;
};

// The tiles of one height with which to begin `left` rows. All share the rows evenly, since a thin
// tile waits for its loads.
HWY_INLINE TileRun NextTiles(int64_t left, int64_t tallest) {
  const int64_t tiles = (left + tallest - 1) / tallest;
  int64_t height = tallest;
  while (tiles * (height - 1) >= left) --height;
  return {height, left - tiles * (height - 1)};
}

}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // BRAID_KERNELS_CPU_SIMD_TILE_INL_H_
