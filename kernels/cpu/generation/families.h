// Prepares the kernels of a generator's step, for a device with `threads` compute slots.

#ifndef BRAID_KERNELS_CPU_GENERATION_FAMILIES_H_
#define BRAID_KERNELS_CPU_GENERATION_FAMILIES_H_

#include "engine/device/kernel.h"

namespace braid::cpu {

engine::KernelOr PrepareWriteKvBlocks(engine::PrepareContext& context, int threads);
engine::KernelOr PreparePagedAttention(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareSampleTokens(engine::PrepareContext& context, int threads);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_GENERATION_FAMILIES_H_
