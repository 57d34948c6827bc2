// The body of every element-wise operator, and of Copy.

#ifndef BRAID_KERNELS_CUDA_BODIES_MAP_H_
#define BRAID_KERNELS_CUDA_BODIES_MAP_H_

#include <type_traits>
#include <utility>

#include "kernels/cuda/bodies/element.h"
#include "kernels/cuda/bodies/warp.h"
#include "kernels/portable/functors.h"

namespace braid::cuda {

// Operand 0 is the output.
template <int N>
struct MapArgs {
  Operand operands[N];
  FaultReport division_by_zero;
  portable::Loop<N> loop;
};

// `Out` and `In` are classes of elements. The output may lie exactly over an input.
template <class Functor, class Out, class... In>
struct Map {
  using Args = MapArgs<1 + sizeof...(In)>;

  template <class Warp>
  BRAID_HOST_DEVICE void operator()(const Warp& warp, const Args& args) const {
    ForEachItem(warp, args.loop.size,
                [&](int64_t item) { Compute(warp, args, item, std::index_sequence_for<In...>{}); });
  }

  template <class Warp, size_t... kInput>
  BRAID_HOST_DEVICE void Compute(const Warp& warp, const Args& args, int64_t item,
                                 std::index_sequence<kInput...> /*inputs*/) const {
    const auto at = args.loop.At(item);
    const auto apply = [&](typename In::Type... values) {
      if constexpr (sizeof...(In) == 2) {
        if (Functor::DividesByZero(values...)) warp.Report(args.division_by_zero);
      }
      return functor(values...);
    };
    Out::Store(args.operands[0], at.of[0],
               apply(In::Load(args.operands[kInput + 1], at.of[kInput + 1])...));
  }

  Functor functor;
};

struct Identity {
  template <class T>
  BRAID_HOST_DEVICE T operator()(T x) const {
    return x;
  }
};

struct Select {
  template <class T>
  BRAID_HOST_DEVICE T operator()(bool condition, T a, T b) const {
    return condition ? a : b;
  }
};

// For the listed functors, whose inputs are of one class, and whose result is of that or bool.
template <class Functor, class... In>
using ListedMap = Map<
    Functor,
    std::conditional_t<std::is_same_v<std::invoke_result_t<Functor, typename In::Type...>, bool>,
                       Bools, std::common_type_t<In...>>,
    In...>;

template <class From>
using CastMap = Map<Identity, AnyAs<typename From::Type>, From>;

// These two move bits, so they take each operand as the unsigned integer of its size.
using CopyMap = Map<Identity, Unsigned, Unsigned>;
using WhereMap = Map<Select, Unsigned, SeenAs<bool, uint8_t>, Unsigned, Unsigned>;

template <class Base, class Exponent>
using PowMap = Map<portable::Pow, Base, Base, Exponent>;
// Operands that are neither both Floats nor both integers meet in double.
using MixedPowMap = PowMap<AnyAs<double>, AnyAs<double>>;

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_MAP_H_
