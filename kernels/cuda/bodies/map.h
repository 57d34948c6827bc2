// The body of every element-wise operator, and of Copy.

#ifndef BRAID_KERNELS_CUDA_BODIES_MAP_H_
#define BRAID_KERNELS_CUDA_BODIES_MAP_H_

#include <type_traits>
#include <utility>

#include "kernels/cuda/bodies/element.h"
#include "kernels/cuda/bodies/pack.h"
#include "kernels/cuda/bodies/walk.h"
#include "kernels/cuda/bodies/warp.h"
#include "kernels/portable/functors.h"

namespace braid::cuda {

// Operand 0 is the output.
template <int N>
struct MapArgs {
  Operand operands[N];
  FaultReport division_by_zero;
  int64_t packs = 0;  // The walk begins with this many aligned packs, and ends in single elements.
  Walk<N> walk;
};

// `Out` and `In` are classes of elements. The output may lie exactly over an input.
template <class Functor, class Out, class... In>
struct Map {
  using Args = MapArgs<1 + sizeof...(In)>;
  static constexpr bool kMovesBits = std::is_same_v<Out, Bits>;
  // Packs triple a kernel's code, so arithmetic in 64 bits goes without.
  static constexpr bool kHasPacks = kMovesBits || (std::is_same_v<In, Floats> && ...);

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    if constexpr (kHasPacks) {
      ForEachItem(thread, args.packs, [&](int64_t pack) {
        ComputePack(args, pack * kPackSize, std::index_sequence_for<In...>{});
      });
    }
    const int64_t packed = args.packs * kPackSize;
    ForEachItem(thread, args.walk.size - packed, [&](int64_t item) {
      Compute(thread, args, packed + item, std::index_sequence_for<In...>{});
    });
  }

  template <class Thread, size_t... kInput>
  BRAID_HOST_DEVICE void Compute(const Thread& thread, const Args& args, int64_t item,
                                 std::index_sequence<kInput...> /*inputs*/) const {
    const auto at = args.walk.At(item);
    const auto apply = [&](typename In::Type... values) {
      if constexpr (sizeof...(In) == 2) {
        if (Functor::DividesByZero(values...)) thread.Report(args.division_by_zero);
      }
      return functor(values...);
    };
    Out::Store(args.operands[0], at.of[0],
               apply(In::Load(args.operands[kInput + 1], at.of[kInput + 1])...));
  }

  template <size_t... kInput>
  BRAID_HOST_DEVICE void ComputePack(const Args& args, int64_t item,
                                     std::index_sequence<kInput...> /*inputs*/) const {
    const auto at = args.walk.At(item);
    StorePack(Out{}, args.operands[0], at.of[0],
              ApplyToPacks(Fetch<In>(args.operands[kInput + 1], at.of[kInput + 1],
                                     args.walk.axes[0].strides[kInput + 1])...));
  }

  template <class Class>
  BRAID_HOST_DEVICE static Pack<typename Class::Type> Fetch(const Operand& operand, int64_t offset,
                                                            int64_t stride) {
    if (stride != 0) return LoadPack(Class{}, operand, offset);
    const auto repeated = Class::Load(operand, offset);
    return {{repeated, repeated, repeated, repeated}};
  }

  BRAID_HOST_DEVICE Pack<typename Out::Type> ApplyToPacks(Pack<typename In::Type>... packs) const {
    return {{functor(packs.of[0]...), functor(packs.of[1]...), functor(packs.of[2]...),
             functor(packs.of[3]...)}};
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

enum class Activation { kNone, kRelu, kGelu, kGeluTanh, kTanh, kSigmoid };

template <class T>
BRAID_HOST_DEVICE T Activate(Activation activation, T x) {
  switch (activation) {
    case Activation::kRelu:
      return portable::Relu{}(x);
    case Activation::kGelu:
      return portable::Gelu{}(x);
    case Activation::kGeluTanh:
      return portable::GeluTanh{}(x);
    case Activation::kTanh:
      return portable::Tanh{}(x);
    case Activation::kSigmoid:
      return portable::Sigmoid{}(x);
    case Activation::kNone:
      break;
  }
  return x;
}

struct AddAndActivate {
  template <class T>
  BRAID_HOST_DEVICE T operator()(T x, T bias, T residual) const {
    if (has_bias) x += bias;
    if (has_residual) x += residual;
    return Activate(activation, x);
  }

  Activation activation = Activation::kNone;
  bool has_bias = false;
  bool has_residual = false;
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

using CopyMap = Map<Identity, Bits, Bits>;
using WhereMap = Map<Select, Bits, SeenAs<bool, uint8_t>, Bits, Bits>;

template <class Class>
using EpilogueMap = Map<AddAndActivate, Class, Class, Class, Class>;

template <class Base, class Exponent>
using PowMap = Map<portable::Pow, Base, Base, Exponent>;
// Operands that are neither both Floats nor both integers meet in double.
using MixedPowMap = PowMap<AnyAs<double>, AnyAs<double>>;

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_MAP_H_
