#include "kernels/cuda/quantized/int8_gemm.h"

#include <utility>

#include "kernels/cuda/libraries/operators.h"

namespace braid::cuda {

absl::Status Int8Gemm::Prepare(CudaDevice& device, engine::PrepareContext& context, int64_t rows,
                               int64_t columns, int64_t depth) {
  // Column-major, c' = b a', and that is the "TN" form.
  product_ = {.m = columns,
              .n = rows,
              .k = depth,
              .a = {CUBLAS_OP_T, depth},
              .b = {CUBLAS_OP_N, depth},
              .type = CUDA_R_8I};
  BRAID_ASSIGN_OR_RETURN(const CublasLt* planner, device.RequireCublasLt());
  BRAID_ASSIGN_OR_RETURN(algorithm_,
                         planner->Choose(product_, Cublas::WorkspaceBytes(device.properties()),
                                         context.Choose(kLtAlgorithmKnob)));
  if (algorithm_) return absl::OkStatus();
  const portable::MatMulLowering lowering{
      {rows, depth, depth, 1}, {depth, columns, 1, depth}, {rows, columns, columns, 1}};
  BRAID_ASSIGN_OR_RETURN(Product direct, PrepareProduct(device, kInt8, kInt32, lowering));
  direct_ = std::move(direct.kernel);
  return absl::OkStatus();
}

absl::Status Int8Gemm::Launch(engine::Context& context, const GemmOperands& operands) const {
  if (direct_ != nullptr) {
    const engine::Region factors[] = {{operands.a}, {operands.b}};
    const engine::Region result[] = {{operands.c}};
    return direct_->Launch(context, {.inputs = factors, .outputs = result});
  }
  const CudaContext& own = CudaContext::Of(context);
  BRAID_ASSIGN_OR_RETURN(const CublasLt* library, OnComputeStream(own.cublas_lt()));
  return library->Multiply(product_, *algorithm_,
                           {.a = operands.b, .b = operands.a, .d = operands.c},
                           own.cublas()->workspace(), own.stream());
}

}  // namespace braid::cuda
