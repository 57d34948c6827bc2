#include "kernels/cuda/libraries/lt_activation.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <type_traits>
#include <vector>

#include "engine/device/cuda/error.h"
#include "kernels/cuda/rehearsal.h"
#include "kernels/portable/functors.h"

namespace braid::cuda {
namespace {

constexpr int64_t kExtent = 64;
constexpr int64_t kCount = kExtent * kExtent;

// From -8 to 8, with NaNs that fall on every row and column.
double Sample(int64_t index) {
  if (index % (kExtent - 3) == 0) return std::numeric_limits<double>::quiet_NaN();
  return 16.0 * static_cast<double>(index) / kCount - 8;
}

// `rounding` is the most that storing a result changes it, as a share of it.
bool IsActivated(cublasLtEpilogue_t activation, double x, double y, double rounding) {
  if (std::isnan(x)) return std::isnan(y);
  if (activation == CUBLASLT_EPILOGUE_RELU) return y == portable::Relu{}(x);
  // A few roundings of 1 + tanh, in float32 or better.
  const double computing = 8 * std::min(rounding, 0x1p-24);
  const double wanted = portable::GeluTanh{}(x);
  return std::abs(y - wanted) <= rounding * std::abs(wanted) + computing * std::abs(x);
}

// d = activation(c), since the factors and the bias are the sandbox's zeros.
template <class T>
absl::StatusOr<bool> Try(const CublasLt& library, LtProduct product,
                         const cublasLtMatmulAlgo_t& algorithm, const Sandbox& sandbox,
                         double rounding) {
  constexpr size_t kBytes = kCount * sizeof(T);
  product.m = product.n = product.k = product.a.leading = product.b.leading = kExtent;
  std::byte* zeros = sandbox.memory.data();
  std::byte* c = zeros + kBytes;
  std::byte* d = c + kBytes;
  std::vector<T> x(kCount);
  std::vector<T> y(kCount);
  for (int64_t i = 0; i < kCount; ++i) x[i] = static_cast<T>(Sample(i));
  const auto copy = [&](void* to, const void* from) -> absl::Status {
    BRAID_RETURN_IF_ERROR(Check(
        cudaMemcpyAsync(to, from, kBytes, cudaMemcpyDefault, sandbox.stream), "cudaMemcpyAsync"));
    return Check(cudaStreamSynchronize(sandbox.stream), "cudaStreamSynchronize");
  };
  BRAID_RETURN_IF_ERROR(copy(c, x.data()));
  const absl::Status launched =
      library.Multiply(product, algorithm, {.a = zeros, .b = zeros, .c = c, .bias = zeros, .d = d},
                       sandbox.memory.subspan(3 * kBytes), sandbox.stream);
  // An algorithm may refuse so small a matmul. A lack of memory must not settle the choice.
  if (absl::IsInternal(launched)) return false;
  BRAID_RETURN_IF_ERROR(launched);
  BRAID_RETURN_IF_ERROR(copy(y.data(), d));
  using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;
  for (int64_t i = 0; i < kCount; ++i) {
    if (!IsActivated(product.activation, static_cast<Wide>(x[i]), static_cast<Wide>(y[i]),
                     rounding)) {
      return false;
    }
  }
  return true;
}

}  // namespace

absl::StatusOr<bool> ActivatesExactly(CudaDevice& device, const LtProduct& product,
                                      const cublasLtMatmulAlgo_t& algorithm) {
  BRAID_ASSIGN_OR_RETURN(const CublasLt* library, device.RequireCublasLt());
  std::string key =
      absl::StrCat("cuBLASLt ", product.type, " ", product.activation, " ", product.a.operation,
                   product.b.operation, product.has_bias, product.tf32);
  for (uint64_t word : algorithm.data) absl::StrAppend(&key, " ", word);
  return RehearseOnce(device, key, [&](const Sandbox& sandbox) {
    switch (product.type) {
      case CUDA_R_16F:
        return Try<__half>(*library, product, algorithm, sandbox, 0x1p-11);
      case CUDA_R_16BF:
        return Try<__nv_bfloat16>(*library, product, algorithm, sandbox, 0x1p-8);
      case CUDA_R_64F:
        return Try<double>(*library, product, algorithm, sandbox, 0x1p-53);
      default:
        return Try<float>(*library, product, algorithm, sandbox, 0x1p-24);
    }
  });
}

}  // namespace braid::cuda
