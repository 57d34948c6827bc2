#ifndef BRAID_KERNELS_CPU_GROUPED_FAMILIES_H_
#define BRAID_KERNELS_CPU_GROUPED_FAMILIES_H_

#include "engine/device/kernel.h"

namespace braid::cpu {

// For float32, on a device with `threads` compute slots.
engine::KernelOr PrepareGroupedMatMul(engine::PrepareContext& context, int threads);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_GROUPED_FAMILIES_H_
