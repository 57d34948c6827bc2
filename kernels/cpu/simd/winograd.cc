#include "kernels/cpu/simd/winograd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/winograd.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

HWY_INLINE std::array<Vec, kInputEdge> SpreadInputs(Vec d0, Vec d1, Vec d2, Vec d3) {
  return {hn::Sub(d0, d2), hn::Add(d1, d2), hn::Sub(d2, d1), hn::Sub(d1, d3)};
}

HWY_INLINE std::array<Vec, kInputEdge> SpreadTaps(Vec g0, Vec g1, Vec g2) {
  const Vec ends = hn::Add(g0, g2);
  return {g0, hn::Mul(hn::Add(ends, g1), Splat(0.5F)), hn::Mul(hn::Sub(ends, g1), Splat(0.5F)), g2};
}

HWY_INLINE std::array<Vec, kOutputEdge> Collect(Vec m0, Vec m1, Vec m2, Vec m3) {
  return {hn::Add(m0, hn::Add(m1, m2)), hn::Sub(hn::Sub(m1, m2), m3)};
}

HWY_INLINE void StoreColumn(const std::array<Vec, kInputEdge>& column, float* first,
                            int64_t stride) {
#pragma GCC unroll 4
  for (int row = 0; row < kInputEdge; ++row) {
    hn::StoreU(column[row], kFloats, first + row * kInputEdge * stride);
  }
}

// Calls `step(i, left)` for each vector. For all but the last, `left` is a constant.
template <class Step>
HWY_INLINE void ForEachVector(int64_t count, Step step) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) step(i, std::integral_constant<int64_t, kLanes>());
  if (i < count) step(i, count - i);
}

void TransformInput(const InputTile& tile, int64_t channels, float* rows, int64_t stride) {
  ForEachVector(channels, [&](int64_t i, auto left) HWY_ATTR {
    std::array<Vec, kInputEdge> across[kInputEdge];
#pragma GCC unroll 4
    for (int row = 0; row < kInputEdge; ++row) {
      const float* const* d = &tile[row * kInputEdge];
      across[row] = SpreadInputs(LoadUpTo(d[0] + i, left), LoadUpTo(d[1] + i, left),
                                 LoadUpTo(d[2] + i, left), LoadUpTo(d[3] + i, left));
    }
#pragma GCC unroll 4
    for (int j = 0; j < kInputEdge; ++j) {
      StoreColumn(SpreadInputs(across[0][j], across[1][j], across[2][j], across[3][j]),
                  rows + j * stride + i, stride);
    }
  });
}

void TransformOutput(const float* rows, int64_t stride, int64_t filters, const OutputTile& tile) {
  const OutputTile local = tile;
  ForEachVector(filters, [&](int64_t i, auto left) HWY_ATTR {
    std::array<Vec, kOutputEdge> across[kInputEdge];
#pragma GCC unroll 4
    for (int row = 0; row < kInputEdge; ++row) {
      const float* m = rows + row * kInputEdge * stride + i;
      across[row] = Collect(hn::LoadU(kFloats, m), hn::LoadU(kFloats, m + stride),
                            hn::LoadU(kFloats, m + 2 * stride), hn::LoadU(kFloats, m + 3 * stride));
    }
    const Vec bias = local.bias != nullptr ? LoadUpTo(local.bias + i, left) : hn::Zero(kFloats);
#pragma GCC unroll 4
    for (int pixel = 0; pixel < kOutputEdge * kOutputEdge; ++pixel) {
      if (local.y[pixel] == nullptr) continue;
      const int j = pixel % kOutputEdge;
      Vec y = Collect(across[0][j], across[1][j], across[2][j], across[3][j])[pixel / kOutputEdge];
      y = hn::Add(y, bias);
      if (local.residual[pixel] != nullptr)
        y = hn::Add(y, LoadUpTo(local.residual[pixel] + i, left));
      StoreUpTo(local.relu ? Relu(y) : y, local.y[pixel] + i, left);
    }
  });
}

void TransformWeights(const float* taps, int64_t count, float* rows, int64_t stride) {
  for (int64_t i = 0; i < count; i += kLanes) {
    std::array<Vec, kInputEdge> across[3];
    for (int row = 0; row < 3; ++row) {
      const float* g = taps + 3 * row * count + i;
      across[row] = SpreadTaps(hn::LoadU(kFloats, g), hn::LoadU(kFloats, g + count),
                               hn::LoadU(kFloats, g + 2 * count));
    }
    for (int j = 0; j < kInputEdge; ++j) {
      StoreColumn(SpreadTaps(across[0][j], across[1][j], across[2][j]), rows + j * stride + i,
                  stride);
    }
  }
}

const WinogradFunctions* Table() {
  static constexpr WinogradFunctions kTable = {.transform_input = TransformInput,
                                               .transform_output = TransformOutput,
                                               .transform_weights = TransformWeights};
  return &kTable;
}

}  // namespace
}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu::simd {

HWY_EXPORT(Table);

const WinogradFunctions& Winograd() { return *HWY_DYNAMIC_DISPATCH(Table)(); }

}  // namespace braid::cpu::simd
#endif
