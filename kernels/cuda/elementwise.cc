#include <array>
#include <memory>
#include <type_traits>

#include "kernels/cuda/bodies/map.h"
#include "kernels/cuda/families.h"
#include "kernels/cuda/generic/launcher.h"
#include "kernels/cuda/map_launcher.h"
#include "kernels/generic/recipe.h"
#include "kernels/portable/dispatch.h"
#include "kernels/portable/layout.h"

namespace braid::cuda {
namespace {

using engine::KernelOr;
using engine::PrepareContext;
using engine::TensorDesc;

template <int N>
class MapKernel final : public engine::Kernel {
 public:
  // For an output whose layout is settled.
  static KernelOr Create(const CudaDevice& device, const PrepareContext& context,
                         const MapChoice<N>& choice) {
    std::array<TensorDesc, N> operands;
    for (int i = 0; i < N; ++i) operands[i] = i == 0 ? context.output(0) : context.input(i - 1);
    auto kernel = std::make_unique<MapKernel>();
    BRAID_RETURN_IF_ERROR(kernel->map_.Prepare(device, choice, operands));
    return kernel;
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& launch) const override {
    std::array<const std::byte*, N> operands = {launch.output(0)};
    for (int i = 1; i < N; ++i) operands[i] = launch.input(i - 1);
    return map_.Launch(
        context, operands,
        {launch.faults.gpu_word, launch.faults.Code(engine::Fault::kDivisionByZero)});
  }

  int64_t held_bytes() const override { return sizeof(*this); }

 private:
  MapLauncher<N> map_;
};

// The output follows the inputs' layout, and may replace any of them.
template <int N>
KernelOr PrepareMap(const CudaDevice& device, PrepareContext& context, const MapChoice<N>& choice) {
  std::array<TensorDesc, N - 1> inputs;
  for (int i = 0; i < N - 1; ++i) {
    inputs[i] = context.input(i);
    context.AllowInPlace(i);
  }
  context.SetOutputOrder(0, portable::ElementwiseOrder(context.output(0).shape, inputs));
  return MapKernel<N>::Create(device, context, choice);
}

// Calls `visit(Class{})` for the class of an input's elements.
template <class Visitor>
void VisitClass(const PrepareContext& context, int input, Visitor visit) {
  const Element element = ElementOf(context.input(input).dtype);
  ForEachClass([&]<class Class>(Class elements) {
    if (Class::Holds(element)) visit(elements);
  });
}

template <class... In, class List>
void ChooseListed(List list, const engine::Node& node, MapChoice<1 + sizeof...(In)>& choice) {
  portable::VisitFunctor(list, node, [&]<class Functor>(const Functor& functor) {
    if constexpr ((Functor::template kAccepts<typename In::Type> && ...)) {
      choice.Set(ListedMap<Functor, In...>{functor});
    }
  });
}

}  // namespace

KernelOr PrepareUnary(CudaDevice& device, PrepareContext& context) {
  MapChoice<2> choice;
  VisitClass(context, 0, [&]<class Class>(Class /*elements*/) {
    ChooseListed<Class>(portable::UnaryFunctors{}, context.node(), choice);
  });
  return PrepareMap(device, context, choice);
}

KernelOr PrepareBinary(CudaDevice& device, PrepareContext& context) {
  MapChoice<3> choice;
  VisitClass(context, 0, [&]<class Class>(Class /*elements*/) {
    ChooseListed<Class, Class>(portable::BinaryFunctors{}, context.node(), choice);
  });
  return PrepareMap(device, context, choice);
}

KernelOr PreparePow(CudaDevice& device, PrepareContext& context) {
  MapChoice<3> choice;
  VisitClass(context, 0, [&]<class Base>(Base /*base*/) {
    VisitClass(context, 1, [&]<class Exponent>(Exponent /*exponent*/) {
      using B = typename Base::Type;
      using E = typename Exponent::Type;
      if constexpr ((portable::kIsInteger<B> && portable::kIsInteger<E>) ||
                    (std::is_same_v<B, float> && std::is_same_v<E, float>)) {
        choice.Set(PowMap<Base, Exponent>{});
      } else {
        choice.Set(MixedPowMap{});
      }
    });
  });
  return PrepareMap(device, context, choice);
}

KernelOr PrepareCast(CudaDevice& device, PrepareContext& context) {
  if (generic::CastsStorageType(context)) return PrepareGeneric(device, context);
  MapChoice<2> choice;
  VisitClass(context, 0, [&]<class Class>(Class /*elements*/) { choice.Set(CastMap<Class>{}); });
  return PrepareMap(device, context, choice);
}

KernelOr PrepareWhere(CudaDevice& device, PrepareContext& context) {
  MapChoice<4> choice;
  choice.Set(WhereMap{});
  return PrepareMap(device, context, choice);
}

KernelOr PrepareStridedCopy(CudaDevice& device, PrepareContext& context) {
  MapChoice<2> choice;
  choice.Set(CopyMap{});
  return MapKernel<2>::Create(device, context, choice);
}

}  // namespace braid::cuda
