// cuDNN's graph API, reached through a table of functions.

#ifndef BRAID_ENGINE_DEVICE_CUDA_CUDNN_API_H_
#define BRAID_ENGINE_DEVICE_CUDA_CUDNN_API_H_

#include <cudnn_graph.h>

#include <functional>
#include <string>
#include <string_view>

#include "engine/core/status.h"

namespace braid::cuda {

// The first version whose SDPA operation takes lengths and tables of blocks.
#define BRAID_CUDNN_WITH_SDPA 91500

struct CudnnApi {
  // The result of the cuDNN function `call`, which this thread has just made. What the library
  // cannot do, or cannot load a part of itself for, is kUnimplemented.
  absl::Status Check(cudnnStatus_t status, std::string_view call) const;

  decltype(&cudnnGetVersion) version = nullptr;
  decltype(&cudnnCreate) create = nullptr;
  decltype(&cudnnDestroy) destroy = nullptr;
  decltype(&cudnnSetStream) set_stream = nullptr;
  decltype(&cudnnGetErrorString) status_name = nullptr;
  decltype(&cudnnGetLastErrorString) last_error = nullptr;
  decltype(&cudnnBackendCreateDescriptor) create_descriptor = nullptr;
  decltype(&cudnnBackendDestroyDescriptor) destroy_descriptor = nullptr;
  decltype(&cudnnBackendSetAttribute) set_attribute = nullptr;
  decltype(&cudnnBackendGetAttribute) get_attribute = nullptr;
  decltype(&cudnnBackendFinalize) finalize = nullptr;
  decltype(&cudnnBackendExecute) execute = nullptr;
};

using CudnnLoader = std::function<absl::StatusOr<CudnnApi>()>;

// The file name of the major version that this build was compiled against.
std::string CudnnLibraryName();

absl::StatusOr<CudnnApi> LoadCudnn(const std::string& library);

}  // namespace braid::cuda

#endif  // BRAID_ENGINE_DEVICE_CUDA_CUDNN_API_H_
