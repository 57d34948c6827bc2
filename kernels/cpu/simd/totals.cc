#include "kernels/cpu/simd/totals.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/totals.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

HWY_INLINE Vec Plus(Vec a, Vec b) { return hn::Add(a, b); }
HWY_INLINE Vec Times(Vec a, Vec b) { return hn::Mul(a, b); }

// Of two equal elements, y's stays.
template <auto kOp>
void CombineRows(const float* x, float* y, int64_t count) {
  for (int64_t i = 0, left = count; left > 0; i += kLanes, left -= kLanes) {
    StoreUpTo(kOp(LoadUpTo(x + i, left), LoadUpTo(y + i, left)), y + i, left);
  }
}

// Reduces kVectors of columns in registers. Only a single vector may be short.
template <bool kMax, int kVectors>
HWY_INLINE void ReduceColumns(const BagRows& bag, int64_t first, float* y) {
  const int64_t left = kVectors > 1 ? kLanes : bag.width - first;
  Vec totals[kVectors];
#pragma GCC unroll 8
  for (Vec& total : totals) total = Splat(kMax ? -kInfinity : 0);
  for (int64_t i = 0; i < bag.count; ++i) {
    const Vec scale = Splat(bag.scales[i]);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      const Vec x = LoadUpTo(bag.rows[i] + first + v * kLanes, left);
      totals[v] = kMax ? Larger(hn::Mul(x, scale), totals[v]) : hn::MulAdd(x, scale, totals[v]);
    }
  }
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
    float* const to = y + first + v * kLanes;
    Vec total = totals[v];
    if (bag.continues) {
      const Vec held = LoadUpTo(to, left);
      total = kMax ? Larger(total, held) : hn::Add(total, held);
    }
    StoreUpTo(bag.divisor == 1 ? total : hn::Div(total, Splat(bag.divisor)), to, left);
  }
}

template <bool kMax>
void ReduceBagRows(const BagRows& given, float* y) {
  const BagRows bag = given;
  int64_t first = 0;
  for (; first + 8 * kLanes <= bag.width; first += 8 * kLanes)
    ReduceColumns<kMax, 8>(bag, first, y);
  for (; first + 2 * kLanes <= bag.width; first += 2 * kLanes)
    ReduceColumns<kMax, 2>(bag, first, y);
  for (; first < bag.width; first += kLanes) ReduceColumns<kMax, 1>(bag, first, y);
}

template <bool kMultiplies>
void AdvanceTotals(const float* x, double* totals, bool exclusive, float* y, int64_t count) {
  const hn::ScalableTag<double> d;
  const hn::Rebind<float, decltype(d)> df;
  constexpr int64_t kN = hn::MaxLanes(d);
  const auto advance = [&](hn::Vec<decltype(df)> narrow, int64_t i) HWY_ATTR {
    const auto before = hn::LoadU(d, totals + i);
    const auto wide = hn::PromoteTo(d, narrow);
    const auto after = kMultiplies ? hn::Mul(before, wide) : hn::Add(before, wide);
    hn::StoreU(after, d, totals + i);
    return hn::DemoteTo(df, exclusive ? before : after);
  };
  int64_t i = 0;
  for (; i + kN <= count; i += kN) hn::StoreU(advance(hn::LoadU(df, x + i), i), df, y + i);
  if (i < count) hn::StoreN(advance(hn::LoadN(df, x + i, count - i), i), df, y + i, count - i);
}

const TotalFunctions* ChooseTotals() {
  static constexpr TotalFunctions kFunctions = {
      CombineRows<Plus>,    CombineRows<Times>,  CombineRows<Larger>,  CombineRows<Smaller>,
      ReduceBagRows<false>, ReduceBagRows<true>, AdvanceTotals<false>, AdvanceTotals<true>};
  return &kFunctions;
}

}  // namespace
}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu::simd {

HWY_EXPORT(ChooseTotals);

const TotalFunctions& Totals() { return *HWY_DYNAMIC_DISPATCH(ChooseTotals)(); }

}  // namespace braid::cpu::simd
#endif
