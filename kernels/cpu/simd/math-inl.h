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
#include "kernels/cpu/simd/bounds.h"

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
    return;
  }
#if HWY_TARGET == HWY_AVX2
  // AMD's masked stores take longer than these.
  constexpr hn::Full128<float> kQuad;
  auto rest = hn::LowerHalf(v);
  if (count >= 4) {
    hn::StoreU(rest, kQuad, p);
    rest = hn::UpperHalf(kQuad, v);
    p += 4;
  }
  if ((count & 2) != 0) {
    hn::StoreU(hn::LowerHalf(rest), hn::Full64<float>(), p);
    rest = hn::ShiftRightLanes<2>(kQuad, rest);
    p += 2;
  }
  if ((count & 1) != 0) *p = hn::GetLane(rest);
#else
  hn::StoreN(v, kFloats, p, count);
#endif
}

// NaN if either side is.
HWY_INLINE Vec Larger(Vec a, Vec b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
}
HWY_INLINE Vec Smaller(Vec a, Vec b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
}

// These keep a NaN, for which x86's maximum and minimum give their second operand.
HWY_INLINE Vec AtLeast(Vec x, float low) { return hn::Max(Splat(low), x); }
HWY_INLINE Vec AtMost(Vec x, float high) { return hn::Min(Splat(high), x); }
HWY_INLINE Vec Within(Vec x, const Bounds& bounds) {
  return AtMost(AtLeast(x, bounds.low), bounds.high);
}

// Coefficients run from the highest power down.
template <class... Lower>
HWY_INLINE Vec Polynomial(Vec x, float highest, Lower... lower) {
  Vec sum = Splat(highest);
  ((sum = hn::MulAdd(sum, x, Splat(lower))), ...);
  return sum;
}

// Adding this rounds to an integer n, and leaves the exponent field of 2^n in the low bits.
inline constexpr float kRounder = 0x1.8p23F + 127;

// From n + kRounder. It is 0 for an n of -127, and infinite for 128.
HWY_INLINE Vec PowerOfTwo(Vec rounded) {
  return hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kInts, rounded)));
}

// Writes x as n ln 2 + r with |r| <= ln 2 / 2, returns r, and sets `rounded` to n + kRounder. For
// |x| < 350, where n times the first part of ln 2 is exact.
HWY_INLINE Vec ReduceByLn2(Vec x, Vec& rounded) {
  rounded = hn::MulAdd(x, Splat(1.44269504F), Splat(kRounder));
  const Vec whole = hn::Sub(rounded, Splat(kRounder));
  return hn::MulAdd(whole, Splat(2.12194440e-4F), hn::NegMulAdd(whole, Splat(0.693359375F), x));
}

// exp r, for that r.
HWY_INLINE Vec ExpMantissa(Vec x, Vec& rounded) {
  return Polynomial(ReduceByLn2(x, rounded), 0.00829028338F, 0.0418980978F, 0.166676372F,
                    0.499991477F, 0.999999702F, 1.0F);
}

// 2^r, for |r| <= 1/2.
HWY_INLINE Vec Exp2Mantissa(Vec r) {
  return Polynomial(r, 0.00132647273F, 0.00967151299F, 0.0555073358F, 0.240222424F, 0.693147004F,
                    1.0F);
}

// In two steps, so that the result can overflow or be subnormal.
HWY_INLINE Vec TimesPowerOfTwo(Vec mantissa, Vec rounded) {
  const Vec half = hn::MulAdd(hn::Sub(rounded, Splat(kRounder)), Splat(0.5F), Splat(kRounder));
  const Vec rest = hn::Add(hn::Sub(rounded, half), Splat(kRounder));
  return hn::Mul(hn::Mul(mantissa, PowerOfTwo(half)), PowerOfTwo(rest));
}

HWY_INLINE Vec Exp(Vec x) {
  Vec rounded;
  const Vec mantissa = ExpMantissa(Within(x, {-105, 89}), rounded);
  return TimesPowerOfTwo(mantissa, rounded);
}

// For x <= 0. Gives 0 for a result below 8e-39, since an underflow costs over a hundred cycles and
// masked attention scores would be full of them.
HWY_INLINE Vec ExpOfNegative(Vec x) {
  Vec rounded;
  const Vec mantissa = ExpMantissa(AtLeast(x, -88), rounded);
  return hn::Mul(mantissa, PowerOfTwo(rounded));
}

HWY_INLINE Vec Log(Vec x) {
  // Highway's logarithm covers only positive, finite numbers.
  const Vec zero = hn::Zero(kFloats);
  const Vec special = hn::IfThenElse(hn::Eq(x, zero), Splat(-kInfinity),
                                     hn::IfThenElse(hn::Lt(x, zero), hn::NaN(kFloats), x));
  return hn::IfThenElse(hn::And(hn::Gt(x, zero), hn::IsFinite(x)), hn::Log(kFloats, x), special);
}

HWY_INLINE Vec Relu(Vec x) { return AtLeast(x, 0); }

// 1 + exp(-x), which is infinite from x = -88.4 down.
HWY_INLINE Vec SigmoidDivisor(Vec x) {
  Vec rounded;
  const Vec mantissa = ExpMantissa(Within(hn::Neg(x), {-30, 89}), rounded);
  return hn::MulAdd(mantissa, PowerOfTwo(rounded), Splat(1));
}

HWY_INLINE Vec Sigmoid(Vec x) { return hn::Div(Splat(1), SigmoidDivisor(x)); }

// For |x| < 87. It is summed without its 1, so nothing cancels near zero.
HWY_INLINE Vec ExpMinusOne(Vec x) {
  Vec rounded;
  const Vec r = ReduceByLn2(x, rounded);
  const Vec scale = PowerOfTwo(rounded);
  const Vec series =
      Polynomial(r, 0.00139337336F, 0.00836323574F, 0.041666463F, 0.166665763F, 0.5F);
  return hn::MulAdd(scale, hn::MulAdd(hn::Mul(r, r), series, r), hn::Sub(scale, Splat(1)));
}

HWY_INLINE Vec Tanh(Vec x) {
  const Vec t = AtMost(hn::Abs(x), 10);
  const Vec m = ExpMinusOne(hn::Add(t, t));
  return hn::CopySignToAbs(hn::Div(m, hn::Add(m, Splat(2))), x);
}

// The chance that a standard normal variable exceeds t >= 0, from a polynomial for its logarithm.
// Unlike the rest, it is fitted for absolute error: t times that is below 1e-7.
HWY_INLINE Vec NormalTail(Vec t) {
  const Vec log2 =
      AtLeast(Polynomial(t, -2.02720389e-6F, 2.97556908e-5F, -0.000140771779F, -0.000245651376F,
                         0.00720366882F, -0.0525913164F, -0.459178001F, -1.15110838F, -1.0F),
              -127);
  const Vec rounded = hn::Add(log2, Splat(kRounder));
  const Vec mantissa = Exp2Mantissa(hn::Sub(log2, hn::Sub(rounded, Splat(kRounder))));
  return hn::Mul(mantissa, PowerOfTwo(rounded));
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
  return hn::Mul(x, hn::IfNegativeThenElse(x, tail, hn::Sub(Splat(1), tail)));
}

HWY_INLINE Vec GeluTanh(Vec x) {
  const Vec cubic = hn::MulAdd(hn::Mul(hn::Mul(Splat(0.044715F), x), x), x, x);
  return hn::Div(x, SigmoidDivisor(hn::Mul(Splat(1.59576912F), cubic)));
}

}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // BRAID_KERNELS_CPU_SIMD_MATH_INL_H_
