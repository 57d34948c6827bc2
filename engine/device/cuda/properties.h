#ifndef BRAID_ENGINE_DEVICE_CUDA_PROPERTIES_H_
#define BRAID_ENGINE_DEVICE_CUDA_PROPERTIES_H_

#include <cuda_runtime_api.h>

#include <string>
#include <vector>

#include "engine/core/status.h"

namespace braid::cuda {

// Every GPU by index, or why there is none. The process asks the driver once, and this is its only
// table of properties: it never changes or moves. Any thread may call it.
const absl::StatusOr<std::vector<cudaDeviceProp>>& AllProperties();

// Such as "NVIDIA H100 80GB HBM3, sm_90, 132 multiprocessors, 79.2 GiB".
std::string Describe(const cudaDeviceProp& properties);

}  // namespace braid::cuda

#endif  // BRAID_ENGINE_DEVICE_CUDA_PROPERTIES_H_
