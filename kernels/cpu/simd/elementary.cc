// Highway's elementary functions. Each covers a range, and the portable functor takes the rest.

#include <limits>
#include <numbers>
#include <string_view>
#include <utility>

#include "kernels/cpu/simd/map.h"
#include "kernels/portable/functors.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/elementary.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

// Computes again each lane that is not `covered`, so no element depends on its neighbours.
template <class Functor, class... Vecs>
HWY_NOINLINE Vec Patch(Vec covered, Vec y, Vecs... operands) {
  for (int64_t i = 0; i < kLanes; ++i) {
    if (hn::ExtractLane(covered, i) == 0) {
      y = hn::InsertLane(y, i, Functor{}(hn::ExtractLane(operands, i)...));
    }
  }
  return y;
}

template <class Functor, class... Vecs>
HWY_INLINE Vec Complete(Mask covered, Vec y, Vecs... operands) {
  if (HWY_LIKELY(hn::AllTrue(kFloats, covered))) return y;
  return Patch<Functor>(hn::IfThenElseZero(covered, Splat(1)), y, operands...);
}

HWY_INLINE Mask Below(Vec x, float size) { return hn::Lt(hn::Abs(x), Splat(size)); }

// Highway reduces larger angles too, but needs fused multiply-adds to do so exactly.
constexpr float kMostAngle = HWY_NATIVE_FMA ? 30000 : 200;
constexpr float kMostExponent = 87;
// The square of this is still finite.
constexpr float kMostSquared = 1e18F;

HWY_INLINE Vec Sin(Vec x) {
  return Complete<portable::Sin>(Below(x, kMostAngle), hn::Sin(kFloats, x), x);
}
HWY_INLINE Vec Cos(Vec x) {
  return Complete<portable::Cos>(Below(x, kMostAngle), hn::Cos(kFloats, x), x);
}
HWY_INLINE Vec Tan(Vec x) {
  const Vec cos = hn::Cos(kFloats, x);
  // A pole would magnify what the angle's reduction leaves.
  const Mask covered = hn::AndNot(Below(cos, 1e-3F), Below(x, kMostAngle));
  return Complete<portable::Tan>(covered, hn::Div(hn::Sin(kFloats, x), cos), x);
}
HWY_INLINE Vec Asin(Vec x) {
  return Complete<portable::Asin>(Below(x, 1), hn::Asin(kFloats, x), x);
}
HWY_INLINE Vec Acos(Vec x) {
  return Complete<portable::Acos>(Below(x, 1), hn::Acos(kFloats, x), x);
}
HWY_INLINE Vec Atan(Vec x) {
  return Complete<portable::Atan>(hn::IsFinite(x), hn::Atan(kFloats, x), x);
}
HWY_INLINE Vec Sinh(Vec x) {
  return Complete<portable::Sinh>(Below(x, kMostExponent), hn::Sinh(kFloats, x), x);
}
HWY_INLINE Vec Cosh(Vec x) {
  const Vec e = Exp(hn::Abs(x));
  const Vec y = hn::MulAdd(e, Splat(0.5F), hn::Div(Splat(0.5F), e));
  return Complete<portable::Cosh>(Below(x, kMostExponent), y, x);
}
HWY_INLINE Vec Asinh(Vec x) {
  return Complete<portable::Asinh>(Below(x, kMostSquared), hn::Asinh(kFloats, x), x);
}
HWY_INLINE Vec Acosh(Vec x) {
  const Mask covered = hn::And(hn::Ge(x, Splat(1)), Below(x, kMostSquared));
  return Complete<portable::Acosh>(covered, hn::Acosh(kFloats, x), x);
}
HWY_INLINE Vec Atanh(Vec x) {
  return Complete<portable::Atanh>(Below(x, 1), hn::Atanh(kFloats, x), x);
}

HWY_INLINE Vec Softplus(Vec x) {
  // log(1 + e) = 2 atanh s, with s = e / (2 + e) at most a third.
  const Vec e = ExpOfNegative(hn::Neg(hn::Abs(x)));
  const Vec s = hn::Div(e, hn::Add(e, Splat(2)));
  const Vec small = AtLeast(s, 1e-6F);  // Its square would underflow, which is slow.
  const Vec series = Polynomial(hn::Mul(small, small), 2.0F / 13, 2.0F / 11, 2.0F / 9, 2.0F / 7,
                                2.0F / 5, 2.0F / 3, 2.0F);
  return hn::MulAdd(s, series, Relu(x));
}

bool Elu(const MapRow& row) {
  const auto elu = [alpha = row.alpha](Vec x) HWY_ATTR {
    const Vec below = hn::Mul(ExpMinusOne(Within(x, {-20, 0})), Splat(alpha));
    return hn::IfThenElse(hn::Lt(x, hn::Zero(kFloats)), below, x);
  };
  return Apply(row, elu, Source<Floats>(row, 0));
}

HWY_INLINE Vec Square(Vec x) { return hn::Mul(x, x); }
HWY_INLINE Vec Cube(Vec x) { return hn::Mul(Square(x), x); }
HWY_INLINE Vec Root(Vec x) {
  const Vec y = hn::Abs(hn::Sqrt(x));
  return hn::IfThenElse(hn::Eq(x, Splat(-kInfinity)), Splat(kInfinity), y);
}

// For a normal x above zero. The logarithm is in double, because the exponential magnifies its
// error.
HWY_INLINE Vec PositivePower(Vec x, Vec y) {
  constexpr hn::Repartition<double, Floats> kWide;
  using Wide = hn::Vec<decltype(kWide)>;
  // x = m 2^e, with m between the roots of 1/2 and of 2.
  const auto bits = hn::BitCast(kInts, x);
  const auto e = hn::ShiftRight<23>(hn::Sub(bits, hn::BitCast(kInts, Splat(0.70710678F))));
  const Vec m = hn::BitCast(kFloats, hn::Sub(bits, hn::ShiftLeft<23>(e)));
  const auto product = [&](Wide mantissa, Wide exponent,
                           Wide factor) HWY_ATTR __attribute__((always_inline)) {
    const Wide one = hn::Set(kWide, 1);
    const Wide s = hn::Div(hn::Sub(mantissa, one), hn::Add(mantissa, one));
    Wide series = hn::Set(kWide, 2 * std::numbers::log2e / 11);
#pragma GCC unroll 5
    for (int power = 9; power > 0; power -= 2)
      series = hn::MulAdd(series, hn::Mul(s, s), hn::Set(kWide, 2 * std::numbers::log2e / power));
    return hn::Clamp(hn::Mul(hn::MulAdd(s, series, exponent), factor), hn::Set(kWide, -160),
                     hn::Set(kWide, 130));
  };
  const Wide low = product(hn::PromoteLowerTo(kWide, m), hn::PromoteLowerTo(kWide, e),
                           hn::PromoteLowerTo(kWide, y));
  const Wide high = product(hn::PromoteUpperTo(kWide, m), hn::PromoteUpperTo(kWide, e),
                            hn::PromoteUpperTo(kWide, y));
  const auto narrow = [](Wide upper, Wide lower) HWY_ATTR {
    return hn::Combine(kFloats, hn::DemoteTo(hn::Half<Floats>(), upper),
                       hn::DemoteTo(hn::Half<Floats>(), lower));
  };
  const Vec rest = narrow(hn::Sub(high, hn::Round(high)), hn::Sub(low, hn::Round(low)));
  return TimesPowerOfTwo(Exp2Mantissa(rest),
                         hn::Add(narrow(hn::Round(high), hn::Round(low)), Splat(kRounder)));
}

HWY_INLINE Vec Power(Vec x, Vec y) {
  const Vec z = PositivePower(hn::Abs(x), y);
  const Vec half = hn::Mul(y, Splat(0.5F));
  const Mask is_whole = hn::Eq(hn::Floor(y), y);
  const Mask is_odd = hn::And(is_whole, hn::Ne(hn::Floor(half), half));
  const Vec zero = hn::Zero(kFloats);
  const Mask vanishes = hn::And(hn::Eq(x, zero), hn::Gt(y, zero));
  const Mask is_real =
      hn::AndNot(Below(x, std::numeric_limits<float>::min()), hn::Or(hn::Gt(x, zero), is_whole));
  const Mask covered =
      hn::And(hn::Or(is_real, vanishes), hn::And(hn::IsFinite(x), hn::IsFinite(y)));
  const Vec result =
      hn::CopySignToAbs(hn::IfThenZeroElse(vanishes, z), hn::IfThenElseZero(is_odd, x));
  return Complete<portable::Pow>(covered, result, x, y);
}

// Variances square and the tanh form of GELU cubes.
bool Pow(const MapRow& row) {
  if (row.strides[1] == 0) {
    const float exponent = *reinterpret_cast<const float*>(row.inputs[1]);
    if (exponent == 2) return Unary<Square>(row);
    if (exponent == 3) return Unary<Cube>(row);
    if (exponent == 0.5F) return Unary<Root>(row);
  }
  return Binary<Power>(row);
}

MapFunction FindElementary(std::string_view name) {
  static constexpr std::pair<std::string_view, MapFunction> kMaps[] = {
      {"Sin", Unary<Sin>},
      {"Cos", Unary<Cos>},
      {"Tan", Unary<Tan>},
      {"Asin", Unary<Asin>},
      {"Acos", Unary<Acos>},
      {"Atan", Unary<Atan>},
      {"Sinh", Unary<Sinh>},
      {"Cosh", Unary<Cosh>},
      {"Asinh", Unary<Asinh>},
      {"Acosh", Unary<Acosh>},
      {"Atanh", Unary<Atanh>},
      {"Softplus", Unary<Softplus>},
      {"Elu", Elu},
      {"Pow", Pow},
  };
  for (const auto& [listed, function] : kMaps) {
    if (listed == name) return function;
  }
  return nullptr;
}

}  // namespace
}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu::simd {

HWY_EXPORT(FindElementary);

MapFunction FindElementaryMap(std::string_view name) {
  return HWY_DYNAMIC_DISPATCH(FindElementary)(name);
}

}  // namespace braid::cpu::simd
#endif
