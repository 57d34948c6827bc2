// Prepares the kernels that search, sort, scan and draw, for a device with `threads` compute slots.

#ifndef BRAID_KERNELS_CPU_SEARCHING_FAMILIES_H_
#define BRAID_KERNELS_CPU_SEARCHING_FAMILIES_H_

#include "engine/device/kernel.h"

namespace braid::cpu {

// ArgMax, ArgMin and Hardmax.
bool SupportsArgExtreme(const engine::Graph& graph, const engine::Node& node);
engine::KernelOr PrepareArgExtreme(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareTopK(engine::PrepareContext& context, int threads);

engine::KernelOr PrepareTruePositions(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareGroupSlices(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareKeptBoxes(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareCountGrams(engine::PrepareContext& context, int threads);

// CumSum and CumProd.
engine::KernelOr PrepareCumulative(engine::PrepareContext& context, int threads);

engine::KernelOr PrepareRandomNormal(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareMultinomial(engine::PrepareContext& context, int threads);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_SEARCHING_FAMILIES_H_
