// Prepares the kernels that move elements by their indices, for a device with `threads` compute
// slots.

#ifndef BRAID_KERNELS_CPU_INDEXING_FAMILIES_H_
#define BRAID_KERNELS_CPU_INDEXING_FAMILIES_H_

#include "engine/device/kernel.h"

namespace braid::cpu {

// Gather, GatherElements and GatherND.
engine::KernelOr PrepareGather(engine::PrepareContext& context, int threads);
bool CanGatherColumns(const engine::PrepareContext& context);
engine::KernelOr PrepareGatherColumns(engine::PrepareContext& context, int threads);
// ScatterElements and ScatterND.
engine::KernelOr PrepareScatter(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareEmbeddingBag(engine::PrepareContext& context, int threads);
engine::KernelOr PreparePad(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareAppendToCache(engine::PrepareContext& context, int threads);

engine::KernelOr PrepareRange(engine::PrepareContext& context, int threads);
bool SupportsOneHot(const engine::Graph& graph, const engine::Node& node);
engine::KernelOr PrepareOneHot(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareTrilu(engine::PrepareContext& context, int threads);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_INDEXING_FAMILIES_H_
