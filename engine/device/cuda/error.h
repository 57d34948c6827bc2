// The CUDA runtime's errors, as statuses that name the cause.

#ifndef BRAID_ENGINE_DEVICE_CUDA_ERROR_H_
#define BRAID_ENGINE_DEVICE_CUDA_ERROR_H_

#include <cuda_runtime_api.h>

#include <string_view>

#include "engine/core/status.h"

namespace braid::cuda {

// The result of the runtime function `call`. A failure is also cleared from the thread's last
// error, where the application's own CUDA code would find it. Success allocates nothing.
absl::Status Check(cudaError_t error, std::string_view call);

// For calls that release something: their callers cannot fail, and a lost device reports itself.
void Discard(cudaError_t error);

// For what cudaGetDeviceCount returned when it found none: whether the machine simply has no GPU or
// no driver, and not one that is broken or too old.
bool MeansNoGpu(cudaError_t error);

}  // namespace braid::cuda

#endif  // BRAID_ENGINE_DEVICE_CUDA_ERROR_H_
