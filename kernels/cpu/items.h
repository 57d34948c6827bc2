// Runs the kernels of kernels/items.

#ifndef BRAID_KERNELS_CPU_ITEMS_H_
#define BRAID_KERNELS_CPU_ITEMS_H_

#include <string_view>

#include "engine/device/kernel.h"

namespace braid::cpu {

bool HasItemKernel(std::string_view op);
engine::KernelOr PrepareItems(engine::PrepareContext& context, int threads);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_ITEMS_H_
