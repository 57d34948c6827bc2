// The element-wise operators whose operands have one type.

#include <type_traits>

#include "kernels/cpu/element.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/map_kernel.h"
#include "kernels/portable/dispatch.h"

namespace braid::cpu {
namespace {

template <int kInputs, class Functors>
MapFunction FindRow(const engine::PrepareContext& context) {
  MapFunction row = nullptr;
  portable::VisitFunctor(Functors{}, context.node(), [&]<class Functor>(Functor) {
    row = VisitType(context.input(0).dtype, []<class T>(std::type_identity<T>) -> MapFunction {
      if constexpr (!Functor::template kAccepts<portable::ComputeType<T>>) {
        return nullptr;
      } else if constexpr (kInputs == 1) {
        return UnaryRow<Functor, T>;
      } else {
        return BinaryRow<Functor, T>;
      }
    });
  });
  return row;
}

template <class Bits>
bool WhereRow(const MapRow& row) {
  for (int64_t i = 0; i < row.count; ++i) {
    const int side = Load<bool>(row.inputs[0], i * row.strides[0]) ? 1 : 2;
    Store<Bits>(Load<Bits>(row.inputs[side], i * row.strides[side]), row.output, i);
  }
  return true;
}

}  // namespace

engine::KernelOr PrepareUnary(engine::PrepareContext& context, int threads) {
  return PrepareMap(context, threads, FindRow<1, portable::UnaryFunctors>(context));
}

engine::KernelOr PrepareBinary(engine::PrepareContext& context, int threads) {
  if (context.node().inputs.size() != 2) return engine::Invalid("a kernel takes two operands");
  return PrepareMap(context, threads, FindRow<2, portable::BinaryFunctors>(context));
}

engine::KernelOr PrepareWhere(engine::PrepareContext& context, int threads) {
  const auto row = []<class Bits>(std::type_identity<Bits>) { return &WhereRow<Bits>; };
  return PrepareMap(context, threads, VisitBits(context.output(0).dtype, row));
}

}  // namespace braid::cpu
