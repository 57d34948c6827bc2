#include <algorithm>

#include "kernels/cuda/attention/routes.h"
#include "kernels/cuda/function.h"
#include "kernels/cuda/libraries/operators.h"
#include "kernels/portable/layout.h"

namespace braid::cuda {
namespace {

using engine::PrepareContext;
using engine::Shape;
using engine::TensorDesc;

// Heads that were split off by strides are merged by strides, if the result lies as they did.
Shape ResultOrder(const PrepareContext& context) {
  const TensorDesc& y = context.output(0);
  const int rank = y.rank();
  for (int input : {kQueryInput, kValueInput}) {
    const TensorDesc& x = context.input(input);
    if (x.rank() != rank || !std::equal(x.shape.begin(), x.shape.end() - 2, y.shape.begin())) {
      continue;
    }
    Shape order = portable::ElementwiseOrder(x.shape, {&x, 1});
    order.erase(std::ranges::find(order, rank - 1));
    order.push_back(rank - 1);
    if (order != engine::RowMajorOrder(rank)) return order;
  }
  return engine::RowMajorOrder(rank);
}

}  // namespace

Masks Masks::Of(const PrepareContext& context, const Shape& scores) {
  const engine::Node& node = context.node();
  const auto spread = [&](int input) {
    return node.HasInput(input) ? context.input(input).BroadcastTo(scores)
                                : TensorDesc{kFloat32, scores, Shape(scores.size(), 0)};
  };
  Masks masks{.mask = spread(kMaskInput),
              .keep = spread(kKeepInput),
              .offsets = spread(kOffsetsInput),
              .lengths = spread(kLengthsInput)};
  masks.rules = {.mask = {.element = ElementOf(masks.mask.dtype)},
                 .mask_stride = masks.mask.strides.back(),
                 .keep_stride = masks.keep.strides.back(),
                 .scale = node.Float("scale"),
                 .fill = node.Float("fill"),
                 .zero_nans = node.Int("zero_nans") != 0,
                 .zero_empty_rows = node.Has("zero_empty_rows") && node.Int("zero_empty_rows") != 0,
                 .limits = portable::KeyLimits::Of(node, scores.end()[-2], scores.back())};
  return masks;
}

void Masks::Bind(const engine::LaunchArgs& launch, ScoreRules& rules) {
  rules.mask.data = const_cast<std::byte*>(launch.input(kMaskInput));
  rules.keep = launch.input<uint8_t>(kKeepInput);
  rules.limits.offsets = launch.input<int64_t>(kOffsetsInput);
  rules.limits.lengths = launch.input<int64_t>(kLengthsInput);
}

engine::KernelOr PrepareAttention(CudaDevice& device, PrepareContext& context) {
  if (const DType dtype = context.output(0).dtype; dtype == kFloat64) {
    return engine::Unsupported("CUDA has no FusedAttention for ", DTypeName(dtype));
  }
  if (context.input(kKeyInput).shape.back() == 0) return MakeZeroKernel(context.output(0).bytes());
  context.SetOutputOrder(0, ResultOrder(context));
  BRAID_ASSIGN_OR_RETURN(auto library, PrepareCudnnAttention(device, context));
  if (library != nullptr) return library;
  BRAID_ASSIGN_OR_RETURN(auto tiled, PrepareTiledAttention(device, context));
  if (tiled != nullptr) return tiled;
  return PrepareStagedAttention(device, context);
}

}  // namespace braid::cuda
