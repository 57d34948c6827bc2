#include "kernels/cpu/simd/draws.h"

#include <cmath>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/draws.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// These must follow foreach_target.h.
#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::CappedTag<double, kDrawLanes> kWide;
constexpr hn::Rebind<float, decltype(kWide)> kNarrow;
constexpr int64_t kN = hn::MaxLanes(kWide);

void ToNormal(const double* radii, const double* turns, int64_t count, double scale, double shift,
              float* y) {
  for (int64_t i = 0; i < count; i += kN) {
    const auto log = hn::Log(kWide, hn::Sub(hn::Set(kWide, 1), hn::LoadU(kWide, radii + i)));
    const auto angle = hn::Mul(hn::Set(kWide, 2 * std::numbers::pi), hn::LoadU(kWide, turns + i));
    const auto unit = hn::Mul(hn::Sqrt(hn::Mul(hn::Set(kWide, -2), log)), hn::Cos(kWide, angle));
    const auto drawn =
        hn::DemoteTo(kNarrow, hn::MulAdd(unit, hn::Set(kWide, scale), hn::Set(kWide, shift)));
    if (count - i >= kN) {
      hn::StoreU(drawn, kNarrow, y + i);
    } else {
      hn::StoreN(drawn, kNarrow, y + i, count - i);
    }
  }
}

void WeighClasses(const float* logits, int64_t count, double* weights) {
  // Below this, a weight is lost in a sum with 1.
  constexpr double kLeastExponent = -700;
  const auto load = [&](int64_t i) HWY_ATTR {
    return count - i >= kN ? hn::LoadU(kNarrow, logits + i)
                           : hn::LoadNOr(hn::NaN(kNarrow), kNarrow, logits + i, count - i);
  };
  auto peaks = hn::Set(kNarrow, -HUGE_VALF);
  for (int64_t i = 0; i < count; i += kN) {
    const auto logit = load(i);
    peaks = hn::IfThenElse(hn::Gt(logit, peaks), logit, peaks);
  }
  const auto peak = hn::Set(kWide, hn::ReduceMax(kNarrow, peaks));
  for (int64_t i = 0; i < count; i += kN) {
    const auto logit = hn::PromoteTo(kWide, load(i));
    const auto exponent = hn::Sub(logit, peak);
    const auto counts = hn::Gt(exponent, hn::Set(kWide, kLeastExponent));
    const auto weight =
        hn::IfThenElseZero(counts, hn::Exp(kWide, hn::IfThenElseZero(counts, exponent)));
    hn::StoreU(hn::IfThenElse(hn::Eq(logit, peak), hn::Set(kWide, 1), weight), kWide, weights + i);
  }
}

const DrawFunctions* ChooseDraws() {
  static constexpr DrawFunctions kFunctions = {ToNormal, WeighClasses};
  return &kFunctions;
}

}  // namespace
}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu::simd {

HWY_EXPORT(ChooseDraws);

const DrawFunctions& Draws() { return *HWY_DYNAMIC_DISPATCH(ChooseDraws)(); }

}  // namespace braid::cpu::simd
#endif
