// The list of the kernels that are compiled.

#ifndef BRAID_KERNELS_CUDA_BODIES_ALL_H_
#define BRAID_KERNELS_CUDA_BODIES_ALL_H_

#include "kernels/cuda/bodies/attention.h"
#include "kernels/cuda/bodies/element.h"
#include "kernels/cuda/bodies/gather.h"
#include "kernels/cuda/bodies/generation.h"
#include "kernels/cuda/bodies/map.h"
#include "kernels/cuda/bodies/nbits.h"
#include "kernels/cuda/bodies/pool.h"
#include "kernels/cuda/bodies/products.h"
#include "kernels/cuda/bodies/quantize.h"
#include "kernels/cuda/bodies/quantized_products.h"
#include "kernels/cuda/bodies/ranks.h"
#include "kernels/cuda/bodies/reduce.h"
#include "kernels/cuda/bodies/rows.h"
#include "kernels/cuda/bodies/sdpa_rows.h"
#include "kernels/cuda/bodies/sdpa_staging.h"

namespace braid::cuda {

// Calls `visit(Body{})` for each functor that is defined on the classes `In`.
template <class... In, class... Functors, class Visitor>
void ForEachListedMap(portable::FunctorList<Functors...> /*list*/, Visitor& visit) {
  const auto visit_functor = [&]<class Functor>(Functor /*functor*/) {
    if constexpr ((Functor::template kAccepts<typename In::Type> && ...)) {
      visit(ListedMap<Functor, In...>{});
    }
  };
  (visit_functor(Functors{}), ...);
}

// Calls `visit(Body{})` for every body.
template <class Visitor>
void ForEachBody(Visitor& visit) {
  ForEachClass([&]<class Class>(Class /*elements*/) {
    ForEachListedMap<Class>(portable::UnaryFunctors{}, visit);
    ForEachListedMap<Class, Class>(portable::BinaryFunctors{}, visit);
    visit(CastMap<Class>{});
    if constexpr (!std::is_same_v<Class, Bools>) {
      visit(DirectProduct<Class>{});
      visit(MaxPool<Class>{});
      visit(ReduceRanks<Class>{});
    }
  });
  ForEachFloatClass([&]<class Class>(Class /*elements*/) {
    visit(SoftmaxRows<Class>{});
    visit(LayerNormRows<Class>{});
    visit(EpilogueMap<Class>{});
  });
  ForEachReducedClass([&]<class Class>(Class /*elements*/) { visit(ReduceRows<Class>{}); });
  ForEachAttentionTiles([&]<class Tiles>(Tiles /*tiles*/) { visit(TiledAttention<Tiles>{}); });
  visit(SurveyMasks{});
  visit(MeasureMagnitudes{});
  visit(JoinAttentionParts{});
  visit(MaskedSoftmaxRows{});
  visit(PackedNormRows{});
  visit(AveragePool{});
  visit(GatherElements{});
  visit(PowMap<Floats, Floats>{});
  visit(PowMap<Signed, Signed>{});
  visit(PowMap<Signed, Unsigned>{});
  visit(PowMap<Unsigned, Signed>{});
  visit(PowMap<Unsigned, Unsigned>{});
  visit(MixedPowMap{});
  visit(CopyMap{});
  visit(WhereMap{});
  visit(FillPointerArrays{});
  visit(ConvertPerTensor{});
  visit(LookUpBytes{});
  visit(DequantizeWeights{});
  visit(MeasureRange{});
  visit(GatherSignedRows{});
  visit(FinishQuantizedSums{});
  visit(DirectQuantizedConv{});
  visit(MultiplyNBits{});
  visit(DequantizeNBits{});
  visit(WriteKvBlocks{});
  visit(PagedAttention{});
  visit(StagePagedQueries{});
  visit(WidenPagedResult{});
  visit(WriteEqualCounts{});
  visit(WriteSdpaBias{});
  visit(FinishSdpaRows{});
  visit(SampleTokens{});
}

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_ALL_H_
