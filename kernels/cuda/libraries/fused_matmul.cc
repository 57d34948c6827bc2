// FusedMatMul: one call to cuBLASLt for as much as that computes, and else MatMul and an epilogue.

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "kernels/cuda/libraries/gemm.h"
#include "kernels/cuda/libraries/inner_copy.h"
#include "kernels/cuda/libraries/lt_activation.h"
#include "kernels/cuda/libraries/operators.h"
#include "kernels/portable/matmul.h"

namespace braid::cuda {
namespace {

using engine::LaunchArgs;
using engine::PrepareContext;
using engine::TensorDesc;
using portable::MatMulLowering;

class TwoStepKernel final : public engine::Kernel {
 public:
  TwoStepKernel(std::unique_ptr<engine::Kernel> product, Epilogue epilogue)
      : product_(std::move(product)), epilogue_(std::move(epilogue)) {}

  absl::Status Launch(engine::Context& context, const LaunchArgs& args) const override {
    BRAID_RETURN_IF_ERROR(product_->Launch(context, args));
    return epilogue_.Launch(context, args.output(0), args.input(kBiasInput),
                            args.input(kResidualInput));
  }

  int64_t held_bytes() const override { return sizeof(*this) + product_->held_bytes(); }

 private:
  std::unique_ptr<engine::Kernel> product_;
  Epilogue epilogue_;
};

// A 16-bit result starts as its first addend. Added later, that would round it a second time.
class SeededKernel final : public engine::Kernel {
 public:
  SeededKernel(int addend, InnerCopy seed, const Gemm& gemm, Epilogue epilogue)
      : addend_(addend), seed_(std::move(seed)), gemm_(gemm), epilogue_(std::move(epilogue)) {}

  absl::Status Launch(engine::Context& context, const LaunchArgs& args) const override {
    BRAID_ASSIGN_OR_RETURN(const Cublas* blas, OnComputeStream(CudaContext::Of(context).cublas()));
    std::byte* result = args.output(0);
    BRAID_RETURN_IF_ERROR(seed_.Launch(context, args.inputs[addend_].data, result));
    BRAID_RETURN_IF_ERROR(gemm_.Single(*blas, {args.inputs[0].data, args.inputs[1].data, result}));
    return epilogue_.Launch(context, result, nullptr, args.input(kResidualInput));
  }

  int64_t held_bytes() const override { return sizeof(*this); }

 private:
  int addend_;
  InnerCopy seed_;
  Gemm gemm_;
  Epilogue epilogue_;
};

class LtKernel final : public engine::Kernel {
 public:
  LtKernel(const LtProduct& product, const cublasLtMatmulAlgo_t& algorithm, Epilogue rest,
           std::unique_ptr<engine::Kernel> unaligned)
      : product_(product),
        algorithm_(algorithm),
        rest_(std::move(rest)),
        unaligned_(std::move(unaligned)) {}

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
    BRAID_RETURN_IF_ERROR(
        library->Multiply(product_, algorithm_, at, own.cublas()->workspace(), own.stream()));
    return rest_.Launch(context, at.d, nullptr, nullptr);
  }

  int64_t held_bytes() const override { return sizeof(*this); }

 private:
  LtProduct product_;
  cublasLtMatmulAlgo_t algorithm_;
  Epilogue rest_;  // The activation, if cuBLASLt does not apply it.
  std::unique_ptr<engine::Kernel> unaligned_;
};

bool IsOneBlasCall(const MatMulLowering& product) {
  return product.batch.size == 1 && product.k() > 0 && product.a.Blas() && product.b.Blas();
}

bool HasAddend(const engine::Node& node) {
  return node.HasInput(kBiasInput) || node.HasInput(kResidualInput);
}

// For any operands. `plain` computes their product.
engine::KernelOr WithoutLt(CudaDevice& device, const PrepareContext& context,
                           const MatMulLowering& product, std::unique_ptr<engine::Kernel> plain) {
  const engine::Node& node = context.node();
  const TensorDesc& result = context.output(0);
  std::optional<TensorDesc> bias;
  if (node.HasInput(kBiasInput)) bias = context.input(kBiasInput).BroadcastTo(result.shape);
  if (DTypeSize(result.dtype) != 2 || !HasAddend(node) || !IsOneBlasCall(product)) {
    BRAID_ASSIGN_OR_RETURN(Epilogue epilogue, PrepareEpilogue(device, context, bias));
    return std::make_unique<TwoStepKernel>(std::move(plain), std::move(epilogue));
  }
  BRAID_ASSIGN_OR_RETURN(
      InnerCopy seed,
      InnerCopy::Prepare(device, bias ? *bias : context.input(kResidualInput), result));
  BRAID_ASSIGN_OR_RETURN(Epilogue epilogue, bias ? PrepareEpilogue(device, context, {})
                                                 : Epilogue::Prepare(device, result, {}, {},
                                                                     node.String("activation")));
  return std::make_unique<SeededKernel>(bias ? kBiasInput : kResidualInput, std::move(seed),
                                        Gemm(result.dtype, product, {.accumulate = true}),
                                        std::move(epilogue));
}

// The node's sums as cuBLASLt takes them, if it does. As in gemm.cc, c' = b' a', which also turns
// the bias of each column into the only kind that there is, one for each row.
std::optional<LtProduct> AsLtProduct(const CudaDevice& device, const PrepareContext& context,
                                     const MatMulLowering& product) {
  const engine::Node& node = context.node();
  for (int addend : {kBiasInput, kResidualInput}) {
    if (node.HasInput(addend) && !context.input(addend).IsRowMajor()) return std::nullopt;
  }
  // cuBLAS has kernels of its own for a factor that is one row or column of weights.
  if (!IsOneBlasCall(product) || product.k() < 2 || product.n() < 2) return std::nullopt;
  const auto factor = [](const portable::Matrix& matrix) {
    const portable::BlasLayout layout = matrix.Blas().value();
    return LtProduct::Factor{layout.transposed ? CUBLAS_OP_T : CUBLAS_OP_N, layout.leading};
  };
  const DType dtype = context.output(0).dtype;
  return LtProduct{.m = product.n(),
                   .n = product.m(),
                   .k = product.k(),
                   .a = factor(product.b),
                   .b = factor(product.a),
                   .has_bias = node.HasInput(kBiasInput),
                   .tf32 = dtype == kFloat32 && device.options().allow_tf32,
                   .type = BlasType(dtype)};
}

}  // namespace

engine::KernelOr PrepareFusedMatMul(CudaDevice& device, PrepareContext& context) {
  // Only a single GEMM adds before it rounds, and a dense a makes one of any batch.
  if (context.output(0).dtype == kFloat16 && HasAddend(context.node()) &&
      context.input(1).rank() == 2 &&
      !IsOneBlasCall(
          portable::LowerMatMul(context.input(0), context.input(1), context.output(0)))) {
    for (int input : {0, 1}) BRAID_RETURN_IF_ERROR(context.RequireRowMajor(input));
  }
  BRAID_ASSIGN_OR_RETURN(auto plain, PrepareMatMul(device, context));
  const TensorDesc& result = context.output(0);
  const MatMulLowering product = portable::LowerMatMul(context.input(0), context.input(1), result);
  BRAID_ASSIGN_OR_RETURN(auto kernel, WithoutLt(device, context, product, std::move(plain)));
  const std::optional<LtProduct> sums = AsLtProduct(device, context, product);
  if (!sums) return kernel;
  BRAID_ASSIGN_OR_RETURN(const CublasLt* planner, device.RequireCublasLt());
  const int64_t workspace_bytes = Cublas::WorkspaceBytes(device.properties());
  const int64_t passed_over = context.Choose(kLtAlgorithmKnob);

  const std::string activation = context.node().String("activation");
  if (activation == "Relu" || activation == "GeluTanh") {
    LtProduct whole = *sums;
    whole.activation = activation == "Relu" ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_GELU;
    BRAID_ASSIGN_OR_RETURN(const auto algorithm,
                           planner->Choose(whole, workspace_bytes, passed_over));
    if (algorithm) {
      BRAID_ASSIGN_OR_RETURN(const bool exact, ActivatesExactly(device, whole, *algorithm));
      if (exact)
        return std::make_unique<LtKernel>(whole, *algorithm, Epilogue(), std::move(kernel));
    }
  }

  if (!HasAddend(context.node())) return kernel;
  BRAID_ASSIGN_OR_RETURN(const auto algorithm,
                         planner->Choose(*sums, workspace_bytes, passed_over));
  if (!algorithm) return kernel;
  BRAID_ASSIGN_OR_RETURN(Epilogue rest, Epilogue::Prepare(device, result, {}, {}, activation));
  return std::make_unique<LtKernel>(*sums, *algorithm, std::move(rest), std::move(kernel));
}

}  // namespace braid::cuda
