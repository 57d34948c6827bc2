// cuBLAS, reached through a table of functions so that a binary starts without the library.

#ifndef BRAID_ENGINE_DEVICE_CUDA_CUBLAS_H_
#define BRAID_ENGINE_DEVICE_CUDA_CUBLAS_H_

#include <cublas_v2.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "engine/device/cuda/handle_pool.h"
#include "engine/device/device.h"

namespace braid::cuda {

struct CublasApi {
  decltype(&cublasCreate_v2) create = nullptr;
  decltype(&cublasDestroy_v2) destroy = nullptr;
  decltype(&cublasSetStream_v2) set_stream = nullptr;
  decltype(&cublasSetWorkspace_v2) set_workspace = nullptr;
  decltype(&cublasSetMathMode) set_math_mode = nullptr;
  decltype(&cublasGetStatusName) status_name = nullptr;
  decltype(&cublasGemmEx_64) gemm = nullptr;
  decltype(&cublasGemmStridedBatchedEx_64) gemm_strided = nullptr;
  decltype(&cublasGemmBatchedEx_64) gemm_pointers = nullptr;
};

// Fills the table. A device calls it when a kernel first needs cuBLAS, and again after a failure.
using CublasLoader = std::function<absl::StatusOr<CublasApi>()>;

// The file name of the major version that this build was compiled against.
std::string CublasLibraryName();

// The table of a shared library, which stays loaded until the process ends.
absl::StatusOr<CublasApi> LoadCublas(const std::string& library);

// A failure of the cuBLAS or cuBLASLt function `call`.
absl::Status CublasFailure(cublasStatus_t status, std::string_view status_name,
                           std::string_view call, int device);

// A pooled handle and a workspace, bound to one stream. Sharing either between streams would
// make results depend on how they interleave.
class Cublas {
 public:
  static int64_t WorkspaceBytes(const cudaDeviceProp& properties);

  // Any thread may create and destroy one. Both may wait for the device.
  static absl::StatusOr<std::unique_ptr<Cublas>> Create(const CublasApi& api, int device,
                                                        const cudaDeviceProp& properties,
                                                        cudaStream_t stream);

  Cublas(const CublasApi& api, int device) : api_(api), device_(device) {}
  Cublas(const Cublas&) = delete;
  Cublas& operator=(const Cublas&) = delete;
  ~Cublas();

  const CublasApi& api() const { return api_; }
  cublasHandle_t handle() const { return static_cast<cublasHandle_t>(handle_.get()); }
  // Other work on the same stream may use it too.
  std::span<std::byte> workspace() const { return {workspace_.get(), workspace_bytes_}; }

  // The result of the cuBLAS function `call`.
  absl::Status Check(cublasStatus_t status, std::string_view call) const;

 private:
  CublasApi api_;
  int device_;
  engine::Memory workspace_;
  size_t workspace_bytes_ = 0;
  PooledHandle handle_;
};

}  // namespace braid::cuda

#endif  // BRAID_ENGINE_DEVICE_CUDA_CUBLAS_H_
