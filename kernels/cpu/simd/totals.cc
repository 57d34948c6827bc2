#include "kernels/cpu/simd/totals.h"

#include <algorithm>
#include <type_traits>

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

// The totals stay in registers for a few rows at a time.
template <bool kMultiplies>
void AdvanceTotals(const ScannedRows& given, double* totals) {
  constexpr hn::ScalableTag<double> kWide;
  constexpr hn::Rebind<float, decltype(kWide)> kNarrow;
  constexpr int64_t kN = hn::MaxLanes(kWide);
  constexpr int64_t kRows = 8;
  const ScannedRows rows = given;
  const auto exclusive = hn::FirstN(kWide, rows.exclusive ? kN : 0);
  for (int64_t top = 0; top < rows.count; top += kRows) {
    const auto advance = [&](int64_t i, auto is_whole) HWY_ATTR {
      auto total = hn::LoadU(kWide, totals + i);
      const float* x = rows.x + top * rows.x_stride + i;
      float* y = rows.y + top * rows.y_stride + i;
      for (int64_t left = std::min(kRows, rows.count - top); left > 0; --left) {
        const auto before = total;
        const auto wide = hn::PromoteTo(
            kWide, is_whole ? hn::LoadU(kNarrow, x) : hn::LoadN(kNarrow, x, rows.width - i));
        total = kMultiplies ? hn::Mul(before, wide) : hn::Add(before, wide);
        const auto result = hn::DemoteTo(kNarrow, hn::IfThenElse(exclusive, before, total));
        is_whole ? hn::StoreU(result, kNarrow, y) : hn::StoreN(result, kNarrow, y, rows.width - i);
        x += rows.x_stride;
        y += rows.y_stride;
      }
      hn::StoreU(total, kWide, totals + i);
    };
    int64_t i = 0;
    for (; i + kN <= rows.width; i += kN) advance(i, std::true_type());
    if (i < rows.width) advance(i, std::false_type());
  }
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
