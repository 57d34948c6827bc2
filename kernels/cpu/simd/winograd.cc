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

using Sums = std::array<Vec, kOutputEdge * kOutputEdge>;  // Of a tile's pixels, row-major.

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

// Calls `step(i, left)` for each vector until it returns false, and returns that i or else `count`.
// For all but the last, `left` is a constant.
template <class Body>
HWY_INLINE int64_t ForEachVector(int64_t count, Body step) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    if (!step(i, std::integral_constant<int64_t, kLanes>())) return i;
  }
  return i < count && !step(i, count - i) ? i : count;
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
    return true;
  });
}

HWY_INLINE void StoreSums(const Sums& sums, const OutputTile& tile, int64_t i, int64_t left) {
  const Vec bias = tile.bias != nullptr ? LoadUpTo(tile.bias + i, left) : hn::Zero(kFloats);
#pragma GCC unroll 4
  for (int pixel = 0; pixel < kOutputEdge * kOutputEdge; ++pixel) {
    if (tile.y[pixel] == nullptr) continue;
    Vec y = hn::Add(sums[pixel], bias);
    if (tile.residual[pixel] != nullptr) y = hn::Add(y, LoadUpTo(tile.residual[pixel] + i, left));
    StoreUpTo(Within(y, tile.bounds), tile.y[pixel] + i, left);
  }
}

int64_t TransformOutput(const float* rows, int64_t stride, int64_t filters,
                        const OutputTile& tile) {
  const OutputTile local = tile;
  return ForEachVector(filters, [&](int64_t i, auto left) HWY_ATTR {
    std::array<Vec, kOutputEdge> across[kInputEdge];
#pragma GCC unroll 4
    for (int row = 0; row < kInputEdge; ++row) {
      const float* m = rows + row * kInputEdge * stride + i;
      across[row] = Collect(hn::LoadU(kFloats, m), hn::LoadU(kFloats, m + stride),
                            hn::LoadU(kFloats, m + 2 * stride), hn::LoadU(kFloats, m + 3 * stride));
    }
    const auto first = Collect(across[0][0], across[1][0], across[2][0], across[3][0]);
    const auto second = Collect(across[0][1], across[1][1], across[2][1], across[3][1]);
    const Vec total = hn::Add(hn::Add(first[0], first[1]), hn::Add(second[0], second[1]));
    if (HWY_UNLIKELY(!hn::AllTrue(kFloats, hn::Lt(hn::Abs(total), Splat(kInfinity))))) return false;
    StoreSums({first[0], second[0], first[1], second[1]}, local, i, left);
    return true;
  });
}

// Taps too large to transform are kept as they are, in the last nine positions. The position that
// all four results use is then NaN, which leaves the filter to ConvolveDirectly.
constexpr int kSharedPosition = kInputEdge + 1;
constexpr int kFirstKeptTap = kPositions - kTaps;

// The inverse of SpreadTaps, but for rounding.
HWY_INLINE std::array<Vec, 3> GatherTaps(Vec u0, Vec u1, Vec u2, Vec u3) {
  return {u0, hn::Sub(u1, u2), u3};
}

// Rounding may have cost a tap its sign, or made it other than zero, and beside an infinity only
// that matters. So `signs` has two bits for each tap, for above zero and below.
HWY_INLINE std::array<Vec, kTaps> RecoverTaps(const float* rows, int64_t stride, Vec signs) {
  const auto at = [&](int position)
                      HWY_ATTR { return hn::LoadU(kFloats, rows + position * stride); };
  std::array<Vec, 3> across[kInputEdge];
#pragma GCC unroll 4
  for (int row = 0; row < kInputEdge; ++row) {
    const int first = row * kInputEdge;
    across[row] = GatherTaps(at(first), at(first + 1), at(first + 2), at(first + 3));
  }
  const auto is_kept = hn::IsNaN(at(kSharedPosition));
  const auto bits = hn::ConvertTo(kInts, signs);
  const auto has = [&](int bit) HWY_ATTR {
    return hn::RebindMask(kFloats, hn::TestBit(bits, hn::Set(kInts, 1 << bit)));
  };
  std::array<Vec, kTaps> taps;
#pragma GCC unroll 9
  for (int tap = 0; tap < kTaps; ++tap) {
    const int j = tap % 3;
    const Vec rounded = GatherTaps(across[0][j], across[1][j], across[2][j], across[3][j])[tap / 3];
    const Vec size = hn::Max(hn::Abs(rounded), Splat(std::numeric_limits<float>::denorm_min()));
    const Vec with_sign =
        hn::IfThenElse(has(2 * tap), size, hn::IfThenElseZero(has(2 * tap + 1), hn::Neg(size)));
    taps[tap] = hn::IfThenElse(is_kept, at(kFirstKeptTap + tap), with_sign);
  }
  return taps;
}

void ConvolveDirectly(const InputTile& pixels, const WinogradPanel& panel, int64_t first,
                      int64_t filters, const OutputTile& tile) {
  for (int64_t i = first; i < filters; i += kLanes) {
    Sums sums;
    sums.fill(hn::Zero(kFloats));
    for (int64_t channel = 0; channel < panel.channels; ++channel) {
      const int64_t offset = channel * panel.width + i;
      const std::array<Vec, kTaps> taps =
          RecoverTaps(panel.weights + offset, panel.channels * panel.width,
                      hn::LoadU(kFloats, panel.signs + offset));
#pragma GCC unroll 36
      for (int term = 0; term < kOutputEdge * kOutputEdge * kTaps; ++term) {
        const int pixel = term / kTaps;
        const int tap = term % kTaps;
        const int row = pixel / kOutputEdge + tap / 3;
        const int column = pixel % kOutputEdge + tap % 3;
        sums[pixel] =
            hn::MulAdd(Splat(pixels[row * kInputEdge + column][channel]), taps[tap], sums[pixel]);
      }
    }
    StoreSums(sums, tile, i, filters - i);
  }
}

void TransformWeights(const float* taps, int64_t count, float* rows, int64_t stride, float* signs) {
  const Vec zero = hn::Zero(kFloats);
  for (int64_t i = 0; i < count; i += kLanes) {
    const auto tap_at = [&](int tap)
                            HWY_ATTR { return hn::LoadU(kFloats, taps + tap * count + i); };
    std::array<Vec, kInputEdge> across[3];
    for (int row = 0; row < 3; ++row) {
      across[row] = SpreadTaps(tap_at(3 * row), tap_at(3 * row + 1), tap_at(3 * row + 2));
    }
    for (int j = 0; j < kInputEdge; ++j) {
      StoreColumn(SpreadTaps(across[0][j], across[1][j], across[2][j]), rows + j * stride + i,
                  stride);
    }
    Vec bits = zero;  // As a number, which float32 holds exactly.
    Vec total = zero;
    for (int tap = kTaps; tap-- > 0;) {
      const Vec g = tap_at(tap);
      const Vec own =
          hn::IfThenElse(hn::Gt(g, zero), Splat(1), hn::IfThenElseZero(hn::Lt(g, zero), Splat(2)));
      bits = hn::MulAdd(bits, Splat(4), own);
      total = hn::Add(total, hn::Abs(g));
    }
    hn::StoreU(bits, kFloats, signs + i);
    const auto fits = hn::Lt(total, Splat(0x1p127F));
    if (hn::AllTrue(kFloats, fits)) continue;
    const auto keep = [&](int position, Vec value) HWY_ATTR {
      float* row = rows + position * stride + i;
      hn::StoreU(hn::IfThenElse(fits, hn::LoadU(kFloats, row), value), kFloats, row);
    };
    keep(kSharedPosition, hn::NaN(kFloats));
    for (int tap = 0; tap < kTaps; ++tap) keep(kFirstKeptTap + tap, tap_at(tap));
  }
}

const WinogradFunctions* Table() {
  static constexpr WinogradFunctions kTable = {.transform_input = TransformInput,
                                               .transform_output = TransformOutput,
                                               .convolve_directly = ConvolveDirectly,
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
