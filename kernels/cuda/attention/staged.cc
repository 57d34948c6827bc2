// FusedAttention as two products and a masked softmax. The scores are float32 in every type.

#include <algorithm>
#include <memory>
#include <span>
#include <utility>

#include "kernels/cuda/attention/routes.h"
#include "kernels/cuda/bodies/attention.h"
#include "kernels/cuda/function.h"
#include "kernels/cuda/libraries/operators.h"
#include "kernels/cuda/teams.h"
#include "kernels/portable/layout.h"

namespace braid::cuda {
namespace {

using engine::PrepareContext;
using engine::Region;
using engine::Shape;
using engine::TensorDesc;

// With the result's rank. An axis along which only v varies has one element.
Shape ScoresShape(const PrepareContext& context) {
  const engine::Node& node = context.node();
  Shape shape = context.output(0).shape;
  shape.back() = context.input(kKeyInput).shape.back();
  for (int from_end = 3; from_end <= std::ssize(shape); ++from_end) {
    int64_t extent = 1;
    for (int input :
         {kQueryInput, kKeyInput, kMaskInput, kKeepInput, kOffsetsInput, kLengthsInput}) {
      if (!node.HasInput(input) || context.input(input).rank() < from_end) continue;
      extent = std::max(extent, *(context.input(input).shape.end() - from_end));
    }
    *(shape.end() - from_end) = extent;
  }
  return shape;
}

class StagedKernel final : public engine::Kernel {
 public:
  absl::Status Prepare(CudaDevice& device, PrepareContext& context) {
    const Shape shape = ScoresShape(context);
    if (!engine::CheckedBytes(kFloat32, shape).ok()) {
      return engine::Unsupported("the scores are too large for a GPU");
    }
    const TensorDesc y = context.output(0);
    const TensorDesc scores = TensorDesc::RowMajor(kFloat32, shape);
    const TensorDesc weights = TensorDesc::RowMajor(y.dtype, shape);
    for (int input : {kQueryInput, kKeyInput, kValueInput}) {
      const TensorDesc& x = context.input(input);
      const int row = x.rank() - 2;
      const portable::Matrix matrix{x.shape[row], x.shape[row + 1], x.strides[row],
                                    x.strides[row + 1]};
      if (!matrix.Blas() && !IsBroadcast(x)) BRAID_RETURN_IF_ERROR(context.RequireRowMajor(input));
    }
    if (context.input(kQueryInput).shape.back() == 0) {
      score_ = {MakeZeroKernel(scores.bytes())};
    } else {
      BRAID_ASSIGN_OR_RETURN(
          score_, PrepareProduct(device, y.dtype, kFloat32,
                                 portable::LowerMatMul(context.input(kQueryInput),
                                                       context.input(kKeyInput), scores)));
    }
    BRAID_ASSIGN_OR_RETURN(
        mix_, PrepareProduct(device, y.dtype, y.dtype,
                             portable::LowerMatMul(weights, context.input(kValueInput), y)));

    const auto room = [](int64_t bytes) {
      return portable::RoundUp(bytes, engine::kScratchAlignment);
    };
    scores_at_ = room(std::max(score_.scratch_bytes, mix_.scratch_bytes));
    weights_at_ = scores_at_ + (y.dtype == kFloat32 ? 0 : room(scores.bytes()));
    context.SetScratchBytes(weights_at_ + weights.bytes());

    const Masks masks = Masks::Of(context, shape);
    const Shape order = engine::RowMajorOrder(scores.rank());
    const TensorDesc queries = TensorDesc::RowMajor(kInt64, {shape.end()[-2], 1});
    const auto rows = portable::MakeLoop<6>(
        {scores, masks.mask, masks.keep, queries, masks.offsets, masks.lengths},
        std::span(order).first(order.size() - 1));
    args_ = {.weights = {.element = ElementOf(y.dtype)},
             .rules = masks.rules,
             .keys = shape.back(),
             .team = ChooseTeam({rows.size, shape.back()}),
             .rows = Walk<6>::Of(rows)};
    Choice<MaskedSoftmaxArgs> choice;
    choice.Set(MaskedSoftmaxRows{});
    return softmax_.Load(device, choice);
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& launch) const override {
    const Region scores[] = {{launch.scratch.data + scores_at_}};
    BRAID_RETURN_IF_ERROR(score_.kernel->Launch(context, {launch.inputs, scores, launch.scratch}));
    const Region factors[] = {{launch.scratch.data + weights_at_}, launch.inputs[kValueInput]};
    MaskedSoftmaxArgs args = args_;
    args.products = reinterpret_cast<float*>(scores[0].data);
    args.weights.data = factors[0].data;
    Masks::Bind(launch, args.rules);
    BRAID_RETURN_IF_ERROR(softmax_.Launch(context, WarpsFor(args.rows.size, args.team), args));
    return mix_.kernel->Launch(context, {factors, launch.outputs, launch.scratch});
  }

 private:
  Product score_;
  Function<MaskedSoftmaxArgs> softmax_;
  MaskedSoftmaxArgs args_;
  Product mix_;
  // Within the scratch, which starts with the products' own.
  int64_t scores_at_ = 0;
  int64_t weights_at_ = 0;
};

}  // namespace

engine::KernelOr PrepareStagedAttention(CudaDevice& device, PrepareContext& context) {
  return MakeKernel<StagedKernel>(device, context);
}

}  // namespace braid::cuda
