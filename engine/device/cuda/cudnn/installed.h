#ifndef BRAID_ENGINE_DEVICE_CUDA_CUDNN_INSTALLED_H_
#define BRAID_ENGINE_DEVICE_CUDA_CUDNN_INSTALLED_H_

#include "engine/device/cuda/cudnn.h"

namespace braid::cuda {

// Handles of the cuDNN on the loader's path. Empty in a build whose toolkit lacked the headers.
CudnnFactory InstalledCudnn();

}  // namespace braid::cuda

#endif  // BRAID_ENGINE_DEVICE_CUDA_CUDNN_INSTALLED_H_
