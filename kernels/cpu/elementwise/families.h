// Prepares the element-wise kernels, for a device with `threads` compute slots.

#ifndef BRAID_KERNELS_CPU_ELEMENTWISE_FAMILIES_H_
#define BRAID_KERNELS_CPU_ELEMENTWISE_FAMILIES_H_

#include "engine/device/kernel.h"

namespace braid::cpu {

engine::KernelOr PrepareMap(engine::PrepareContext& context, int threads);
engine::KernelOr PrepareChain(engine::PrepareContext& context, int threads);
// By the generic kernel to or from a storage type, and otherwise as a map.
engine::KernelOr PrepareCast(engine::PrepareContext& context, int threads);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_ELEMENTWISE_FAMILIES_H_
