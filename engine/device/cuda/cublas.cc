#include "engine/device/cuda/cublas.h"

#include "engine/device/cuda/handles.h"
#include "engine/device/cuda/shared_library.h"

namespace braid::cuda {

std::string CublasLibraryName() { return absl::StrCat("libcublas.so.", CUBLAS_VER_MAJOR); }

absl::StatusOr<CublasApi> LoadCublas(const std::string& library) {
  CublasApi api;
  BRAID_RETURN_IF_ERROR(LoadSymbols("cuBLAS", library,
                                    {{api.create, "cublasCreate_v2"},
                                     {api.destroy, "cublasDestroy_v2"},
                                     {api.set_stream, "cublasSetStream_v2"},
                                     {api.set_workspace, "cublasSetWorkspace_v2"},
                                     {api.set_math_mode, "cublasSetMathMode"},
                                     {api.status_name, "cublasGetStatusName"},
                                     {api.gemm, "cublasGemmEx_64"},
                                     {api.gemm_strided, "cublasGemmStridedBatchedEx_64"},
                                     {api.gemm_pointers, "cublasGemmBatchedEx_64"}}));
  return api;
}

// What the cuBLAS manual advises.
int64_t Cublas::WorkspaceBytes(const cudaDeviceProp& properties) {
  constexpr int kHopper = 9;
  return int64_t{properties.major >= kHopper ? 32 : 4} << 20;
}

absl::StatusOr<std::unique_ptr<Cublas>> Cublas::Create(const CublasApi& api, int device,
                                                       const cudaDeviceProp& properties,
                                                       cudaStream_t stream) {
  const DeviceScope scope(device);
  BRAID_RETURN_IF_ERROR(scope.status());
  auto blas = std::make_unique<Cublas>(api, device);
  const int64_t bytes = WorkspaceBytes(properties);
  BRAID_ASSIGN_OR_RETURN(blas->workspace_, AllocateOnDevice(device, bytes));
  blas->workspace_bytes_ = bytes;
  const auto check = [&](cublasStatus_t status) { return blas->Check(status, "cublasCreate"); };
  BRAID_ASSIGN_OR_RETURN(blas->handle_, LeaseHandle(device, api.create, api.destroy, check));
  cublasHandle_t handle = blas->handle();

  // The default mode has no TF32. The flag keeps partial sums in the compute type too.
  const auto mode = static_cast<cublasMath_t>(CUBLAS_DEFAULT_MATH |
                                              CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
  BRAID_RETURN_IF_ERROR(blas->Check(api.set_math_mode(handle, mode), "cublasSetMathMode"));
  // In this order, because setting a stream discards the workspace.
  BRAID_RETURN_IF_ERROR(blas->Check(api.set_stream(handle, stream), "cublasSetStream"));
  BRAID_RETURN_IF_ERROR(
      blas->Check(api.set_workspace(handle, blas->workspace_.get(), bytes), "cublasSetWorkspace"));
  return blas;
}

Cublas::~Cublas() {
  if (handle_ == nullptr) return;
  const DeviceScope scope(device_);
  api_.set_stream(handle(), nullptr);  // It forgets the workspace too.
}

absl::Status Cublas::Check(cublasStatus_t status, std::string_view call) const {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return CublasFailure(status, api_.status_name(status), call, device_);
}

absl::Status CublasFailure(cublasStatus_t status, std::string_view status_name,
                           std::string_view call, int device) {
  const std::string result = absl::StrCat(call, " returned ", status_name);
  switch (status) {
    case CUBLAS_STATUS_ALLOC_FAILED:
      return absl::ResourceExhaustedError(
          absl::StrCat("cuBLAS is out of memory on cuda:", device, " (", result, ")"));
    case CUBLAS_STATUS_NOT_INITIALIZED:
    case CUBLAS_STATUS_ARCH_MISMATCH:
      return absl::UnavailableError(
          absl::StrCat("cuBLAS cannot use cuda:", device, " (", result, ")"));
    default:
      return absl::InternalError(result);
  }
}

}  // namespace braid::cuda
