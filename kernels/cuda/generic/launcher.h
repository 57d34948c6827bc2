// Runs the kernels of kernels/generic.

#ifndef BRAID_KERNELS_CUDA_GENERIC_LAUNCHER_H_
#define BRAID_KERNELS_CUDA_GENERIC_LAUNCHER_H_

#include <string_view>

#include "engine/device/cuda/cuda_device.h"
#include "engine/device/kernel.h"

namespace braid::cuda {

bool HasGenericKernel(std::string_view op);
engine::KernelOr PrepareGeneric(CudaDevice& device, engine::PrepareContext& context);

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_GENERIC_LAUNCHER_H_
