// Runs the kernels of kernels/items.

#ifndef BRAID_KERNELS_CUDA_ITEMS_LAUNCHER_H_
#define BRAID_KERNELS_CUDA_ITEMS_LAUNCHER_H_

#include <string_view>

#include "engine/device/cuda/cuda_device.h"
#include "engine/device/kernel.h"

namespace braid::cuda {

bool HasItemKernel(std::string_view op);
engine::KernelOr PrepareItems(CudaDevice& device, engine::PrepareContext& context);

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_ITEMS_LAUNCHER_H_
