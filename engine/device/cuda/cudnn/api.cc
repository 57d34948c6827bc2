#include "engine/device/cuda/cudnn/api.h"

#include <array>

#include "engine/device/cuda/shared_library.h"

namespace braid::cuda {

absl::Status CudnnApi::Check(cudnnStatus_t status, std::string_view call) const {
  if (status == CUDNN_STATUS_SUCCESS) return absl::OkStatus();
  std::array<char, 1024> detail = {};
  last_error(detail.data(), detail.size() - 1);
  const std::string result = absl::StrCat(call, " returned ", status_name(status),
                                          detail[0] == '\0' ? "" : ": ", detail.data());
  switch (status) {
    case CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED:
    case CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED:
      return absl::ResourceExhaustedError(absl::StrCat("cuDNN is out of memory (", result, ")"));
    case CUDNN_STATUS_NOT_INITIALIZED:
      return absl::UnavailableError(absl::StrCat("cuDNN cannot use the GPU (", result, ")"));
    case CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH:
    case CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED:
      return engine::Unsupported("the libcudnn_*.so files beside ", CudnnLibraryName(),
                                 " are missing or of another version (", result, ")");
    default:
      return CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED
                 ? absl::UnimplementedError(result)
                 : absl::InternalError(result);
  }
}

std::string CudnnLibraryName() { return absl::StrCat("libcudnn.so.", CUDNN_MAJOR); }

absl::StatusOr<CudnnApi> LoadCudnn(const std::string& library) {
  CudnnApi api;
  BRAID_RETURN_IF_ERROR(LoadSymbols("cuDNN", library,
                                    {{api.version, "cudnnGetVersion"},
                                     {api.create, "cudnnCreate"},
                                     {api.destroy, "cudnnDestroy"},
                                     {api.set_stream, "cudnnSetStream"},
                                     {api.status_name, "cudnnGetErrorString"},
                                     {api.last_error, "cudnnGetLastErrorString"},
                                     {api.create_descriptor, "cudnnBackendCreateDescriptor"},
                                     {api.destroy_descriptor, "cudnnBackendDestroyDescriptor"},
                                     {api.set_attribute, "cudnnBackendSetAttribute"},
                                     {api.get_attribute, "cudnnBackendGetAttribute"},
                                     {api.finalize, "cudnnBackendFinalize"},
                                     {api.execute, "cudnnBackendExecute"}}));
  return api;
}

}  // namespace braid::cuda
