// Lets planning run a little work on a GPU, to load code or to see what a library does.

#ifndef BRAID_KERNELS_CUDA_REHEARSAL_H_
#define BRAID_KERNELS_CUDA_REHEARSAL_H_

#include <cstddef>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "engine/device/cuda/cuda_device.h"

namespace braid::cuda {

struct Sandbox {
  cudaStream_t stream = nullptr;
  // 1 MiB on the device, aligned like scratch and filled with zeros.
  std::span<std::byte> memory;
};

// Calls `trial` and waits for what it has queued, unless the device already has a verdict for
// `key`. A failure is not remembered. For Prepare, on any thread.
absl::StatusOr<bool> RehearseOnce(const CudaDevice& device, const std::string& key,
                                  absl::FunctionRef<absl::StatusOr<bool>(const Sandbox&)> trial);

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_REHEARSAL_H_
