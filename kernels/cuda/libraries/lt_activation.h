#ifndef BRAID_KERNELS_CUDA_LIBRARIES_LT_ACTIVATION_H_
#define BRAID_KERNELS_CUDA_LIBRARIES_LT_ACTIVATION_H_

#include "engine/device/cuda/cuda_device.h"

namespace braid::cuda {

// Whether an algorithm applies the product's activation as Braid's own kernels do. cuBLASLt
// promises neither that a NaN survives nor how closely it computes a tanh, so the algorithm is
// tried on a small product, once for a device. For Prepare.
absl::StatusOr<bool> ActivatesExactly(CudaDevice& device, const LtProduct& product,
                                      const cublasLtMatmulAlgo_t& algorithm);

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_LIBRARIES_LT_ACTIVATION_H_
