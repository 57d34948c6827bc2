#ifndef BRAID_KERNELS_CUDA_LIBRARIES_CONV_RELU_H_
#define BRAID_KERNELS_CUDA_LIBRARIES_CONV_RELU_H_

#include <cstdint>

#include "engine/device/cuda/cuda_device.h"

namespace braid::cuda {

// Whether this engine's ReLU keeps a NaN, which cuDNN does not promise. It is tried once for each
// device, on a small problem of the same kind: 16 bits, channels-last, one group and a bias.
absl::StatusOr<bool> ReluKeepsNans(CudaDevice& device, const ConvolutionProblem& problem,
                                   int64_t engine);

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_LIBRARIES_CONV_RELU_H_
