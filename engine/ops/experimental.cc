// The experimental operators that ONNX dropped in opset 10, and that models converted from Core ML,
// Caffe and Keras still have. ONNX Runtime also keeps its copies between devices in this domain.

#include <algorithm>
#include <vector>

#include "engine/ops/families.h"
#include "engine/ops/infer_context.h"
#include "engine/ops/registry.h"
#include "engine/ops/requirements.h"

namespace braid::engine {
namespace {

absl::Status InferLikeFloatInput(InferContext& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(0, InferContext::kFloats));
  return SetResult(context, context.shape(0));
}

absl::Status InferImageScaler(InferContext& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(0, InferContext::kFloats));
  BRAID_ASSIGN_OR_RETURN(const Dims x, context.Ranked(0, 4));
  const auto& bias = std::get<std::vector<float>>(context.node().attributes.at("bias"));
  if (bias.empty() || context.Unify(x[1], std::ssize(bias))) return SetResult(context, x);
  return Invalid("bias has ", bias.size(), " elements, but must have one for each channel of ",
                 context.ShapeText(0));
}

// `border` is the left, top, right and bottom margins. `scale`, if given, is the result's height
// and width, and overrides the last two.
absl::Status InferCrop(InferContext& context) {
  BRAID_ASSIGN_OR_RETURN(Dims shape, context.Ranked(0, 4));
  const std::vector<int64_t>& border = context.node().Ints("border");
  const std::vector<int64_t>& size = context.node().Ints("scale");
  const auto is_out_of_range = [](int64_t count) { return count < 0 || count > kMaxTensorBytes; };
  if (border.size() != 4 || (!size.empty() && size.size() != 2) ||
      std::ranges::any_of(border, is_out_of_range) || std::ranges::any_of(size, is_out_of_range)) {
    return Invalid("border must be four extents, and scale two or none");
  }
  for (int i : {0, 1}) {
    const Dim room = shape[2 + i] - border[1 - i];
    shape[2 + i] = size.empty() ? room - border[3 - i] : size[i];
    if (SurelyLess(room, shape[2 + i]) || SurelyLess(shape[2 + i], 0)) {
      return Invalid("the crop does not fit in ", context.ShapeText(0));
    }
  }
  return SetResult(context, shape);
}

absl::Status InferDynamicSlice(InferContext& context) {
  return FindSchema("Slice")->infer(context);
}

absl::Status InferMemcpy(InferContext& context) { return FindSchema("Identity")->infer(context); }

}  // namespace

std::vector<Schema> ExperimentalSchemas() {
  const std::vector<AttributeSpec> factors = {{"alpha", 1.0F}, {"beta", 1.0F}};
  std::vector<Schema> schemas = {
      {.op = "ImageScaler",
       .attributes = {{"scale", 1.0F}, {"bias", std::vector<float>()}},
       .infer = InferImageScaler},
      {.op = "Affine",
       .attributes = {{"alpha", 1.0F}, {"beta", 0.0F}},
       .infer = InferLikeFloatInput},
      {.op = "Scale", .attributes = {{"scale", 1.0F}}, .infer = InferLikeFloatInput},
      {.op = "ScaledTanh", .attributes = factors, .infer = InferLikeFloatInput},
      {.op = "ParametricSoftplus", .attributes = factors, .infer = InferLikeFloatInput},
      {.op = "Crop",
       .attributes = {{"border", std::vector<int64_t>(), AttributeSpec::kRequired},
                      {"scale", std::vector<int64_t>()}},
       .infer = InferCrop},
      {.op = "DynamicSlice",
       .min_inputs = 3,
       .max_inputs = 4,
       .shape_inputs = {1, 2, 3},
       .infer = InferDynamicSlice},
      {.op = "MemcpyFromHost", .infer = InferMemcpy},
      {.op = "MemcpyToHost", .infer = InferMemcpy},
  };
  for (Schema& schema : schemas) schema.kind = Schema::kComposite;
  return schemas;
}

}  // namespace braid::engine
