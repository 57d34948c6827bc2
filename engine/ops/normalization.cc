// Operators that combine the elements along some axes: reductions and normalizations.

#include <algorithm>

#include "engine/ops/families.h"
#include "engine/ops/infer_context.h"

namespace braid::engine {
namespace {

using Context = InferContext;

absl::Status InferSoftmax(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(0, Context::kFloats));
  const MaybeDims& shape = context.shape(0);
  if (shape) BRAID_RETURN_IF_ERROR(context.SettleAxis(shape->size()).status());
  context.SetOutput(0, context.dtype(0), shape);
  return absl::OkStatus();
}

absl::Status InferLayerNormalization(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 2, Context::kFloats));
  if (context.node().Int("stash_type") != kFloat32) {
    return Unsupported("only float32 is supported as stash_type");
  }
  const MaybeDims& shape = context.shape(0);
  MaybeDims statistics = shape;
  if (shape && statistics) {
    BRAID_ASSIGN_OR_RETURN(const int axis, context.SettleAxis(shape->size()));
    std::fill(statistics->begin() + axis, statistics->end(), 1);
    for (int index : {1, 2}) {
      if (context.has_input(index) &&
          !MayBroadcastTo(context.shape(index).value_or(Dims()), *shape)) {
        return Invalid(index == 1 ? "scale " : "bias ", context.ShapeText(index),
                       " does not broadcast to ", context.ShapeText(0));
      }
    }
  }
  context.SetOutput(0, context.dtype(0), shape);
  context.SetOutput(1, kFloat32, statistics);
  context.SetOutput(2, kFloat32, statistics);
  return absl::OkStatus();
}

absl::Status RequireChannels(const Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(0, Context::kFloats));
  if (const MaybeDims& shape = context.shape(0); shape && shape->size() < 2) {
    return Invalid("the input needs a batch and a channel axis, but is ", context.ShapeText(0));
  }
  return absl::OkStatus();
}

absl::Status InferBatchNormalization(Context& context) {
  BRAID_RETURN_IF_ERROR(RequireChannels(context));
  if (context.node().Int("training_mode") != 0)
    return Unsupported("training mode is not supported");
  const MaybeDims& shape = context.shape(0);
  for (int index = 1; index <= 4; ++index) {
    BRAID_RETURN_IF_ERROR(context.RequireType(index, Context::kFloats));
    const MaybeDims& parameter = context.shape(index);
    if (shape && parameter && !context.UnifyShapes(*parameter, {(*shape)[1]})) {
      return Invalid("input ", index, " is ", context.ShapeText(index),
                     ", but needs one element for each channel of ", context.ShapeText(0));
    }
  }
  context.SetOutput(0, context.dtype(0), shape);
  return absl::OkStatus();
}

absl::Status InferLrn(Context& context) {
  BRAID_RETURN_IF_ERROR(RequireChannels(context));
  const int64_t size = context.node().Int("size");
  if (size < 1 || size > std::numeric_limits<int32_t>::max()) {
    return Invalid("size ", size, " is out of range");
  }
  context.SetOutput(0, context.dtype(0), context.shape(0));
  return absl::OkStatus();
}

absl::Status InferGlobalPool(Context& context) {
  BRAID_RETURN_IF_ERROR(RequireChannels(context));
  MaybeDims shape = context.shape(0);
  if (shape) std::fill(shape->begin() + 2, shape->end(), 1);
  context.SetOutput(0, context.dtype(0), shape);
  return absl::OkStatus();
}

template <Context::TypeClass kTypes>
absl::Status InferReduce(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(0, kTypes));
  const Node& node = context.node();
  const bool keep = node.Int("keepdims") != 0;
  std::optional<Shape> axes = node.Has("axes") ? ToShape(node.Ints("axes")) : Shape();
  if (context.has_input(1)) {
    BRAID_ASSIGN_OR_RETURN(axes, context.ReadNumbers(1));
  }
  const bool all = axes && axes->empty() && node.Int("noop_with_empty_axes") == 0;
  const MaybeDims& input = context.shape(0);
  if (!input || !axes) {
    MaybeDims shape;
    if (input && keep) shape = context.FreshDims(input->size());
    if (all && !keep) shape = Dims();
    context.SetOutput(0, context.dtype(0), shape);
    return absl::OkStatus();
  }
  BRAID_ASSIGN_OR_RETURN(const std::vector<bool> named, AxisMask(*axes, input->size()));
  std::vector<int64_t> settled;
  Dims shape;
  for (int64_t axis = 0; axis < std::ssize(*input); ++axis) {
    const bool reduced = all || named[axis];
    if (reduced) settled.push_back(axis);
    if (keep || !reduced) shape.push_back(reduced ? 1 : (*input)[axis]);
  }
  context.Settle("axes", settled);
  context.SetOutput(0, context.dtype(0), shape);
  return absl::OkStatus();
}

double NormalizationFlops(const Graph& /*graph*/, const Node& /*node*/) { return 24; }

}  // namespace

std::vector<Schema> NormalizationSchemas() {
  std::vector<Schema> schemas = {
      {.op = "LayerNormalization",
       .min_inputs = 2,
       .max_inputs = 3,
       .max_outputs = 3,
       .attributes = {{"axis", -1}, {"epsilon", 1e-5F}, {"stash_type", int64_t{kFloat32}}},
       .infer = InferLayerNormalization,
       .flops_per_element = NormalizationFlops},
      {.op = "BatchNormalization",
       .kind = Schema::kComposite,
       .min_inputs = 5,
       .max_inputs = 5,
       .attributes = {{"epsilon", 1e-5F}, {"momentum", 0.9F}, {"training_mode", 0}},
       .infer = InferBatchNormalization},
      {.op = "LRN",
       .attributes = {{"size", 0, AttributeSpec::kRequired},
                      {"alpha", 1e-4F},
                      {"beta", 0.75F},
                      {"bias", 1.0F}},
       .infer = InferLrn,
       .flops_per_element = NormalizationFlops},
      {.op = "GlobalAveragePool", .kind = Schema::kComposite, .infer = InferGlobalPool},
      {.op = "GlobalMaxPool", .kind = Schema::kComposite, .infer = InferGlobalPool},
  };
  // With `flatten`, as before opset 13, all the axes from `axis` on are normalized together.
  for (std::string_view op : {"Softmax", "LogSoftmax"}) {
    schemas.push_back({.op = op,
                       .attributes = {{"axis", -1}, {"flatten", 0, AttributeSpec::kOptional}},
                       .infer = InferSoftmax,
                       .flops_per_element = NormalizationFlops});
  }
  for (std::string_view op : {"ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"}) {
    const bool adds = op == "ReduceMean" || op == "ReduceSum";
    schemas.push_back(
        {.op = op,
         .max_inputs = 2,
         .attributes = {{"axes", std::vector<int64_t>(), AttributeSpec::kOptional},
                        AttributeSpec::Switch("keepdims", true),
                        AttributeSpec::Switch("noop_with_empty_axes", false)},
         .shape_inputs = {1},
         .infer = adds ? InferReduce<Context::kNumbers> : InferReduce<Context::kAnyType>});
  }
  return schemas;
}

}  // namespace braid::engine
