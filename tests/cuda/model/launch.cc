// The CUDA runtime's functions that launch kernels.

#include <cuda_runtime_api.h>

#include "kernels/cuda/bodies/warp.h"
#include "tests/cuda/model/machine.h"

namespace model = braid::cuda::model;
using model::Call;
using model::Machine;

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attr, const void* /*func*/) {
  return Call(__func__, [&](Machine& /*machine*/) {
    *attr = {};
    attr->ptxVersion = 80;
    return cudaSuccess;
  });
}

cudaError_t cudaLaunchKernel(const void* func, dim3 gridDim, dim3 blockDim, void** args,
                             size_t sharedMem, cudaStream_t stream) {
  return Call(__func__, [&](Machine& machine) {
    using braid::cuda::kLanes;
    if (!machine.IsLive(stream) || !machine.Require(stream->device == Machine::CurrentDevice(),
                                                    "launched into another device's stream")) {
      return cudaErrorInvalidResourceHandle;
    }
    if (!machine.Require(
            gridDim.x >= 1 && gridDim.x < 1U << 31 && blockDim.x >= 1 && blockDim.x <= 1024,
            "a launch is empty or too large") ||
        !machine.Require(gridDim.y * gridDim.z * blockDim.y * blockDim.z == 1 &&
                             blockDim.x % kLanes == 0 && sharedMem == 0,
                         "only whole warps along x, with no shared memory, are modelled")) {
      return cudaErrorInvalidConfiguration;
    }
    const int64_t warps = int64_t{gridDim.x} * blockDim.x / kLanes;
    const model::Entry entry = *static_cast<const model::Entry*>(func);
    machine.Enqueue(stream, entry(args, warps, stream->device));
    return cudaSuccess;
  });
}
