// FusedMatMul: one call to cuBLASLt where that computes all of it, and else MatMul and an epilogue.
//
// No activation goes to cuBLASLt. Its GELU is the tanh form where Braid's is the exact one, and its
// ReLU is a maximum that need not keep a NaN. Once Braid's own epilogue has to run, it adds the
// bias and the residual in the same pass.

#include <memory>
#include <optional>
#include <utility>

#include "kernels/cuda/libraries/operators.h"
#include "kernels/portable/matmul.h"

namespace braid::cuda {
namespace {

using engine::LaunchArgs;
using engine::PrepareContext;

class TwoStepKernel final : public engine::Kernel {
 public:
  TwoStepKernel(std::unique_ptr<engine::Kernel> product, Epilogue epilogue)
      : product_(std::move(product)), epilogue_(std::move(epilogue)) {}

  absl::Status Launch(engine::Context& context, const LaunchArgs& args) const override {
    BRAID_RETURN_IF_ERROR(product_->Launch(context, args));
    return epilogue_.Launch(context, args.output(0), args.input(kBiasInput),
                            args.input(kResidualInput));
  }

 private:
  std::unique_ptr<engine::Kernel> product_;
  Epilogue epilogue_;
};

class LtKernel final : public engine::Kernel {
 public:
  LtKernel(const LtProduct& product, const cublasLtMatmulAlgo_t& algorithm,
           std::unique_ptr<engine::Kernel> unaligned)
      : product_(product), algorithm_(algorithm), unaligned_(std::move(unaligned)) {}

  absl::Status Launch(engine::Context& context, const LaunchArgs& args) const override {
    const LtOperands at = {.a = args.input(1),
                           .b = args.input(0),
                           .c = args.input(kResidualInput),
                           .bias = args.input(kBiasInput),
                           .d = args.output(0)};
    // A view may start anywhere, and only now is it known where.
    if (!AreAligned({at.a, at.b, at.c, at.bias, at.d}, LtProduct::kAlignment)) {
      return unaligned_->Launch(context, args);
    }
    const CudaContext& own = CudaContext::Of(context);
    BRAID_ASSIGN_OR_RETURN(const CublasLt* library, OnComputeStream(own.cublas_lt()));
    return library->Multiply(product_, algorithm_, at, own.cublas()->workspace(), own.stream());
  }

 private:
  LtProduct product_;
  cublasLtMatmulAlgo_t algorithm_;
  std::unique_ptr<engine::Kernel> unaligned_;
};

// The node as cuBLASLt takes it, if it does. As in gemm.cc, c' = b' a', which also turns the bias
// of each column into the only kind that there is, one for each row.
std::optional<LtProduct> AsLtProduct(const CudaDevice& device, const PrepareContext& context) {
  const engine::Node& node = context.node();
  if (node.String("activation") != "none" || context.output(0).dtype != kFloat32) {
    return std::nullopt;
  }
  for (int addend : {kBiasInput, kResidualInput}) {
    if (node.HasInput(addend) && !context.input(addend).IsRowMajor()) return std::nullopt;
  }
  const portable::MatMulLowering product =
      portable::LowerMatMul(context.input(0), context.input(1), context.output(0));
  const std::optional<portable::BlasLayout> a = product.a.Blas();
  const std::optional<portable::BlasLayout> b = product.b.Blas();
  // cuBLAS has kernels of its own for a factor that is one row or column of weights.
  if (product.batch.size != 1 || product.k() < 2 || product.n() < 2 || !a || !b) {
    return std::nullopt;
  }
  const auto factor = [](const portable::BlasLayout& layout) {
    return LtProduct::Factor{layout.transposed ? CUBLAS_OP_T : CUBLAS_OP_N, layout.leading};
  };
  return LtProduct{.m = product.n(),
                   .n = product.m(),
                   .k = product.k(),
                   .a = factor(*b),
                   .b = factor(*a),
                   .has_bias = node.HasInput(kBiasInput),
                   .tf32 = device.options().allow_tf32};
}

}  // namespace

engine::KernelOr PrepareFusedMatMul(CudaDevice& device, PrepareContext& context) {
  BRAID_ASSIGN_OR_RETURN(auto kernel, PrepareMatMul(device, context));
  std::optional<engine::TensorDesc> bias;
  if (context.node().HasInput(kBiasInput)) {
    bias = context.input(kBiasInput).BroadcastTo(context.output(0).shape);
  }
  BRAID_ASSIGN_OR_RETURN(Epilogue epilogue, PrepareEpilogue(device, context, bias));
  kernel = std::make_unique<TwoStepKernel>(std::move(kernel), std::move(epilogue));

  const std::optional<LtProduct> product = AsLtProduct(device, context);
  if (!product) return kernel;
  BRAID_ASSIGN_OR_RETURN(const CublasLt* planner, device.RequireCublasLt());
  BRAID_ASSIGN_OR_RETURN(const auto algorithm,
                         planner->Choose(*product, Cublas::WorkspaceBytes(device.properties())));
  if (!algorithm) return kernel;
  return std::make_unique<LtKernel>(*product, *algorithm, std::move(kernel));
}

}  // namespace braid::cuda
