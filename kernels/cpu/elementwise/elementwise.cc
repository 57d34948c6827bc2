// The element-wise operators whose operands have one type.

#include <string_view>
#include <type_traits>

#include "kernels/cpu/element.h"
#include "kernels/cpu/elementwise/maps.h"
#include "kernels/portable/dispatch.h"

namespace braid::cpu {
namespace {

template <int kInputs, class Functor>
MapFunction RowOf(DType dtype) {
  return VisitType(dtype, []<class T>(std::type_identity<T>) -> MapFunction {
    if constexpr (!Functor::template kAccepts<portable::ComputeType<T>>) {
      return nullptr;
    } else if constexpr (kInputs == 1) {
      return UnaryRow<Functor, T>;
    } else {
      return BinaryRow<Functor, T>;
    }
  });
}

template <int kInputs, class... Functors>
MapFunction FindRow(portable::FunctorList<Functors...> /*list*/, std::string_view name,
                    DType dtype) {
  MapFunction row = nullptr;
  ((row = name == Functors::kName ? RowOf<kInputs, Functors>(dtype) : row), ...);
  return row;
}

}  // namespace

MapFunction FindFunctorRow(std::string_view name, DType dtype) {
  const MapFunction unary = FindRow<1>(portable::UnaryFunctors{}, name, dtype);
  return unary != nullptr ? unary : FindRow<2>(portable::BinaryFunctors{}, name, dtype);
}

}  // namespace braid::cpu
