// From a node to its functor, and from a DType to an Element. For host code, while preparing.

#ifndef BRAID_KERNELS_PORTABLE_DISPATCH_H_
#define BRAID_KERNELS_PORTABLE_DISPATCH_H_

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "engine/core/dtype.h"
#include "engine/core/visit_type.h"
#include "engine/graph/graph.h"
#include "kernels/portable/functors.h"
#include "kernels/portable/operand.h"

namespace braid::portable {

// The type that functors see for elements stored as T: float for the 16-bit floats.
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

inline Element ElementOf(DType dtype) {
  return engine::VisitType(dtype,
                           []<class T>(std::type_identity<T> /*type*/) { return kElementOf<T>; });
}

}  // namespace braid::portable

#endif  // BRAID_KERNELS_PORTABLE_DISPATCH_H_
