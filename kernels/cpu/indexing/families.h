// Prepares the kernels that move elements by their indices, for a device with `threads` compute
// slots.

#ifndef BRAID_KERNELS_CPU_INDEXING_FAMILIES_H_
#define BRAID_KERNELS_CPU_INDEXING_FAMILIES_H_

#include "engine/device/kernel.h"

namespace braid::cpu {

engine::KernelOr PrepareGather(engine::PrepareContext& context, int threads);
bool CanGatherColumns(const engine::PrepareContext& context);
engine::KernelOr PrepareGatherColumns(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareScatterNd(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareRange(engine::PrepareContext& context, int threads);
engine::KernelOr PreparePad(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareAppendToCache(engine::PrepareContext& context, int threads);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_INDEXING_FAMILIES_H_
