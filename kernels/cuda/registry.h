#ifndef BRAID_KERNELS_CUDA_REGISTRY_H_
#define BRAID_KERNELS_CUDA_REGISTRY_H_

#include "engine/device/cuda/cublas.h"
#include "engine/device/device.h"

namespace braid::cuda {

// The back end with all its kernels, on whichever CUDA runtime is linked and on this cuBLAS.
engine::Backend BackendWith(CublasLoader load_cublas);

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_REGISTRY_H_
