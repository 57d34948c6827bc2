#include <algorithm>
#include <array>
#include <span>

#include "kernels/cuda/bodies/rows.h"
#include "kernels/cuda/families.h"
#include "kernels/cuda/function.h"
#include "kernels/cuda/teams.h"
#include "kernels/portable/layout.h"

namespace braid::cuda {
namespace {

using engine::KernelOr;
using engine::PrepareContext;
using engine::Shape;
using engine::TensorDesc;

template <template <class> class Body>
auto ChooseRows(Element element) {
  Choice<typename Body<Floats>::Args> choice;
  ForEachFloatClass([&]<class Class>(Class /*elements*/) {
    if (Class::Holds(element)) choice.Set(Body<Class>{});
  });
  return choice;
}

// The output follows the layout of input 0, and may replace it.
void FollowInput(PrepareContext& context) {
  const TensorDesc& x = context.input(0);
  context.SetOutputOrder(0, portable::ElementwiseOrder(x.shape, std::span(&x, 1)));
  context.AllowInPlace(0);
}

class SoftmaxKernel final : public engine::Kernel {
 public:
  absl::Status Prepare(const CudaDevice& device, PrepareContext& context) {
    FollowInput(context);
    const TensorDesc& y = context.output(0);
    const TensorDesc& x = context.input(0);
    const int64_t axis = context.node().Int("axis");
    Shape others;
    for (int64_t other : portable::MemoryOrder(y)) {
      if (other != axis) others.push_back(other);
    }
    args_.y.element = args_.x.element = ElementOf(x.dtype);
    args_.logarithm = context.node().op == "LogSoftmax";
    args_.columns = {x.shape[axis], {y.strides[axis], x.strides[axis]}};
    const portable::Loop<2> rows = portable::MakeLoop<2>({y, x}, others);
    args_.rows = Walk<2>::Of(rows);
    args_.team = ChooseTeam({rows.size, x.shape[axis], Abreast(rows, 1, x.strides[axis])});
    return function_.Load(device, ChooseRows<SoftmaxRows>(args_.x.element));
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& launch) const override {
    SoftmaxArgs args = args_;
    args.y.data = launch.outputs[0].data;
    args.x.data = launch.inputs[0].data;
    return function_.Launch(context, WarpsFor(args.rows.size, args.team), args);
  }

 private:
  Function<SoftmaxArgs> function_;
  SoftmaxArgs args_;
};

// Also RMSNormalization, which has no mean and no bias.
class LayerNormKernel final : public engine::Kernel {
 public:
  absl::Status Prepare(const CudaDevice& device, PrepareContext& context) {
    FollowInput(context);
    const engine::Node& node = context.node();
    const TensorDesc& x = context.input(0);
    has_bias_ = node.HasInput(2);
    const std::array<TensorDesc, 4> operands = {context.output(0), x, context.input(1),
                                                context.input(has_bias_ ? 2 : 1)};
    // Row-major, as the statistics are.
    const Shape order = engine::RowMajorOrder(x.rank());
    const std::span<const int64_t> axes(order);
    args_.centres = node.op == "LayerNormalization";
    const int64_t axis = node.Int("axis");
    const auto rows = portable::MakeLoop<4>(operands, axes.first(axis));
    const auto columns = portable::MakeLoop<4>(operands, axes.subspan(axis));
    args_.rows = Walk<4>::Of(rows);
    args_.columns = Walk<4>::Of(columns);
    args_.team =
        ChooseTeam({rows.size, columns.size, Abreast(rows, 1, columns.axes[0].strides[1])});
    const Element element = ElementOf(x.dtype);
    args_.y.element = args_.x.element = args_.scale.element = args_.bias.element = element;
    args_.epsilon = node.Float("epsilon");
    Choice<LayerNormArgs> choice = ChooseRows<LayerNormRows>(element);
    const auto is_one = [](int64_t stride) { return stride == 1; };
    if (Floats::Holds(element) && columns.rank == 1 && columns.size % kPackSize == 0 &&
        std::ranges::all_of(columns.axes[0].strides, is_one) &&
        columns.size <= int64_t{PackedNormRows::kMostPacks} * kPackSize * args_.team.size()) {
      choice.Set(PackedNormRows{});
      args_.aligned = std::all_of(rows.axes, rows.axes + rows.rank, [](const auto& outer) {
        return std::ranges::all_of(outer.strides, [](int64_t s) { return s % kPackSize == 0; });
      });
      alignment_ = PackAlignment(DTypeSize(x.dtype));
    }
    return function_.Load(device, choice);
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& launch) const override {
    LayerNormArgs args = args_;
    args.y.data = launch.outputs[0].data;
    args.x.data = launch.inputs[0].data;
    args.scale.data = launch.inputs[1].data;
    if (has_bias_) args.bias.data = launch.inputs[2].data;
    for (const Operand& operand : {args.y, args.x, args.scale, args.bias}) {
      args.aligned &= reinterpret_cast<uintptr_t>(operand.data) % alignment_ == 0;
    }
    args.mean = launch.output<float>(1);
    args.inverse_deviation = launch.output<float>(2);
    return function_.Launch(context, WarpsFor(args.rows.size, args.team), args);
  }

 private:
  Function<LayerNormArgs> function_;
  LayerNormArgs args_;
  bool has_bias_ = false;
  size_t alignment_ = 1;  // That packs need.
};

}  // namespace

KernelOr PrepareSoftmax(CudaDevice& device, PrepareContext& context) {
  return MakeKernel<SoftmaxKernel>(device, context);
}

KernelOr PrepareLayerNorm(CudaDevice& device, PrepareContext& context) {
  return MakeKernel<LayerNormKernel>(device, context);
}

}  // namespace braid::cuda
