#include "kernels/cpu/simd/map.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/map.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

using Mask = hn::Mask<Floats>;
using Bytes = hn::Rebind<uint8_t, Floats>;

// A vector's worth of elements with any stride, padded with zeros.
template <class T>
HWY_NOINLINE void Collect(const T* from, int64_t stride, int64_t count, T* lanes) {
  for (int64_t i = 0; i < kLanes; ++i) lanes[i] = i < count ? from[i * stride] : T{0};
}

// One input of a row. Every stride gets the same arithmetic, so layouts do not change results.
template <class D>
class Source {
 public:
  using T = hn::TFromD<D>;

  HWY_INLINE Source(const MapRow& row, int index)
      : data_(reinterpret_cast<const T*>(row.inputs[index])), stride_(row.strides[index]) {}

  HWY_INLINE bool IsPlain() const { return stride_ == 0 || stride_ == 1; }

  // The whole vectors of a plain source, with no test for each.
  struct Cursor {
    HWY_INLINE hn::Vec<D> Next() { return hn::LoadU(D(), std::exchange(next, next + step)); }

    const T* next;
    int64_t step;
  };

  // A repeated element goes into `lanes`.
  HWY_INLINE Cursor Vectors(T* lanes) const {
    if (stride_ == 0) hn::StoreU(hn::Set(D(), *data_), D(), lanes);
    return {stride_ == 0 ? lanes : data_, stride_ * kLanes};
  }

  HWY_INLINE hn::Vec<D> Load(int64_t first, int64_t count) const {
    if (HWY_LIKELY(stride_ == 1 && count >= kLanes)) return hn::LoadU(D(), data_ + first);
    if (stride_ == 0) return hn::Set(D(), *data_);
    if (stride_ == 1) return hn::LoadN(D(), data_ + first, count);
    T lanes[kLanes];
    Collect(data_ + first * stride_, stride_, count, lanes);
    return hn::LoadU(D(), lanes);
  }

 private:
  const T* data_;
  int64_t stride_;
};

HWY_INLINE void Put(Vec v, std::byte* output, int64_t first, int64_t count) {
  StoreUpTo(v, reinterpret_cast<float*>(output) + first, count);
}

HWY_INLINE void Put(Mask mask, std::byte* output, int64_t first, int64_t count) {
  const auto ones = hn::IfThenElseZero(hn::RebindMask(kInts, mask), hn::Set(kInts, 1));
  hn::StoreN(hn::DemoteTo(Bytes(), ones), Bytes(), reinterpret_cast<uint8_t*>(output) + first,
             count);
}

template <auto kFunction, class... Sources>
HWY_INLINE bool Apply(const MapRow& row, const Sources... sources) {
  std::byte* const output = row.output;
  int64_t i = 0;
  if (row.count >= 2 * kLanes && (sources.IsPlain() && ...)) {
    i = row.count - row.count % kLanes;
    [output, end = i](auto... cursors) HWY_ATTR {
#pragma GCC unroll 2
      for (int64_t at = 0; at < end; at += kLanes)
        Put(kFunction(cursors.Next()...), output, at, kLanes);
    }(sources.Vectors(std::array<typename Sources::T, kLanes>().data())...);
  }
  for (int64_t left = row.count - i; left > 0; i += kLanes, left -= kLanes) {
    Put(kFunction(sources.Load(i, left)...), output, i, left);
  }
  return true;
}

template <auto kFunction>
bool Unary(const MapRow& row) {
  return Apply<kFunction>(row, Source<Floats>(row, 0));
}

template <auto kFunction>
bool Binary(const MapRow& row) {
  return Apply<kFunction>(row, Source<Floats>(row, 0), Source<Floats>(row, 1));
}

HWY_INLINE Vec Abs(Vec x) { return hn::Abs(x); }
HWY_INLINE Vec Neg(Vec x) { return hn::Neg(x); }
HWY_INLINE Vec Sqrt(Vec x) { return hn::Sqrt(x); }
HWY_INLINE Vec Floor(Vec x) { return hn::Floor(x); }
HWY_INLINE Vec Ceil(Vec x) { return hn::Ceil(x); }
HWY_INLINE Vec Reciprocal(Vec x) { return hn::Div(Splat(1), x); }
HWY_INLINE Vec Softsign(Vec x) { return hn::Div(x, hn::Add(Splat(1), hn::Abs(x))); }
HWY_INLINE Vec Square(Vec x) { return hn::Mul(x, x); }
HWY_INLINE Vec Cube(Vec x) { return hn::Mul(Square(x), x); }
HWY_INLINE Vec Add(Vec a, Vec b) { return hn::Add(a, b); }
HWY_INLINE Vec Sub(Vec a, Vec b) { return hn::Sub(a, b); }
HWY_INLINE Vec Mul(Vec a, Vec b) { return hn::Mul(a, b); }
HWY_INLINE Vec Div(Vec a, Vec b) { return hn::Div(a, b); }
HWY_INLINE Mask IsNaN(Vec x) { return hn::IsNaN(x); }
HWY_INLINE Mask Equal(Vec a, Vec b) { return hn::Eq(a, b); }
HWY_INLINE Mask Less(Vec a, Vec b) { return hn::Lt(a, b); }
HWY_INLINE Mask Greater(Vec a, Vec b) { return hn::Gt(a, b); }
HWY_INLINE Mask LessOrEqual(Vec a, Vec b) { return hn::Le(a, b); }
HWY_INLINE Mask GreaterOrEqual(Vec a, Vec b) { return hn::Ge(a, b); }

HWY_INLINE Vec Leak(Vec x, Vec alpha) {
  return hn::IfThenElse(hn::Lt(x, hn::Zero(kFloats)), hn::Mul(x, alpha), x);
}

HWY_INLINE Vec Select(hn::Vec<Bytes> condition, Vec a, Vec b) {
  const auto is_false = hn::Eq(hn::PromoteTo(kInts, condition), hn::Zero(kInts));
  return hn::IfThenElse(hn::RebindMask(kFloats, is_false), b, a);
}

bool LeakyRelu(const MapRow& row) {
  MapRow pair = row;
  pair.inputs[1] = reinterpret_cast<const std::byte*>(&row.alpha);
  pair.strides[1] = 0;
  return Binary<Leak>(pair);
}

bool Where(const MapRow& row) {
  return Apply<Select>(row, Source<Bytes>(row, 0), Source<Floats>(row, 1), Source<Floats>(row, 2));
}

// Variances square and the tanh form of GELU cubes. Other powers are left to the C library.
bool Pow(const MapRow& row) {
  const auto* bases = reinterpret_cast<const float*>(row.inputs[0]);
  const auto* exponents = reinterpret_cast<const float*>(row.inputs[1]);
  if (row.strides[1] == 0 && *exponents == 2) return Unary<Square>(row);
  if (row.strides[1] == 0 && *exponents == 3) return Unary<Cube>(row);
  auto* output = reinterpret_cast<float*>(row.output);
  for (int64_t i = 0; i < row.count; ++i) {
    output[i] = std::pow(bases[i * row.strides[0]], exponents[i * row.strides[1]]);
  }
  return true;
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
      {"IsNaN", Unary<IsNaN>},
      {"Add", Binary<Add>},
      {"Sub", Binary<Sub>},
      {"Mul", Binary<Mul>},
      {"Div", Binary<Div>},
      {"Min", Binary<Smaller>},
      {"Max", Binary<Larger>},
      {"Equal", Binary<Equal>},
      {"Less", Binary<Less>},
      {"Greater", Binary<Greater>},
      {"LessOrEqual", Binary<LessOrEqual>},
      {"GreaterOrEqual", Binary<GreaterOrEqual>},
      {"Pow", Pow},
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
