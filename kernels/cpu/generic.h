// Runs the kernels of kernels/generic.

#ifndef BRAID_KERNELS_CPU_GENERIC_H_
#define BRAID_KERNELS_CPU_GENERIC_H_

#include <string_view>

#include "engine/device/kernel.h"

namespace braid::cpu {

bool HasGenericKernel(std::string_view op);
engine::KernelOr PrepareGeneric(engine::PrepareContext& context, int threads);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_GENERIC_H_
