#ifndef BRAID_KERNELS_CUDA_LIBRARIES_OPERATORS_H_
#define BRAID_KERNELS_CUDA_LIBRARIES_OPERATORS_H_

#include "kernels/cuda/families.h"

namespace braid::cuda {

engine::KernelOr PrepareMatMul(CudaDevice& device, engine::PrepareContext& context);

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_LIBRARIES_OPERATORS_H_
