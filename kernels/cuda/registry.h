#ifndef BRAID_KERNELS_CUDA_REGISTRY_H_
#define BRAID_KERNELS_CUDA_REGISTRY_H_

#include "engine/device/cuda/cuda_device.h"
#include "engine/device/device.h"

namespace braid::cuda {

// The back end with all its kernels, on whichever CUDA runtime is linked and on these libraries.
engine::Backend BackendWith(CudaLibraries libraries);

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_REGISTRY_H_
