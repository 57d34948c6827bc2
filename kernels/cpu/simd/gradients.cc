#include "kernels/cpu/simd/gradients.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/gradients.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/math-inl.h"
#include "kernels/cpu/simd/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

// 1 / sqrt(2 pi)
constexpr float kDensity = 0.398942280F;

HWY_INLINE void AddTo(float* sums, Vec v) {
  hn::StoreU(hn::Add(hn::LoadU(kFloats, sums), v), kFloats, sums);
}

// Writes `gradient(g, x, i, left)` for each vector of the row.
template <class Gradient>
HWY_INLINE void WriteResult(const GradientRow& row, Gradient gradient) {
  for (int64_t i = 0, left = row.count; left > 0; i += kLanes, left -= kLanes) {
    const Vec result = gradient(LoadUpTo(row.g + i, left), LoadUpTo(row.x + i, left), i, left);
    StoreUpTo(result, row.result + i, left);
    if (row.sums[0] != nullptr) AddTo(row.sums[0] + i, result);
  }
}

void OfSoftmax(const GradientRow& given) {
  const GradientRow row = given;
  const double sum = SumOf(row.count, [&](int64_t i, int64_t left) HWY_ATTR {
    return hn::Mul(LoadUpTo(row.g + i, left), LoadUpTo(row.x + i, left));
  });
  const Vec mean = Splat(static_cast<float>(sum));
  WriteResult(row, [&](Vec g, Vec y, int64_t /*i*/, int64_t /*left*/)
                       HWY_ATTR { return hn::Mul(y, hn::Sub(g, mean)); });
}

HWY_INLINE Vec GeluSlope(Vec x) {
  const Vec t = hn::Abs(x);
  const Vec tail = NormalTail(t);
  const Vec bell = ExpOfNegative(hn::Mul(hn::Mul(t, Splat(-0.5F)), t));
  return hn::MulAdd(hn::Mul(x, Splat(kDensity)), bell,
                    hn::IfThenElse(hn::Lt(x, hn::Zero(kFloats)), tail, hn::Sub(Splat(1), tail)));
}

// Of x s, where s is the sigmoid of a cubic.
HWY_INLINE Vec GeluTanhSlope(Vec x) {
  const Vec square = hn::Mul(x, x);
  const Vec linear = hn::Mul(x, Splat(4 * kDensity));
  const Vec s = Sigmoid(hn::Mul(linear, hn::MulAdd(square, Splat(0.044715F), Splat(1))));
  const Vec bell = hn::Mul(hn::Mul(s, hn::Sub(Splat(1), s)), linear);
  return hn::MulAdd(bell, hn::MulAdd(square, Splat(3 * 0.044715F), Splat(1)), s);
}

template <auto kSlope>
void OfActivation(const GradientRow& given) {
  const GradientRow row = given;
  WriteResult(row, [](Vec g, Vec x, int64_t /*i*/, int64_t /*left*/)
                       HWY_ATTR { return hn::Mul(g, kSlope(x)); });
}

void OfLayerNorm(const GradientRow& given) {
  const GradientRow row = given;
  const Normalizer normalizer(row.x, row.count, row.epsilon);
  const auto scaled = [&](int64_t i, int64_t left) HWY_ATTR {
    return hn::Mul(LoadUpTo(row.g + i, left), LoadUpTo(row.scale + i, left));
  };
  const auto mean = [&](auto term) HWY_ATTR {
    return Splat(static_cast<float>(SumOf(row.count, term) / static_cast<double>(row.count)));
  };
  const Vec level = mean(scaled);
  const Vec tilt = mean([&](int64_t i, int64_t left) HWY_ATTR {
    return KeepFirst(hn::Mul(scaled(i, left), normalizer.Apply(LoadUpTo(row.x + i, left))), left);
  });
  WriteResult(row, [&](Vec g, Vec x, int64_t i, int64_t left) HWY_ATTR {
    const Vec normalized = normalizer.Apply(x);
    AddTo(row.sums[1] + i, hn::Mul(g, normalized));
    AddTo(row.sums[2] + i, g);
    const Vec h = hn::MulSub(g, LoadUpTo(row.scale + i, left), level);
    return hn::Mul(hn::NegMulAdd(normalized, tilt, h), Splat(normalizer.inverse));
  });
}

GradientFunction ChooseGradient(std::string_view op) {
  if (op == "SoftmaxGrad") return OfSoftmax;
  if (op == "GeluGrad") return OfActivation<GeluSlope>;
  if (op == "GeluTanhGrad") return OfActivation<GeluTanhSlope>;
  return op == "LayerNormalizationGrad" ? OfLayerNorm : nullptr;
}

}  // namespace
}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu::simd {

HWY_EXPORT(ChooseGradient);

GradientFunction FindGradient(std::string_view op) {
  return HWY_DYNAMIC_DISPATCH(ChooseGradient)(op);
}

}  // namespace braid::cpu::simd
#endif
