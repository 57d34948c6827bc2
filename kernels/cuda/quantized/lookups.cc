// ByteLookup and DequantizeWeights.

#include <cstdint>

#include "engine/ops/fused_operands.h"
#include "kernels/cuda/bodies/quantize.h"
#include "kernels/cuda/function.h"
#include "kernels/cuda/quantized/operators.h"
#include "kernels/portable/layout.h"

namespace braid::cuda {
namespace {

using engine::WeightsOperand;

class ByteLookupKernel final : public engine::Kernel {
 public:
  absl::Status Prepare(const CudaDevice& device, engine::PrepareContext& context) {
    BRAID_RETURN_IF_ERROR(context.RequireRowMajor(1));
    const engine::TensorDesc& x = context.input(0);
    context.SetOutputOrder(0, portable::ElementwiseOrder(x.shape, {&x, 1}));
    context.AllowInPlace(0);
    args_.walk = Walk<2>::Of(portable::MakeLoop<2>({context.output(0), x}));
    return function_.Load(device, LookUpBytes{});
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& launch) const override {
    ByteLookupArgs args = args_;
    args.y = launch.output<uint8_t>(0);
    args.x = launch.input<uint8_t>(0);
    args.table = launch.input<uint8_t>(1);
    return function_.Launch(context, WarpsFor(args.walk.size), args);
  }

  int64_t held_bytes() const override { return sizeof(*this); }

 private:
  Function<ByteLookupArgs> function_;
  ByteLookupArgs args_;
};

class WeightsKernel final : public engine::Kernel {
 public:
  absl::Status Prepare(const CudaDevice& device, engine::PrepareContext& context) {
    for (int input = 0; input < WeightsOperand::kAfter; ++input) {
      if (context.node().HasInput(input)) BRAID_RETURN_IF_ERROR(context.RequireRowMajor(input));
    }
    const engine::TensorDesc& y = context.output(0);
    args_ = {.size = y.size(),
             .per_byte = Divisor::Of(context.input(WeightsOperand::kLevels).shape[1]),
             .inner = Divisor::Of(y.shape[2]),
             .middle = Divisor::Of(y.shape[1]),
             .block = Divisor::Of(context.node().Int("block_size"))};
    const engine::TensorDesc& scales = context.input(WeightsOperand::kScales);
    for (int axis = 0; axis < 3; ++axis) {
      args_.strides[axis] = scales.shape[axis] > 1 ? scales.strides[axis] : 0;
    }
    return function_.Load(device, DequantizeWeights{});
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& launch) const override {
    WeightsArgs args = args_;
    args.y = launch.output<float>(0);
    args.codes = launch.input<uint8_t>(WeightsOperand::kCodes);
    args.levels = launch.input<float>(WeightsOperand::kLevels);
    args.scales = launch.input<float>(WeightsOperand::kScales);
    args.zeros = launch.input<uint8_t>(WeightsOperand::kZeros);
    return function_.Launch(context, WarpsFor(args.size), args);
  }

  int64_t held_bytes() const override { return sizeof(*this); }

 private:
  Function<WeightsArgs> function_;
  WeightsArgs args_;
};

}  // namespace

engine::KernelOr PrepareByteLookup(CudaDevice& device, engine::PrepareContext& context) {
  return MakeKernel<ByteLookupKernel>(device, context);
}

engine::KernelOr PrepareDequantizeWeights(CudaDevice& device, engine::PrepareContext& context) {
  return MakeKernel<WeightsKernel>(device, context);
}

}  // namespace braid::cuda
