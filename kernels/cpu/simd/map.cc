#include "kernels/cpu/simd/map.h"

#include <algorithm>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/map.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

HWY_INLINE Vec Abs(Vec x) { return hn::Abs(x); }
HWY_INLINE Vec Neg(Vec x) { return hn::Neg(x); }
HWY_INLINE Vec Sqrt(Vec x) { return hn::Sqrt(x); }
HWY_INLINE Vec Floor(Vec x) { return hn::Floor(x); }
HWY_INLINE Vec Ceil(Vec x) { return hn::Ceil(x); }
HWY_INLINE Vec Reciprocal(Vec x) { return hn::Div(Splat(1), x); }
HWY_INLINE Vec Softsign(Vec x) { return hn::Div(x, hn::Add(Splat(1), hn::Abs(x))); }
HWY_INLINE Vec Add(Vec a, Vec b) { return hn::Add(a, b); }
HWY_INLINE Vec Sub(Vec a, Vec b) { return hn::Sub(a, b); }
HWY_INLINE Vec Mul(Vec a, Vec b) { return hn::Mul(a, b); }
HWY_INLINE Vec Div(Vec a, Vec b) { return hn::Div(a, b); }

HWY_INLINE Vec Round(Vec x) { return hn::CopySign(hn::Round(x), x); }
HWY_INLINE Vec Silu(Vec x) { return hn::Div(x, SigmoidDivisor(x)); }

// Keeps a product from merging with the sum that it goes into.
HWY_INLINE Vec Rounded(Vec product) {
#if HWY_TARGET <= HWY_AVX2
  asm("" : "+v"(product.raw));
#endif
  return product;
}

bool LeakyRelu(const MapRow& row) {
  const auto leak = [alpha = row.alpha](Vec x) HWY_ATTR {
    return hn::IfThenElse(hn::Lt(x, hn::Zero(kFloats)), hn::Mul(x, Splat(alpha)), x);
  };
  return Apply(row, leak, Source<Floats>(row, 0));
}

bool Clip(const MapRow& row) {
  const auto clip = [bounds = row.bounds](Vec x) HWY_ATTR { return Within(x, bounds); };
  return Apply(row, clip, Source<Floats>(row, 0));
}

template <bool kIsGate>
bool Ramp(const MapRow& row) {
  const auto ramp = [alpha = row.alpha, beta = row.beta, bounds = row.bounds](Vec x) HWY_ATTR {
    const Vec y = Within(hn::Add(Rounded(hn::Mul(x, Splat(alpha))), Splat(beta)), bounds);
    return kIsGate ? hn::Mul(x, y) : y;
  };
  return Apply(row, ramp, Source<Floats>(row, 0));
}

bool Where(const MapRow& row) {
  const auto select = [](hn::Vec<Bytes> condition, Vec a, Vec b) HWY_ATTR {
    const auto is_false = hn::Eq(hn::PromoteTo(kInts, condition), hn::Zero(kInts));
    return hn::IfThenElse(hn::RebindMask(kFloats, is_false), b, a);
  };
  return Apply(row, select, Source<Bytes>(row, 0), Source<Floats>(row, 1), Source<Floats>(row, 2));
}

MapFunction Find(std::string_view name) {
  static constexpr std::pair<std::string_view, MapFunction> kMaps[] = {
      {"Abs", Unary<Abs>},
      {"Neg", Unary<Neg>},
      {"Relu", Unary<Relu>},
      {"LeakyRelu", LeakyRelu},
      {"Sigmoid", Unary<Sigmoid>},
      {"Tanh", Unary<Tanh>},
      {"Erf", Unary<Erf>},
      {"Exp", Unary<Exp>},
      {"Log", Unary<Log>},
      {"Sqrt", Unary<Sqrt>},
      {"Reciprocal", Unary<Reciprocal>},
      {"Floor", Unary<Floor>},
      {"Ceil", Unary<Ceil>},
      {"Softsign", Unary<Softsign>},
      {"Gelu", Unary<Gelu>},
      {"GeluTanh", Unary<GeluTanh>},
      {"Add", Binary<Add>},
      {"Sub", Binary<Sub>},
      {"Mul", Binary<Mul>},
      {"Div", Binary<Div>},
      {"Min", Binary<Smaller>},
      {"Max", Binary<Larger>},
      {"Round", Unary<Round>},
      {"Silu", Unary<Silu>},
      {"Clip", Clip},
      {"HardSigmoid", Ramp<false>},
      {"HardSwish", Ramp<true>},
      {"Where", Where},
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

HWY_EXPORT(Find);

MapFunction FindMap(std::string_view name) { return HWY_DYNAMIC_DISPATCH(Find)(name); }

}  // namespace braid::cpu::simd
#endif
