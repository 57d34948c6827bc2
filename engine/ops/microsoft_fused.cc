// The operators that ONNX Runtime's optimizers write into convolutional and diffusion models.

#include <algorithm>
#include <vector>

#include "engine/ops/families.h"
#include "engine/ops/fused_activation.h"
#include "engine/ops/infer_context.h"
#include "engine/ops/registry.h"
#include "engine/ops/requirements.h"
#include "engine/ops/window.h"

namespace braid::engine {
namespace {

MaybeDims ChannelsMovedFirst(MaybeDims shape) {
  if (shape && shape->size() > 2) std::rotate(shape->begin() + 1, shape->end() - 1, shape->end());
  return shape;
}

absl::Status InferSavedFusedConv(InferContext& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 3, InferContext::kFloats));
  BRAID_RETURN_IF_ERROR(JoinedActivation(context.node()).status());
  BRAID_ASSIGN_OR_RETURN(const MaybeDims shape, ConvolvedShape(context, 2));
  if (shape) BRAID_RETURN_IF_ERROR(context.RequireShape(3, *shape));
  return SetResult(context, shape);
}

// Its weights have their channels last too.
absl::Status InferNhwcConv(InferContext& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 2, InferContext::kFloats));
  BRAID_ASSIGN_OR_RETURN(
      MaybeDims shape,
      context.ShapeAs("Conv",
                      {ChannelsMovedFirst(context.shape(0)), ChannelsMovedFirst(context.shape(1)),
                       context.has_input(2) ? context.shape(2) : std::nullopt}));
  if (shape) std::rotate(shape->begin() + 1, shape->begin() + 2, shape->end());
  return SetResult(context, shape);
}

absl::Status InferSavedFusedGemm(InferContext& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(0, InferContext::kFloats));
  BRAID_RETURN_IF_ERROR(JoinedActivation(context.node()).status());
  return FindSchema("Gemm")->infer(context);
}

absl::Status InferGemmFastGelu(InferContext& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 2, InferContext::kFloats));
  BRAID_ASSIGN_OR_RETURN(const Dims weights, context.Ranked(1, 2));
  BRAID_RETURN_IF_ERROR(context.RequireShape(2, {weights[1]}));
  BRAID_ASSIGN_OR_RETURN(const MaybeDims shape,
                         context.ShapeAs("MatMul", {context.shape(0), weights}));
  return SetResult(context, shape);
}

// The bias has whole rows. Each serves the data's rows in turn, or a run of them.
absl::Status InferBiasSoftmax(InferContext& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 1, InferContext::kFloats));
  const MaybeDims& shape = context.shape(0);
  if (!shape) return SetResult(context, shape);
  BRAID_ASSIGN_OR_RETURN(const int axis, context.SettleAxis(shape->size()));
  const Dim all = Product(*shape);
  const Dim row = Product(std::span(*shape).subspan(axis));
  const Dim bias = context.shape(1) ? Product(*context.shape(1)) : context.Fresh();
  const auto divides = [](const Dim& part, const Dim& whole) {
    return !part.is_number() || !whole.is_number() || whole == 0 ||
           (part != 0 && whole.number() % part.number() == 0);
  };
  if (divides(row, bias) && divides(bias, all)) return SetResult(context, shape);
  return Invalid("the bias ", context.ShapeText(1), " does not broadcast to the rows of ",
                 context.ShapeText(0));
}

absl::Status InferBiasAdd(InferContext& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 2, InferContext::kFloats));
  BRAID_ASSIGN_OR_RETURN(const Dims x, context.Ranked(0, 3));
  BRAID_RETURN_IF_ERROR(context.RequireShape(1, {x[2]}));
  BRAID_RETURN_IF_ERROR(context.RequireShape(2, x));
  return SetResult(context, x);
}

// The result of gating one half of input 0's last axis by the other.
absl::Status SetHalvedResult(InferContext& context) {
  MaybeDims shape = context.shape(0);
  if (shape) {
    if (shape->empty()) return Invalid("the input is a scalar");
    BRAID_ASSIGN_OR_RETURN(shape->back(), EqualPart(shape->back(), 2, "halves"));
  }
  return SetResult(context, shape);
}

absl::Status InferBiasSplitGelu(InferContext& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 1, InferContext::kFloats));
  BRAID_ASSIGN_OR_RETURN(const Dims x, context.Ranked(0, 3));
  BRAID_RETURN_IF_ERROR(context.RequireShape(1, {x[2]}));
  return SetHalvedResult(context);
}

absl::Status InferClampedSwiGlu(InferContext& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 1, InferContext::kFloats));
  if (!context.has_input(1)) return SetHalvedResult(context);
  if (context.shape(0)) BRAID_RETURN_IF_ERROR(context.RequireShape(1, *context.shape(0)));
  return SetResult(context, context.shape(0));
}

// SkipGroupNorm's skip is like x, or has one value for each image and channel.
absl::Status InferSavedGroupNorm(InferContext& context) {
  BRAID_RETURN_IF_ERROR(RequireTypes(context, {0, 1, 2, 3, 4}, InferContext::kFloats));
  BRAID_ASSIGN_OR_RETURN(const int64_t groups, context.Count("groups"));
  BRAID_ASSIGN_OR_RETURN(const Dims x, context.Ranked(0, 4));
  const Dim& channels = x[context.node().Int("channels_last") != 0 ? 3 : 1];
  BRAID_RETURN_IF_ERROR(EqualPart(channels, groups, "groups").status());
  for (int index : {1, 2, 4}) BRAID_RETURN_IF_ERROR(context.RequireShape(index, {channels}));
  if (context.has_input(3) && context.shape(3)) {
    BRAID_RETURN_IF_ERROR(context.shape(3)->size() == 2 ? context.RequireShape(3, {x[0], channels})
                          : context.shape(3)->size() == 4 ? context.RequireBroadcast(3, x)
                                                          : context.Ranked(3, 4).status());
  }
  context.SetOutput(1, context.dtype(0), x);
  return SetResult(context, x);
}

}  // namespace

std::vector<Schema> MicrosoftFusedSchemas() {
  constexpr auto kOptional = AttributeSpec::kOptional;
  constexpr auto kRequired = AttributeSpec::kRequired;
  const std::vector<AttributeSpec> group_norm = {
      {"groups", 0, kRequired},
      {"epsilon", 1e-5F},
      AttributeSpec::Switch("activation", false),  // SiLU.
      AttributeSpec::Switch("channels_last", true)};
  std::vector<Schema> schemas = {
      {.op = "com.microsoft.FusedConv",
       .min_inputs = 2,
       .max_inputs = 4,
       .attributes =
           WindowAttributes(kOptional, {{"group", 1},
                                        {"activation", ""},
                                        {"activation_params", std::vector<float>(), kOptional}}),
       .infer = InferSavedFusedConv},
      {.op = "com.microsoft.NhwcConv",
       .min_inputs = 2,
       .max_inputs = 3,
       .attributes = WindowAttributes(kOptional, {{"group", 1}}),
       .infer = InferNhwcConv},
      {.op = "com.microsoft.FusedGemm",
       .min_inputs = 2,
       .max_inputs = 3,
       .attributes = {{"alpha", 1.0F},
                      {"beta", 1.0F},
                      {"transA", 0},
                      {"transB", 0},
                      {"activation", ""},
                      {"activation_alpha", 0.0F, kOptional},
                      {"activation_beta", 0.0F, kOptional},
                      {"activation_gamma", 0.0F, kOptional}},
       .infer = InferSavedFusedGemm},
      {.op = "com.microsoft.GemmFastGelu",
       .min_inputs = 2,
       .max_inputs = 3,
       .infer = InferGemmFastGelu},
      {.op = "com.microsoft.BiasSoftmax",
       .min_inputs = 2,
       .max_inputs = 2,
       .attributes = {{"axis", 1}, {"is_inner_broadcast", 0, kRequired}},
       .infer = InferBiasSoftmax},
      {.op = "com.microsoft.BiasAdd", .min_inputs = 3, .max_inputs = 3, .infer = InferBiasAdd},
      {.op = "com.microsoft.BiasSplitGelu",
       .min_inputs = 2,
       .max_inputs = 2,
       .infer = InferBiasSplitGelu},
      {.op = "com.microsoft.SwiGLU",
       .max_inputs = 2,
       .attributes = {{"activation_alpha", 1.0F},
                      {"activation_beta", 0.0F},
                      {"limit", 0.0F},
                      {"round_activation", 0}},
       .infer = InferClampedSwiGlu},
      {.op = "com.microsoft.GroupNorm",
       .min_inputs = 3,
       .max_inputs = 3,
       .attributes = group_norm,
       .infer = InferSavedGroupNorm},
      {.op = "com.microsoft.SkipGroupNorm",
       .min_inputs = 4,
       .max_inputs = 5,
       .max_outputs = 2,
       .attributes = group_norm,
       .infer = InferSavedGroupNorm},
  };
  for (Schema& schema : schemas) schema.kind = Schema::kComposite;
  return schemas;
}

}  // namespace braid::engine
