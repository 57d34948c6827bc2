// The function that computes a row of each element-wise operator. An operator on a type costs the
// compiler only that row.

#ifndef BRAID_KERNELS_CPU_ELEMENTWISE_MAPS_H_
#define BRAID_KERNELS_CPU_ELEMENTWISE_MAPS_H_

#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>

#include "engine/device/kernel.h"
#include "kernels/cpu/element.h"
#include "kernels/cpu/simd/map.h"

namespace braid::cpu {

struct Map {
  MapFunction function = nullptr;
  double element_ns = 0;
};

// The fastest function for a functor's name, Cast, Pow or Where, on operands of these types.
absl::StatusOr<Map> ChooseMap(std::string_view name, std::span<const DType> operands, DType result);

// The plain loops. They are null where the operator is not defined on the types.
MapFunction FindFunctorRow(std::string_view name, DType dtype);
MapFunction FindCastRow(DType from, DType to);
MapFunction FindPowRow(DType base, DType exponent);

// How a functor's result is stored, when its first operand is stored as T.
template <class T, class Result>
using StoredResult = std::conditional_t<std::is_same_v<Result, bool>, bool, T>;

template <class Functor, class T>
bool UnaryRow(const MapRow& row) {
  Functor functor;
  if constexpr (requires { functor.alpha; }) functor.alpha = row.alpha;
  for (int64_t i = 0; i < row.count; ++i) {
    auto y = functor(Load<T>(row.inputs[0], i * row.strides[0]));
    Store<StoredResult<T, decltype(y)>>(y, row.output, i);
  }
  return true;
}

template <class Functor, class A, class B = A>
bool BinaryRow(const MapRow& row) {
  bool divided_by_zero = false;
  for (int64_t i = 0; i < row.count; ++i) {
    const auto a = Load<A>(row.inputs[0], i * row.strides[0]);
    const auto b = Load<B>(row.inputs[1], i * row.strides[1]);
    divided_by_zero |= Functor::DividesByZero(a, b);
    auto y = Functor{}(a, b);
    Store<StoredResult<A, decltype(y)>>(y, row.output, i);
  }
  return !divided_by_zero;
}

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_ELEMENTWISE_MAPS_H_
