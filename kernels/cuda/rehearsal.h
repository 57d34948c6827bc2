// Lets planning run a little work on a GPU, to load code or to see what a library does.

#ifndef BRAID_KERNELS_CUDA_REHEARSAL_H_
#define BRAID_KERNELS_CUDA_REHEARSAL_H_

#include <cstddef>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "engine/device/cuda/cuda_device.h"

namespace braid::cuda {

struct Stage {
  cudaStream_t stream = nullptr;
  std::span<std::byte>
      memory;  // 1 MiB of the device's, aligned like scratch and filled with zeros.
};

// Calls `trial` and waits for what it has queued, unless the device already has a verdict for
// `key`. A failure is not remembered. For Prepare, on any thread.
absl::StatusOr<bool> RehearseOnce(const CudaDevice& device, const std::string& key,
                                  absl::FunctionRef<absl::StatusOr<bool>(const Stage&)> trial);

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_REHEARSAL_H_
