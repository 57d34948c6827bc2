// The element-wise operators that take any pair of types.

#include <type_traits>

#include "kernels/cpu/element.h"
#include "kernels/cpu/elementwise/maps.h"
#include "kernels/portable/functors.h"

namespace braid::cpu {
namespace {

template <class From, class To>
bool CastRow(const MapRow& row) {
  for (int64_t i = 0; i < row.count; ++i) {
    Store<To>(Load<From>(row.inputs[0], i * row.strides[0]), row.output, i);
  }
  return true;
}

}  // namespace

MapFunction FindCastRow(DType from, DType to) {
  return VisitType(from, [&]<class From>(std::type_identity<From>) {
    return VisitType(to, []<class To>(std::type_identity<To>) { return &CastRow<From, To>; });
  });
}

MapFunction FindPowRow(DType base, DType exponent) {
  return VisitType(base, [&]<class Base>(std::type_identity<Base>) {
    return VisitType(exponent, []<class E>(std::type_identity<E>) -> MapFunction {
      if constexpr (std::is_same_v<Base, bool> || std::is_same_v<E, bool>) {
        return nullptr;
      } else {
        return BinaryRow<portable::Pow, Base, E>;
      }
    });
  });
}

}  // namespace braid::cpu
