// Operators that combine the elements along some axes: reductions and normalizations.

#include <algorithm>
#include <numeric>

#include "engine/ops/families.h"
#include "engine/ops/infer_context.h"
#include "engine/ops/sharding.h"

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
  if (context.node().Int("training_mode") == 0 &&
      (context.node().HasOutput(1) || context.node().HasOutput(2))) {
    return Unsupported("the running statistics are outputs only with training_mode, from opset 14");
  }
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
  for (int index : {3, 4}) context.SetOutput(index - 2, context.dtype(index), context.shape(index));
  return absl::OkStatus();
}

absl::Status InferRmsNormalization(Context& context) {
  BRAID_RETURN_IF_ERROR(InferSoftmax(context));
  BRAID_RETURN_IF_ERROR(context.RequireType(1, Context::kFloats));
  const MaybeDims& shape = context.shape(0);
  if (shape) BRAID_RETURN_IF_ERROR(context.RequireBroadcast(1, *shape));
  context.SetOutput(0, context.dtype(1), shape);
  return absl::OkStatus();
}

// Also serves InstanceNormalization, which has a group for each channel.
absl::Status InferGroupNormalization(Context& context) {
  BRAID_RETURN_IF_ERROR(RequireChannels(context));
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 2, Context::kFloats));
  const MaybeDims& shape = context.shape(0);
  Dim parameters = shape ? (*shape)[1] : context.Fresh();
  if (context.node().Has("num_groups")) {
    BRAID_ASSIGN_OR_RETURN(const int64_t groups, context.Count("num_groups"));
    BRAID_RETURN_IF_ERROR(EqualPart(parameters, groups, "groups").status());
    if (context.node().Int("per_group") != 0) parameters = groups;
  } else if (shape && shape->size() < 3) {
    return Invalid("the input needs a spatial axis, but is ", context.ShapeText(0));
  }
  for (int index : {1, 2}) BRAID_RETURN_IF_ERROR(context.RequireShape(index, {parameters}));
  context.SetOutput(0, context.dtype(0), shape);
  return absl::OkStatus();
}

absl::Status InferLpNormalization(Context& context) {
  if (const int64_t p = context.node().Int("p"); p != 1 && p != 2) {
    return Invalid("p must be 1 or 2, not ", p);
  }
  return InferSoftmax(context);
}

absl::Status InferMeanVarianceNormalization(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(0, Context::kFloats));
  const MaybeDims& shape = context.shape(0);
  if (shape) BRAID_RETURN_IF_ERROR(AxisMask(context.node().Ints("axes"), shape->size()).status());
  context.SetOutput(0, context.dtype(0), shape);
  return absl::OkStatus();
}

absl::Status InferArgExtreme(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(0, Context::kNumbers));
  MaybeDims shape = context.shape(0);
  if (shape) {
    BRAID_ASSIGN_OR_RETURN(const int axis, context.SettleAxis(shape->size()));
    if ((*shape)[axis] == 0)
      return Invalid("axis ", axis, " of ", context.ShapeText(0), " is empty");
    (*shape)[axis] = 1;
    if (context.node().Int("keepdims") == 0) shape->erase(shape->begin() + axis);
  }
  context.SetOutput(0, kInt64, shape);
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

// Exporters count a tensor's elements, and clamp a count, by reducing a list of extents.
MaybeDims FollowReduction(const Context& context, const Dims& shape) {
  const MaybeDims& elements = context.input(0).elements;
  if (context.dtype(0) != kInt64 || !elements || elements->empty() || Product(shape) != 1) {
    return std::nullopt;
  }
  const std::string& op = context.node().op;
  if (op == "ReduceProd") return Dims{Product(*elements)};
  if (op != "ReduceMin" && op != "ReduceMax") return std::nullopt;
  return Dims{std::accumulate(elements->begin() + 1, elements->end(), elements->front(),
                              op == "ReduceMin" ? Dim::Min : Dim::Max)};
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
  context.SetOutput(0, context.dtype(0), shape, FollowReduction(context, shape));
  return absl::OkStatus();
}

absl::Status InferDequantizedMean(Context& context) {
  BRAID_ASSIGN_OR_RETURN(const MaybeDims shape, context.ShapeAs("ReduceMean", {context.shape(0)}));
  context.SetOutput(0, kFloat32, shape);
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
       .flops_per_element = NormalizationFlops,
       .traits = Schema::kSafeIn16Bits | Schema::kNormalizes | Schema::kAverages,
       .operands = {"x", "scale", "bias"},
       .sharding = shard::BeforeAxis},
      {.op = "BatchNormalization",
       .kind = Schema::kComposite,
       .min_inputs = 5,
       .max_inputs = 5,
       .max_outputs = 3,
       .attributes = {{"epsilon", 1e-5F}, {"momentum", 0.9F}, {"training_mode", 0}},
       .infer = InferBatchNormalization},
      {.op = "RMSNormalization",
       .kind = Schema::kComposite,
       .min_inputs = 2,
       .max_inputs = 2,
       .attributes = {{"axis", -1}, {"epsilon", 1e-5F}, {"stash_type", int64_t{kFloat32}}},
       .infer = InferRmsNormalization,
       .flops_per_element = NormalizationFlops,
       .traits = Schema::kSafeIn16Bits | Schema::kNormalizes | Schema::kAverages,
       .operands = {"x", "scale"},
       .sharding = shard::BeforeAxis},
      {.op = "InstanceNormalization",
       .kind = Schema::kComposite,
       .min_inputs = 3,
       .max_inputs = 3,
       .attributes = {{"epsilon", 1e-5F}},
       .infer = InferGroupNormalization},
      // With `per_group`, as before opset 21, the scale and bias have an element for each group.
      {.op = "GroupNormalization",
       .kind = Schema::kComposite,
       .min_inputs = 3,
       .max_inputs = 3,
       .attributes = {{"epsilon", 1e-5F},
                      {"num_groups", 0, AttributeSpec::kRequired},
                      {"stash_type", int64_t{kFloat32}},
                      AttributeSpec::Switch("per_group", false)},
       .infer = InferGroupNormalization},
      {.op = "LpNormalization",
       .kind = Schema::kComposite,
       .attributes = {{"axis", -1}, {"p", 2}},
       .infer = InferLpNormalization},
      {.op = "MeanVarianceNormalization",
       .kind = Schema::kComposite,
       .attributes = {{"axes", std::vector<int64_t>{0, 2, 3}}, {"epsilon", 1e-9F}},
       .infer = InferMeanVarianceNormalization},
      {.op = "LRN",
       .attributes = {{"size", 0, AttributeSpec::kRequired},
                      {"alpha", 1e-4F},
                      {"beta", 0.75F},
                      {"bias", 1.0F}},
       .infer = InferLrn,
       .flops_per_element = NormalizationFlops,
       .sharding = shard::Batch},
      {.op = "GlobalAveragePool", .kind = Schema::kComposite, .infer = InferGlobalPool},
      {.op = "GlobalMaxPool", .kind = Schema::kComposite, .infer = InferGlobalPool},
  };
  // With `flatten`, as before opset 13, all the axes from `axis` on are normalized together.
  for (std::string_view op : {"Softmax", "LogSoftmax", "Hardmax"}) {
    schemas.push_back({.op = op,
                       .kind = op == "Hardmax" ? Schema::kComposite : Schema::kKernel,
                       .attributes = {{"axis", -1}, {"flatten", 0, AttributeSpec::kOptional}},
                       .infer = InferSoftmax,
                       .flops_per_element = NormalizationFlops,
                       .sharding = op == "Hardmax" ? nullptr : shard::BesideAxis});
  }
  for (std::string_view op : {"ArgMax", "ArgMin"}) {
    schemas.push_back({.op = op,
                       .kind = Schema::kComposite,
                       .attributes = {{"axis", 0},
                                      AttributeSpec::Switch("keepdims", true),
                                      AttributeSpec::Switch("select_last_index", false)},
                       .infer = InferArgExtreme});
  }
  const auto reduction = [&](std::string_view op, Schema::Kind kind) {
    const bool adds = op != "ReduceMax" && op != "ReduceMin";
    schemas.push_back(
        {.op = op,
         .kind = kind,
         .max_inputs = 2,
         .attributes = {{"axes", std::vector<int64_t>(), AttributeSpec::kOptional},
                        AttributeSpec::Switch("keepdims", true),
                        AttributeSpec::Switch("noop_with_empty_axes", false)},
         .shape_inputs = {1},
         .infer = adds ? InferReduce<Context::kNumbers> : InferReduce<Context::kAnyType>,
         .sharding = kind == Schema::kKernel ? shard::Reduce : nullptr});
  };
  for (std::string_view op : {"ReduceMean", "ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin"}) {
    reduction(op, Schema::kKernel);
  }
  for (std::string_view op :
       {"ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp"}) {
    reduction(op, Schema::kComposite);
  }
  // ReduceMean of DequantizeLinear, whose inputs it has.
  schemas.push_back({.op = "DequantizedMean",
                     .kind = Schema::kFused,
                     .min_inputs = 2,
                     .max_inputs = 3,
                     .attributes = {{"axes", std::vector<int64_t>(), AttributeSpec::kRequired},
                                    AttributeSpec::Switch("keepdims", true)},
                     .infer = InferDequantizedMean});
  AddTraits(schemas, Schema::kSafeIn16Bits, {"Softmax", "ReduceMean", "ReduceMax", "ReduceMin"});
  AddTraits(schemas, Schema::kNormalizes, {"Softmax"});
  AddTraits(schemas, Schema::kAverages, {"ReduceMean"});
  AddTraits(schemas, Schema::kSelects, {"ReduceMax", "ReduceMin"});
  AddTraits(schemas, Schema::kMagnifies, {"ReduceSum", "ReduceProd"});
  return schemas;
}

}  // namespace braid::engine
