// cuBLASLt, for products that add a bias or another matrix, and activate, on their way out, and for
// those of int8.

#ifndef BRAID_ENGINE_DEVICE_CUDA_CUBLAS_LT_H_
#define BRAID_ENGINE_DEVICE_CUDA_CUBLAS_LT_H_

#include <cublasLt.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "engine/core/status.h"
#include "engine/device/cuda/handle_pool.h"

namespace braid::cuda {

// The `init` functions are what the header's inline ones call. They allocate nothing, so each
// launch can have descriptors of its own, which hold its bias pointer.
struct CublasLtApi {
  decltype(&cublasLtCreate) create = nullptr;
  decltype(&cublasLtDestroy) destroy = nullptr;
  decltype(&cublasLtGetStatusName) status_name = nullptr;
  decltype(&cublasLtMatrixLayoutInit_internal) init_layout = nullptr;
  decltype(&cublasLtMatmulDescInit_internal) init_operation = nullptr;
  decltype(&cublasLtMatmulDescSetAttribute) set_operation = nullptr;
  decltype(&cublasLtMatmulPreferenceInit_internal) init_preference = nullptr;
  decltype(&cublasLtMatmulPreferenceSetAttribute) set_preference = nullptr;
  decltype(&cublasLtMatmulAlgoGetHeuristic) heuristic = nullptr;
  decltype(&cublasLtMatmul) matmul = nullptr;
};

using CublasLtLoader = std::function<absl::StatusOr<CublasLtApi>()>;

// The file name of the major version that this build was compiled against.
std::string CublasLtLibraryName();

absl::StatusOr<CublasLtApi> LoadCublasLt(const std::string& library);

// d[m, n] = activation(a[m, k] b[k, n] + c + bias), computed in float32, or float64 for that type.
// Matrices are column-major, c and d are dense, and the bias has an element for each row.
// With a type of CUDA_R_8I, c and d are int32 and there is no bias or activation.
struct LtProduct {
  // Of every operand, in bytes.
  static constexpr uint32_t kAlignment = 16;

  struct Factor {
    cublasOperation_t operation = CUBLAS_OP_N;
    int64_t leading = 1;
  };

  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  Factor a;
  Factor b;
  bool has_bias = false;
  bool tf32 = false;                                          // Only for float32.
  cudaDataType type = CUDA_R_32F;                             // Of every operand.
  cublasLtEpilogue_t activation = CUBLASLT_EPILOGUE_DEFAULT;  // Or RELU, or GELU.
};

// In device memory. `c` may be null.
struct LtOperands {
  const std::byte* a = nullptr;
  const std::byte* b = nullptr;
  const std::byte* c = nullptr;
  const std::byte* bias = nullptr;
  std::byte* d = nullptr;
};

// A handle, which any number of threads may use at once. Its device must be current.
class CublasLt {
 public:
  struct Descriptors {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t a;
    cublasLtMatrixLayoutOpaque_t b;
    cublasLtMatrixLayoutOpaque_t d;
  };

  // Any thread may create and destroy one. Both may wait for the device.
  static absl::StatusOr<std::unique_ptr<CublasLt>> Create(const CublasLtApi& api, int device);

  // Without a handle, which is enough for the two functions that describe.
  CublasLt(const CublasLtApi& api, int device) : api_(api), device_(device) {}
  CublasLt(const CublasLt&) = delete;
  CublasLt& operator=(const CublasLt&) = delete;

  const CublasLtApi& api() const { return api_; }
  cublasLtHandle_t handle() const { return static_cast<cublasLtHandle_t>(handle_.get()); }

  absl::Status Describe(const LtProduct& product, const void* bias, Descriptors& out) const;
  absl::Status DescribeLimits(const LtProduct& product, uint64_t workspace_bytes,
                              cublasLtMatmulPreferenceOpaque_t& out) const;

  static constexpr int kMostAlgorithms = 8;

  // The heuristics' first choice after `passed_over` others, or their last, if they have one. It
  // serves every handle of this device.
  absl::StatusOr<std::optional<cublasLtMatmulAlgo_t>> Choose(const LtProduct& product,
                                                             int64_t workspace_bytes,
                                                             int64_t passed_over = 0) const;

  // Returns once the work is queued. No other stream may use the workspace.
  absl::Status Multiply(const LtProduct& product, const cublasLtMatmulAlgo_t& algorithm,
                        const LtOperands& operands, std::span<std::byte> workspace,
                        cudaStream_t stream) const;

 private:
  absl::Status Check(cublasStatus_t status, std::string_view call) const;

  CublasLtApi api_;
  int device_;
  PooledHandle handle_;
};

}  // namespace braid::cuda

#endif  // BRAID_ENGINE_DEVICE_CUDA_CUBLAS_LT_H_
