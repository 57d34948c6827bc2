// From a node to its functor, and from a DType to a C++ type. For host code, while preparing.

#ifndef BRAID_KERNELS_PORTABLE_DISPATCH_H_
#define BRAID_KERNELS_PORTABLE_DISPATCH_H_

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "engine/core/dtype.h"
#include "engine/graph/graph.h"
#include "kernels/portable/functors.h"

namespace braid::portable {

// The type that functors see for elements stored as T: float for a back end's 16-bit classes.
template <class T>
using ComputeType = std::conditional_t<std::is_arithmetic_v<T>, T, float>;

template <class... Functors>
bool Lists(FunctorList<Functors...> /*list*/, std::string_view op) {
  return ((op == Functors::kName) || ...);
}

// The kName of the functor that computes an element-wise node.
inline std::string_view FunctorName(const engine::Node& node) {
  if (node.op == Gelu::kName && node.String("approximate") == "tanh") return GeluTanh::kName;
  if (node.op == Mod::kName && node.Int("fmod") != 0) return Fmod::kName;
  if (node.op == BitShift::kName && node.String("direction") == "RIGHT") {
    return BitShiftRight::kName;
  }
  return node.op;
}

template <class Functor>
Functor MakeFunctor([[maybe_unused]] const engine::Node& node) {
  Functor functor;
  if constexpr (requires { functor.alpha; }) functor.alpha = node.Float("alpha");
  return functor;
}

// Calls `visit(functor)` with the node's functor, attributes filled in. False if it is not listed.
template <class... Functors, class Visitor>
bool VisitFunctor(FunctorList<Functors...> /*list*/, const engine::Node& node, Visitor visit) {
  const std::string_view name = FunctorName(node);
  return ((name == Functors::kName && (visit(MakeFunctor<Functors>(node)), true)) || ...);
}

// Returns `visit(std::type_identity<T>{})` for the type that stores `dtype`. Each back end brings
// its own 16-bit floats.
template <class Float16, class BFloat16, class Visitor>
auto VisitDType(DType dtype, Visitor visit) {
  switch (dtype) {
    case kUInt8:
      return visit(std::type_identity<uint8_t>{});
    case kInt8:
      return visit(std::type_identity<int8_t>{});
    case kUInt16:
      return visit(std::type_identity<uint16_t>{});
    case kInt16:
      return visit(std::type_identity<int16_t>{});
    case kUInt32:
      return visit(std::type_identity<uint32_t>{});
    case kInt32:
      return visit(std::type_identity<int32_t>{});
    case kUInt64:
      return visit(std::type_identity<uint64_t>{});
    case kInt64:
      return visit(std::type_identity<int64_t>{});
    case kBool:
      return visit(std::type_identity<bool>{});
    case kFloat16:
      return visit(std::type_identity<Float16>{});
    case kBFloat16:
      return visit(std::type_identity<BFloat16>{});
    case kFloat64:
      return visit(std::type_identity<double>{});
    case kFloat32:
      break;
  }
  return visit(std::type_identity<float>{});
}

}  // namespace braid::portable

#endif  // BRAID_KERNELS_PORTABLE_DISPATCH_H_
