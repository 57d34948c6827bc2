// QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear, for a whole 8-bit tensor.

#include <cstddef>
#include <cstdint>
#include <optional>

#include "engine/ops/per_tensor.h"
#include "kernels/cuda/bodies/quantize.h"
#include "kernels/cuda/function.h"
#include "kernels/cuda/quantized/operators.h"
#include "kernels/cuda/teams.h"
#include "kernels/portable/layout.h"

namespace braid::cuda {
namespace {

class ConversionKernel final : public engine::Kernel {
 public:
  absl::Status Prepare(const CudaDevice& device, engine::PrepareContext& context) {
    const engine::TensorDesc& x = context.input(0);
    context.SetOutputOrder(0, portable::ElementwiseOrder(x.shape, {&x, 1}));
    const engine::TensorDesc& y = context.output(0);
    args_.y.element = ElementOf(y.dtype);
    args_.x.element = ElementOf(x.dtype);
    args_.quantization.zero.element = x.dtype == kFloat32 ? args_.y.element : args_.x.element;
    args_.walk = Walk<2>::Of(portable::MakeLoop<2>({y, x}));
    return function_.Load(device, ConvertPerTensor{});
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& launch) const override {
    return Convert(context, launch, launch.input<float>(1), launch.input<uint8_t>(2));
  }

  absl::Status Convert(engine::Context& context, const engine::LaunchArgs& launch,
                       const float* scale, const uint8_t* zero) const {
    ConversionArgs args = args_;
    args.y.data = launch.outputs[0].data;
    args.x.data = launch.inputs[0].data;
    args.quantization.scale = scale;
    args.quantization.zero.data = const_cast<uint8_t*>(zero);
    return function_.Launch(context, WarpsFor(args.walk.size), args);
  }

  int64_t held_bytes() const override { return sizeof(*this); }

 private:
  Function<ConversionArgs> function_;
  ConversionArgs args_;
};

// A long input takes three launches: the ranges of its parts, the range of those, and the values.
class DynamicQuantizeKernel final : public engine::Kernel {
 public:
  absl::Status Prepare(const CudaDevice& device, engine::PrepareContext& context) {
    const engine::TensorDesc& x = context.input(0);
    if (x.size() == 0) context.IgnoreInput(0);
    portable::Loop<1> values = portable::MakeLoop<1>({x});
    if (const int64_t length = ChoosePartLength({1, values.size}); length < values.size) {
      parts_ = Pass(values, portable::CeilDiv(values.size, length), length);
      values = {};
      values.AddOuter({2 * parts_->parts, {1}});
    }
    whole_ = Pass(values, 1, values.size);
    context.SetScratchBytes(sizeof(Spare) + (parts_ ? parts_->parts * sizeof(ValueRange) : 0));
    if (context.node().HasOutput(0) && context.output(0).size() > 0) {
      BRAID_RETURN_IF_ERROR(conversion_.emplace().Prepare(device, context));
    }
    return measure_.Load(device, MeasureRange{});
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& launch) const override {
    ValueRangeArgs whole = whole_;
    whole.x = launch.input<float>(0);
    if (parts_) {
      ValueRangeArgs parts = *parts_;
      parts.x = whole.x;
      parts.ranges = reinterpret_cast<ValueRange*>(launch.scratch.data + sizeof(Spare));
      BRAID_RETURN_IF_ERROR(measure_.Launch(context, WarpsFor(parts.parts, parts.team), parts));
      whole.x = reinterpret_cast<const float*>(parts.ranges);
    }
    auto* spare = reinterpret_cast<Spare*>(launch.scratch.data);
    whole.scale = launch.output(1) != nullptr ? launch.output<float>(1) : &spare->scale;
    whole.zero = launch.output(2) != nullptr ? launch.output<uint8_t>(2) : &spare->zero;
    BRAID_RETURN_IF_ERROR(measure_.Launch(context, WarpsFor(1, whole.team), whole));
    if (!conversion_) return absl::OkStatus();
    return conversion_->Convert(context, launch, whole.scale, whole.zero);
  }

  int64_t held_bytes() const override { return sizeof(*this); }

 private:
  // The scratch begins with room for the outputs that the node omits.
  struct Spare {
    float scale;
    uint8_t zero;
  };

  static ValueRangeArgs Pass(const portable::Loop<1>& values, int64_t parts, int64_t length) {
    return {.team = ChooseTeam({parts, length}),
            .parts = parts,
            .part_length = length,
            .walk = Walk<1>::Of(values)};
  }

  Function<ValueRangeArgs> measure_;
  std::optional<ValueRangeArgs> parts_;
  ValueRangeArgs whole_;
  std::optional<ConversionKernel> conversion_;
};

}  // namespace

bool SupportsConversion(const CudaDevice& /*device*/, const engine::Graph& graph,
                        const engine::Node& node) {
  return engine::PerTensor::Of(graph, node).has_value();
}

engine::KernelOr PrepareConversion(CudaDevice& device, engine::PrepareContext& context) {
  return MakeKernel<ConversionKernel>(device, context);
}

engine::KernelOr PrepareDynamicQuantize(CudaDevice& device, engine::PrepareContext& context) {
  return MakeKernel<DynamicQuantizeKernel>(device, context);
}

}  // namespace braid::cuda
