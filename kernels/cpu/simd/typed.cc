// The compiler vectorizes these loops over the portable functors. They take only contiguous rows,
// and any other is copied to the stack first.

#include "kernels/cpu/simd/typed.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <type_traits>
#include <utility>

#include "engine/core/visit_type.h"
#include "kernels/portable/functors.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/typed.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

template <class Bits>
void Collect(const std::byte* from, int64_t stride, int64_t count, std::byte* to) {
  const Bits* const source = reinterpret_cast<const Bits*>(from);
  Bits* const target = reinterpret_cast<Bits*>(to);
  if (stride == 0) {
    std::fill_n(target, count, *source);
  } else {
    for (int64_t i = 0; i < count; ++i) target[i] = source[i * stride];
  }
}

// `sizes` are those of the inputs' elements.
HWY_NOINLINE bool RunStaged(const MapRow& row, MapFunction contiguous, int64_t output_size,
                            std::initializer_list<int64_t> sizes) {
  constexpr int64_t kBlock = 256;
  HWY_ALIGN std::byte staged[kMaxMapInputs][kBlock * sizeof(int64_t)];
  MapRow block{.strides = {1, 1, 1}};
  for (int64_t first = 0; first < row.count; first += kBlock) {
    block.count = std::min(kBlock, row.count - first);
    block.output = row.output + first * output_size;
    for (size_t i = 0; i < sizes.size(); ++i) {
      const int64_t size = sizes.begin()[i];
      const int64_t stride = row.strides[i];
      const std::byte* const from = row.inputs[i] + first * stride * size;
      block.inputs[i] = stride == 1 ? from : staged[i];
      if (stride == 1 || (stride == 0 && first > 0)) continue;
      (size == 1   ? Collect<uint8_t>
       : size == 2 ? Collect<uint16_t>
       : size == 4 ? Collect<uint32_t>
                   : Collect<uint64_t>)(from, stride, block.count, staged[i]);
    }
    contiguous(block);
  }
  return true;
}

template <int kInputs>
HWY_INLINE bool IsContiguous(const MapRow& row) {
  bool contiguous = true;
  for (int i = 0; i < kInputs; ++i) contiguous &= row.strides[i] == 1;
  return contiguous || row.count == 1;
}

// A caller's bools may be any bytes.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

template <class Function, class Result, class... Operands>
bool Loop(const MapRow& row) {
  if (!IsContiguous<sizeof...(Operands)>(row)) {
    return RunStaged(row, Loop<Function, Result, Operands...>, sizeof(Result),
                     {sizeof(Operands)...});
  }
  auto* const y = reinterpret_cast<Stored<Result>*>(row.output);
  const auto run = [y, count = row.count](const Stored<Operands>*... x) HWY_ATTR {
#pragma GCC ivdep
    for (int64_t i = 0; i < count; ++i) y[i] = Function{}(static_cast<Operands>(x[i])...);
  };
  [&]<size_t... kIndices>(std::index_sequence<kIndices...>) HWY_ATTR {
    run(reinterpret_cast<const Stored<Operands>*>(row.inputs[kIndices])...);
  }(std::index_sequence_for<Operands...>());
  return true;
}

// The types that models compute in.
template <class T>
constexpr bool kIsCommon = std::is_arithmetic_v<T> && sizeof(T) != 2;

template <class Functor, class T>
MapFunction LoopOf() {
  constexpr bool kDivides = std::is_same_v<Functor, portable::Div> && std::is_integral_v<T>;
  if constexpr (!Functor::template kAccepts<T> || kDivides) {
    return nullptr;
  } else if constexpr (std::is_invocable_v<Functor, T>) {
    return Loop<Functor, std::invoke_result_t<Functor, T>, T>;
  } else {
    return Loop<Functor, std::invoke_result_t<Functor, T, T>, T, T>;
  }
}

template <class T, class... Functors>
MapFunction FindAmong(std::string_view name) {
  MapFunction loop = nullptr;
  ((loop = name == Functors::kName ? LoopOf<Functors, T>() : loop), ...);
  return loop;
}

constexpr hn::ScalableTag<double> kWide;
using Wide = hn::Vec<decltype(kWide)>;

// These give NaN for what Highway's functions do not cover.
HWY_INLINE Wide WideExp(Wide x) {
  return hn::IfThenElse(hn::Lt(hn::Abs(x), hn::Set(kWide, 700)), hn::Exp(kWide, x), hn::NaN(kWide));
}
HWY_INLINE Wide WideLog(Wide x) {
  return hn::IfThenElse(hn::And(hn::Gt(x, hn::Zero(kWide)), hn::IsFinite(x)), hn::Log(kWide, x),
                        hn::NaN(kWide));
}
HWY_INLINE Wide WideTanh(Wide x) {
  return hn::IfThenElse(hn::IsFinite(x), hn::Tanh(kWide, x), hn::NaN(kWide));
}
HWY_INLINE Wide WideSigmoid(Wide x) {
  const Wide one = hn::Set(kWide, 1);
  return hn::Div(one, hn::Add(one, WideExp(hn::Neg(x))));
}

// The functor takes the elements for which the vector function gives NaN.
template <class Functor, auto kFunction>
bool Elementary(const MapRow& row) {
  if (!IsContiguous<1>(row))
    return RunStaged(row, Elementary<Functor, kFunction>, sizeof(double), {sizeof(double)});
  constexpr int64_t kWidth = hn::MaxLanes(kWide);
  const auto* const from = reinterpret_cast<const double*>(row.inputs[0]);
  auto* const to = reinterpret_cast<double*>(row.output);
  for (int64_t i = 0, left = row.count; left > 0; i += kWidth, left -= kWidth) {
    const Wide x = left >= kWidth ? hn::LoadU(kWide, from + i) : hn::LoadN(kWide, from + i, left);
    Wide y = kFunction(x);
    for (int64_t lane = 0; lane < kWidth && !hn::AllFalse(kWide, hn::IsNaN(y)); ++lane) {
      if (std::isnan(hn::ExtractLane(y, lane)))
        y = hn::InsertLane(y, lane, Functor{}(hn::ExtractLane(x, lane)));
    }
    left >= kWidth ? hn::StoreU(y, kWide, to + i) : hn::StoreN(y, kWide, to + i, left);
  }
  return true;
}

struct Select {
  template <class Bits>
  Bits operator()(bool condition, Bits a, Bits b) const {
    return condition ? a : b;
  }
};

MapFunction FindTyped(std::string_view name, DType dtype) {
  if (name == "Where") {
    return engine::VisitBits(dtype, []<class Bits>(std::type_identity<Bits>) {
      return &Loop<Select, Bits, bool, Bits, Bits>;
    });
  }
  if (dtype == kFloat64) {
    if (name == "Exp") return Elementary<portable::Exp, WideExp>;
    if (name == "Log") return Elementary<portable::Log, WideLog>;
    if (name == "Tanh") return Elementary<portable::Tanh, WideTanh>;
    if (name == "Sigmoid") return Elementary<portable::Sigmoid, WideSigmoid>;
  }
  return engine::VisitType(dtype, [&]<class T>(std::type_identity<T>) -> MapFunction {
    if constexpr (std::is_same_v<T, float>) {
      return FindAmong<T, portable::IsNaN, portable::Equal, portable::Less, portable::Greater,
                       portable::LessOrEqual, portable::GreaterOrEqual>(name);
    } else if constexpr (kIsCommon<T>) {
      return FindAmong<
          T, portable::Abs, portable::Neg, portable::Relu, portable::Not, portable::IsNaN,
          portable::Sqrt, portable::Reciprocal, portable::Floor, portable::Ceil, portable::Round,
          portable::Add, portable::Sub, portable::Mul, portable::Div, portable::Min, portable::Max,
          portable::And, portable::Or, portable::Xor, portable::Equal, portable::Less,
          portable::Greater, portable::LessOrEqual, portable::GreaterOrEqual, portable::BitShift,
          portable::BitShiftRight, portable::BitwiseAnd, portable::BitwiseOr, portable::BitwiseXor>(
          name);
    } else {
      return nullptr;
    }
  });
}

template <class To>
struct ConvertTo {
  template <class From>
  To operator()(From x) const {
    return portable::Convert<To>(x);
  }
};

// For the conversions that the compiler does not vectorize.
template <class From, class To, auto kConvert>
bool ConvertVectors(const MapRow& row) {
  if (!IsContiguous<1>(row))
    return RunStaged(row, ConvertVectors<From, To, kConvert>, sizeof(To), {sizeof(From)});
  constexpr hn::Rebind<From, Floats> kFrom;
  constexpr hn::Rebind<To, Floats> kTo;
  const auto* const x = reinterpret_cast<const From*>(row.inputs[0]);
  auto* const y = reinterpret_cast<To*>(row.output);
  const int64_t count = row.count;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes)
    hn::StoreU(kConvert(hn::LoadU(kFrom, x + i)), kTo, y + i);
  if (i < count) hn::StoreN(kConvert(hn::LoadN(kFrom, x + i, count - i)), kTo, y + i, count - i);
  return true;
}

using Words = hn::Rebind<uint16_t, Floats>;

template <class Half>
HWY_INLINE Vec Widen(hn::Vec<Words> x) {
  return hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<Half, Floats>(), x));
}

template <class Half>
HWY_INLINE hn::Vec<Words> Narrow(Vec x) {
  return hn::BitCast(Words(), hn::DemoteTo(hn::Rebind<Half, Floats>(), x));
}

template <class To>
HWY_INLINE hn::Vec<hn::Rebind<To, Floats>> Truncate(Vec x) {
  const auto whole = hn::ConvertTo(kInts, hn::IfThenZeroElse(hn::IsNaN(x), x));
  if constexpr (std::is_same_v<To, int32_t>) {
    return whole;
  } else {
    return hn::DemoteTo(hn::Rebind<To, Floats>(), whole);
  }
}

HWY_INLINE Vec FromBool(hn::Vec<hn::Rebind<uint8_t, Floats>> x) {
  return hn::ConvertTo(kFloats, hn::Min(hn::PromoteTo(kInts, x), hn::Set(kInts, 1)));
}

// Before AVX-512, vectors convert only to 32 bits.
bool TruncateToInt64(const MapRow& row) {
  if (!IsContiguous<1>(row))
    return RunStaged(row, TruncateToInt64, sizeof(int64_t), {sizeof(float)});
  constexpr hn::Repartition<int64_t, Floats> kLongs;
  const auto* const x = reinterpret_cast<const float*>(row.inputs[0]);
  auto* const y = reinterpret_cast<int64_t*>(row.output);
  for (int64_t i = 0, left = row.count; left > 0; i += kLanes, left -= kLanes) {
    const Vec v = LoadUpTo(x + i, left, kInfinity);
    if (hn::AllTrue(kFloats, hn::Lt(hn::Abs(v), Splat(0x1p31F)))) {
      const auto whole = hn::ConvertInRangeTo(kInts, v);
      hn::StoreU(hn::PromoteLowerTo(kLongs, whole), kLongs, y + i);
      hn::StoreU(hn::PromoteUpperTo(kLongs, whole), kLongs, y + i + kLanes / 2);
    } else {
      for (int64_t j = i; j < i + std::min(left, kLanes); ++j)
        y[j] = portable::Convert<int64_t>(x[j]);
    }
  }
  return true;
}

MapFunction FindCast(DType from, DType to) {
  // Highway's emulation of these instructions leaves out the infinities.
  if constexpr (HWY_TARGET <= HWY_AVX2) {
    if (from == kFloat16 && to == kFloat32)
      return ConvertVectors<uint16_t, float, Widen<hwy::float16_t>>;
    if (from == kFloat32 && to == kFloat16)
      return ConvertVectors<float, uint16_t, Narrow<hwy::float16_t>>;
  }
  if (from == kBool && to == kFloat32) return ConvertVectors<uint8_t, float, FromBool>;
  if (from == kFloat32 && to == kInt64) return TruncateToInt64;
  if (from == kBFloat16 && to == kFloat32)
    return ConvertVectors<uint16_t, float, Widen<hwy::bfloat16_t>>;
  if (from == kFloat32 && to == kBFloat16)
    return ConvertVectors<float, uint16_t, Narrow<hwy::bfloat16_t>>;
  return engine::VisitType(from, [&]<class From>(std::type_identity<From>) {
    return engine::VisitType(to, []<class To>(std::type_identity<To>) -> MapFunction {
      if constexpr (std::is_same_v<From, float> && portable::kIsInteger<To> &&
                    std::is_arithmetic_v<To> &&
                    (sizeof(To) < sizeof(int32_t) || std::is_same_v<To, int32_t>)) {
        return ConvertVectors<float, To, Truncate<To>>;
      } else if constexpr (std::is_arithmetic_v<From> && kIsCommon<To> &&
                           !std::is_same_v<From, To>) {
        return Loop<ConvertTo<To>, To, From>;
      } else {
        return nullptr;
      }
    });
  });
}

}  // namespace
}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu::simd {

HWY_EXPORT(FindTyped);
HWY_EXPORT(FindCast);

MapFunction FindTypedMap(std::string_view name, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(FindTyped)(name, dtype);
}

MapFunction FindCastMap(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(FindCast)(from, to); }

}  // namespace braid::cpu::simd
#endif
