#ifndef BRAID_KERNELS_CUDA_BACKEND_H_
#define BRAID_KERNELS_CUDA_BACKEND_H_

#include "engine/device/device.h"

namespace braid::cuda {

// Needs no driver and no CUDA library: without them, `list` and `open` say what is missing.
engine::Backend CudaBackend();

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BACKEND_H_
