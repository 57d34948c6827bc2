// Vector mathematics in float32, good to a few units in the last place for every input, NaN and
// the infinities included. The polynomials are minimax fits for relative error.

// Highway's include guard, which lets the file in once for each target.
#if defined(BRAID_KERNELS_CPU_SIMD_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_KERNELS_CPU_SIMD_MATH_INL_H_
#undef BRAID_KERNELS_CPU_SIMD_MATH_INL_H_
#else
#define BRAID_KERNELS_CPU_SIMD_MATH_INL_H_
#endif

#include <cstdint>
#include <limits>

#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Ints = hn::RebindToSigned<Floats>;
using Vec = hn::Vec<Floats>;

inline constexpr Floats kFloats;
inline constexpr Ints kInts;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vec Splat(float x) { return hn::Set(kFloats, x); }

// The lanes at `p`, or the first `count` of them if that is fewer, and then `rest`.
HWY_INLINE Vec LoadUpTo(const float* p, int64_t count, float rest = 0) {
  return count >= kLanes ? hn::LoadU(kFloats, p) : hn::LoadNOr(Splat(rest), kFloats, p, count);
}

HWY_INLINE void StoreUpTo(Vec v, float* p, int64_t count) {
  if (count >= kLanes) {
    hn::StoreU(v, kFloats, p);
  } else {
    hn::StoreN(v, kFloats, p, count);
  }
}

// NaN if either side is.
HWY_INLINE Vec Larger(Vec a, Vec b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
}
HWY_INLINE Vec Smaller(Vec a, Vec b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
}

// Unlike hn::Max and hn::Min, these keep a NaN.
HWY_INLINE Vec AtLeast(Vec x, float low) {
  return hn::IfThenElse(hn::Lt(x, Splat(low)), Splat(low), x);
}
HWY_INLINE Vec AtMost(Vec x, float high) {
  return hn::IfThenElse(hn::Gt(x, Splat(high)), Splat(high), x);
}

// Coefficients run from the highest power down.
template <class... Lower>
HWY_INLINE Vec Polynomial(Vec x, float highest, Lower... lower) {
  Vec sum = Splat(highest);
  ((sum = hn::MulAdd(sum, x, Splat(lower))), ...);
  return sum;
}

// For -126 <= n <= 127.
HWY_INLINE Vec PowerOfTwo(hn::Vec<Ints> n) {
  return hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::Add(n, hn::Set(kInts, 127))));
}

// Writes x as n ln 2 + r with |r| <= ln 2 / 2, and returns r. For |x| < 350, where n times the
// first part of ln 2 is exact.
HWY_INLINE Vec ReduceByLn2(Vec x, hn::Vec<Ints>& n) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
  const Vec magic = Splat(12582912.0F);
  const Vec shifted = hn::MulAdd(x, Splat(1.44269504F), magic);
  n = hn::Sub(hn::BitCast(kInts, shifted), hn::BitCast(kInts, magic));
  const Vec whole = hn::Sub(shifted, magic);
  return hn::MulAdd(whole, Splat(2.12194440e-4F), hn::NegMulAdd(whole, Splat(0.693359375F), x));
}

// exp r, for those n and r.
HWY_INLINE Vec ExpMantissa(Vec x, hn::Vec<Ints>& n) {
  return Polynomial(ReduceByLn2(x, n), 0.00139012898F, 0.00836316217F, 0.0416668542F, 0.166665778F,
                    0.5F, 1.0F, 1.0F);
}

HWY_INLINE Vec Exp(Vec x) {
  hn::Vec<Ints> n;
  const Vec mantissa = ExpMantissa(AtMost(AtLeast(x, -105), 89), n);
  // In two steps, so that the result can overflow or be subnormal.
  const auto half = hn::ShiftRight<1>(n);
  return hn::Mul(hn::Mul(mantissa, PowerOfTwo(half)), PowerOfTwo(hn::Sub(n, half)));
}

// For x <= 0. Gives 0 for a result below 2e-38, since an underflow costs over a hundred cycles and
// masked attention scores would be full of them.
HWY_INLINE Vec ExpOfNegative(Vec x) {
  const auto vanishes = hn::Lt(x, Splat(-87));
  hn::Vec<Ints> n;
  const Vec mantissa = ExpMantissa(hn::IfThenZeroElse(vanishes, x), n);
  return hn::IfThenZeroElse(vanishes, hn::Mul(mantissa, PowerOfTwo(n)));
}

HWY_INLINE Vec Log(Vec x) {
  // Highway's logarithm covers only positive, finite numbers.
  const Vec zero = hn::Zero(kFloats);
  const Vec special = hn::IfThenElse(hn::Eq(x, zero), Splat(-kInfinity),
                                     hn::IfThenElse(hn::Lt(x, zero), hn::NaN(kFloats), x));
  return hn::IfThenElse(hn::And(hn::Gt(x, zero), hn::IsFinite(x)), hn::Log(kFloats, x), special);
}

HWY_INLINE Vec Relu(Vec x) { return hn::IfThenZeroElse(hn::Lt(x, hn::Zero(kFloats)), x); }

HWY_INLINE Vec Sigmoid(Vec x) {
  const Vec e = ExpOfNegative(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, hn::Zero(kFloats)), e, Splat(1)), hn::Add(Splat(1), e));
}

// m / (m + 2) with m = exp(2 |x|) - 1, which is summed without its 1, so nothing cancels near zero.
HWY_INLINE Vec Tanh(Vec x) {
  hn::Vec<Ints> n;
  const Vec t = AtMost(hn::Abs(x), 10);
  const Vec r = ReduceByLn2(hn::Add(t, t), n);
  const Vec scale = PowerOfTwo(n);
  const Vec series =
      Polynomial(r, 0.00139337336F, 0.00836323574F, 0.041666463F, 0.166665763F, 0.5F);
  const Vec m = hn::MulAdd(scale, hn::MulAdd(hn::Mul(r, r), series, r), hn::Sub(scale, Splat(1)));
  return hn::CopySignToAbs(hn::Div(m, hn::Add(m, Splat(2))), x);
}

// The chance that a standard normal variable exceeds t >= 0. Over exp(-t^2 / 2), that decays like
// 1 / t, and so is close to a polynomial in u = 1 / (1 + 5 t / 16).
HWY_INLINE Vec NormalTail(Vec t) {
  const Vec u = hn::Div(Splat(1), hn::MulAdd(t, Splat(0.3125F), Splat(1)));
  const Vec ratio = Polynomial(u, 0.0351443812F, -0.135002285F, 0.138910741F, -0.00312109361F,
                               0.104618736F, 0.109923646F, 0.124860696F, 0.12466529F);
  return hn::Mul(hn::Mul(u, ratio), ExpOfNegative(hn::Mul(hn::Mul(t, Splat(-0.5F)), t)));
}

HWY_INLINE Vec Erf(Vec x) {
  const Vec t = hn::Abs(x);
  const Vec far = hn::NegMulAdd(Splat(2), NormalTail(hn::Mul(t, Splat(1.41421356F))), Splat(1));
  const Vec near = hn::Mul(t, Polynomial(hn::Mul(t, t), -0.00056314189F, 0.00491755083F,
                                         -0.0267113112F, 0.112801798F, -0.37612325F, 1.12837911F));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(t, Splat(1)), near, far), x);
}

HWY_INLINE Vec Gelu(Vec x) {
  const Vec tail = NormalTail(hn::Abs(x));
  return hn::Mul(x, hn::IfThenElse(hn::Lt(x, hn::Zero(kFloats)), tail, hn::Sub(Splat(1), tail)));
}

HWY_INLINE Vec GeluTanh(Vec x) {
  const Vec cubic = hn::MulAdd(hn::Mul(hn::Mul(Splat(0.044715F), x), x), x, x);
  return hn::Mul(x, Sigmoid(hn::Mul(Splat(1.59576912F), cubic)));
}

}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // BRAID_KERNELS_CPU_SIMD_MATH_INL_H_
