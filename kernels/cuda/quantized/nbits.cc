// FusedMatMulNBits. A few rows are multiplied by the narrow weights themselves. For more, bands of
// columns are dequantized into scratch and go to cuBLAS. Neither route rounds a.

#include "kernels/cuda/bodies/nbits.h"

#include <cstdint>
#include <optional>

#include "engine/ops/fused_operands.h"
#include "kernels/cuda/function.h"
#include "kernels/cuda/libraries/gemm.h"
#include "kernels/cuda/libraries/operators.h"
#include "kernels/cuda/quantized/bands.h"
#include "kernels/cuda/quantized/operators.h"
#include "kernels/cuda/teams.h"

namespace braid::cuda {
namespace {

using engine::NBitsOperand;

static_assert(NBitsOperand::kResidual == kResidualInput);

// A guess. Dequantizing 4 bits to float32 and reading them back moves 17 times their bytes.
constexpr int64_t kMostDirectRows = 8;

class NBitsKernel final : public engine::Kernel {
 public:
  absl::Status Prepare(CudaDevice& device, engine::PrepareContext& context) {
    const engine::Node& node = context.node();
    const engine::TensorDesc& y = context.output(0);
    const int64_t depth = node.Int("K");
    for (const int input :
         {NBitsOperand::kA, NBitsOperand::kB, NBitsOperand::kScales, NBitsOperand::kZeros}) {
      if (!node.HasInput(input)) continue;
      BRAID_RETURN_IF_ERROR(context.RequireRowMajor(input));
      if (depth == 0) context.IgnoreInput(input);
    }
    std::optional<engine::TensorDesc> bias;
    if (node.HasInput(NBitsOperand::kBias)) {
      bias = context.input(NBitsOperand::kBias).BroadcastTo(y.shape);
    }
    BRAID_ASSIGN_OR_RETURN(epilogue_, PrepareEpilogue(device, context, bias));

    const int64_t columns = y.shape.back();
    const int64_t rows = y.size() / columns;
    const int64_t runs = portable::CeilDiv(depth, NBitsArgs::kRunLength);
    args_ = {.y = {.element = ElementOf(y.dtype)},
             .a = {.element = ElementOf(y.dtype)},
             .scales = {.element = ElementOf(y.dtype)},
             .bits = static_cast<int>(node.Int("bits")),
             .depth = depth,
             .blocks = context.input(NBitsOperand::kB).shape[1],
             .block_runs = Divisor::Of(node.Int("block_size") / NBitsArgs::kRunLength),
             .runs = Divisor::Of(runs),
             .rows = Divisor::Of(rows),
             .team = ChooseTeam({y.size(), runs}),
             .columns = columns};
    if (rows <= kMostDirectRows || depth == 0) return function_.Load(device, MultiplyNBits{});

    BRAID_RETURN_IF_ERROR(device.RequireCublas());
    element_bytes_ = DTypeSize(y.dtype);
    bands_ = Bands::Of(context, columns, depth * element_bytes_);
    args_.columns = bands_.size;
    context.SetScratchBytes(bands_.size * depth * element_bytes_);
    const portable::MatMulLowering band{
        {rows, depth, depth, 1}, {depth, bands_.size, 1, depth}, {rows, bands_.size, columns, 1}};
    gemm_.emplace(y.dtype, band, GemmOptions{.tf32 = device.options().allow_tf32});
    return function_.Load(device, DequantizeNBits{});
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& launch) const override {
    NBitsArgs args = args_;
    args.y.data = gemm_ ? launch.scratch.data : launch.output(0);
    args.a.data = launch.inputs[NBitsOperand::kA].data;
    args.b = launch.input<uint8_t>(NBitsOperand::kB);
    args.scales.data = launch.inputs[NBitsOperand::kScales].data;
    args.zeros = launch.input<uint8_t>(NBitsOperand::kZeros);
    BRAID_RETURN_IF_ERROR(
        gemm_
            ? MultiplyInBands(context, launch, args)
            : function_.Launch(context, WarpsFor(args.rows.value * args.columns, args.team), args));
    return epilogue_.Launch(context, launch.output(0), launch.input(NBitsOperand::kBias),
                            launch.input(NBitsOperand::kResidual));
  }

  int64_t held_bytes() const override { return sizeof(*this); }

 private:
  absl::Status MultiplyInBands(engine::Context& context, const engine::LaunchArgs& launch,
                               NBitsArgs& args) const {
    BRAID_ASSIGN_OR_RETURN(const Cublas* blas, OnComputeStream(CudaContext::Of(context).cublas()));
    return bands_.ForEach([&](int64_t first) -> absl::Status {
      args.first_column = first;
      BRAID_RETURN_IF_ERROR(
          function_.Launch(context, WarpsFor(args.columns * args.runs.value), args));
      return gemm_->Single(*blas, {launch.inputs[NBitsOperand::kA].data, launch.scratch.data,
                                   launch.output(0) + first * element_bytes_});
    });
  }

  Function<NBitsArgs> function_;
  NBitsArgs args_;
  std::optional<Gemm> gemm_;  // Of one band. A few rows have none.
  Bands bands_;
  int64_t element_bytes_ = 0;
  Epilogue epilogue_;
};

}  // namespace

// No operand has to be constant: the scales of a float16 node that is widened may come from a Cast.
bool SupportsNBits(const CudaDevice& device, const engine::Graph& graph, const engine::Node& node) {
  const DType type = graph.facts(node.inputs[NBitsOperand::kA]).dtype;
  return (type == kFloat32 || type == kFloat16 || type == kBFloat16) && device.HasCublasLt();
}

engine::KernelOr PrepareNBits(CudaDevice& device, engine::PrepareContext& context) {
  return MakeKernel<NBitsKernel>(device, context);
}

}  // namespace braid::cuda
