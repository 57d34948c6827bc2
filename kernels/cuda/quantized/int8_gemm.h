#ifndef BRAID_KERNELS_CUDA_QUANTIZED_INT8_GEMM_H_
#define BRAID_KERNELS_CUDA_QUANTIZED_INT8_GEMM_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "engine/device/cuda/cuda_device.h"
#include "kernels/cuda/libraries/gemm.h"

namespace braid::cuda {

// c[rows, columns] = a[rows, depth] b[columns, depth]', from int8 to int32. All three are dense and
// row-major, which is the one layout that cuBLASLt's int8 kernels take on every GPU.
class Int8Gemm {
 public:
  // Of the depth, the columns and each operand's address. The manual demands 4, and advises 16.
  static constexpr int64_t kMultiple = 16;
  // No sum of so many terms overflows. The manual does not say what one that did would give.
  static constexpr int64_t kMostDepth = (int64_t{1} << 17) - kMultiple;

  absl::Status Prepare(CudaDevice& device, engine::PrepareContext& context, int64_t rows,
                       int64_t columns, int64_t depth);
  // Only enqueues.
  absl::Status Launch(engine::Context& context, const GemmOperands& operands) const;

 private:
  LtProduct product_;
  std::optional<cublasLtMatmulAlgo_t> algorithm_;
  std::unique_ptr<engine::Kernel> direct_;  // If the heuristics offer none.
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_QUANTIZED_INT8_GEMM_H_
