// cuBLAS's matrix products, on row-major operands.

#ifndef BRAID_KERNELS_CUDA_LIBRARIES_GEMM_H_
#define BRAID_KERNELS_CUDA_LIBRARIES_GEMM_H_

#include <cstddef>
#include <cstdint>

#include "engine/device/cuda/cublas.h"
#include "kernels/portable/matmul.h"

namespace braid::cuda {

// Where a product's matrices start, in device memory.
struct GemmOperands {
  std::byte* a = nullptr;
  std::byte* b = nullptr;
  std::byte* c = nullptr;
};

struct GemmOptions {
  bool tf32 = false;        // Matters to float32 only.
  bool accumulate = false;  // Adds to c, before rounding.
  bool widens = false;      // The factors have 16 bits, and c is float32.
};

// For a floating-point type.
cudaDataType BlasType(DType dtype);

// c = a b, for one set of sizes and layouts. Sums are in float32, or float64 for that type. Each
// method returns once its work is queued on the handle's stream.
class Gemm {
 public:
  // For a floating-point type, no empty extent, matrices that have a BlasLayout, and an
  // untransposed c.
  Gemm(DType dtype, const portable::MatMulLowering& product, const GemmOptions& options);

  absl::Status Single(const Cublas& blas, const GemmOperands& operands) const;

  // The strides are in elements, and not negative. cuBLAS may refuse one of 0.
  absl::Status Strided(const Cublas& blas, const GemmOperands& first,
                       const portable::Loop<3>::Axis& batch) const;

  // `arrays` is in device memory: `count` pointers for a, then for b, then for c. Each matrix must
  // start on a multiple of kPointerAlignment.
  absl::Status Pointers(const Cublas& blas, std::byte* const* arrays, int64_t count) const;

  // cuBLAS cannot see pointers that lie in device memory, so it may assume this much.
  static constexpr int64_t kPointerAlignment = 16;

 private:
  struct Side {
    cublasOperation_t operation;
    int64_t leading;
  };

  static Side SideOf(const portable::Matrix& matrix);

  int64_t m_;
  int64_t n_;
  int64_t k_;
  Side a_;
  Side b_;
  Side c_;
  cudaDataType type_;
  cudaDataType result_type_;
  cublasComputeType_t compute_;
  const void* alpha_;
  const void* beta_;
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_LIBRARIES_GEMM_H_
