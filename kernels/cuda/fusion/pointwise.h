// FusedPointwise, whose kernels are compiled while planning. See docs/internals/cuda-fusion.md.

#ifndef BRAID_KERNELS_CUDA_FUSION_POINTWISE_H_
#define BRAID_KERNELS_CUDA_FUSION_POINTWISE_H_

#include "engine/device/cuda/cuda_device.h"
#include "engine/device/kernel.h"

namespace braid::cuda {

// Whether the options allow fusion and there is a compiler.
bool CanFusePointwise(const CudaDevice& device);

// For a device that is being opened, and whose options may ask for fusion.
void WarnIfCannotFuse(const CudaDevice& device);

engine::KernelOr PrepareFusedPointwise(CudaDevice& device, engine::PrepareContext& context);

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_FUSION_POINTWISE_H_
