// Operators that read or write elements at positions that the data gives, or along whole rows.

#include "engine/ops/families.h"
#include "engine/ops/requirements.h"
#include "engine/ops/sharding.h"

namespace braid::engine {
namespace {

using Context = InferContext;

// For indices that name one element each.
absl::Status CheckElementIndices(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(1, Context::kIndices));
  const MaybeDims& data = context.shape(0);
  if (!data) return absl::OkStatus();
  BRAID_ASSIGN_OR_RETURN(const int axis, context.SettleAxis(data->size()));
  BRAID_ASSIGN_OR_RETURN(const Dims indices, context.Ranked(1, data->size()));
  for (int i = 0; i < std::ssize(indices); ++i) {
    if (i == axis || !SurelyLess((*data)[i], indices[i])) continue;
    return Invalid("indices ", context.ShapeText(1), " reach beyond ", context.ShapeText(0),
                   " on axis ", i);
  }
  return absl::OkStatus();
}

// The shape of the slices of input 0 that the tuples of input 1 name.
absl::StatusOr<MaybeDims> SlicesShape(Context& context, int64_t batch) {
  BRAID_RETURN_IF_ERROR(context.RequireType(1, Context::kIndices));
  const MaybeDims& data = context.shape(0);
  MaybeDims shape = context.shape(1);
  if (!data || !shape) return std::nullopt;
  const auto mismatch = [&] {
    return Invalid("indices ", context.ShapeText(1), " do not suit ", context.ShapeText(0),
                   batch != 0 ? absl::StrCat(" with batch_dims ", batch) : "");
  };
  if (batch < 0 || batch >= std::ssize(*shape) || batch >= std::ssize(*data)) return mismatch();
  for (int64_t axis = 0; axis < batch; ++axis) {
    if (!context.Unify((*data)[axis], (*shape)[axis])) return mismatch();
  }
  if (!shape->back().is_number()) return std::nullopt;
  const int64_t indexed = batch + shape->back().number();
  if (indexed > std::ssize(*data)) return mismatch();
  shape->pop_back();
  shape->insert(shape->end(), data->begin() + indexed, data->end());
  return shape;
}

absl::Status InferGatherElements(Context& context) {
  BRAID_RETURN_IF_ERROR(CheckElementIndices(context));
  return SetResult(context, context.shape(1));
}

absl::Status InferGatherNd(Context& context) {
  BRAID_ASSIGN_OR_RETURN(const MaybeDims shape,
                         SlicesShape(context, context.node().Int("batch_dims")));
  return SetResult(context, shape);
}

absl::Status InferScatter(Context& context) {
  SettleEmptyString(context, "reduction", "none");
  BRAID_RETURN_IF_ERROR(
      context.RequireChoice("reduction", {"none", "add", "mul", "max", "min", "mean"}));
  if (context.node().String("reduction") == "mean") {
    BRAID_RETURN_IF_ERROR(context.RequireType(0, Context::kNumbers));
  }
  if (context.dtype(2) != context.dtype(0)) {
    return Invalid("the updates are ", DTypeName(context.dtype(2)), ", but the data is ",
                   DTypeName(context.dtype(0)));
  }
  MaybeDims updates = context.shape(1);
  if (context.node().op == "ScatterND") {
    BRAID_ASSIGN_OR_RETURN(updates, SlicesShape(context, 0));
  } else {
    BRAID_RETURN_IF_ERROR(CheckElementIndices(context));
  }
  if (updates) BRAID_RETURN_IF_ERROR(context.RequireShape(2, *updates));
  return SetResult(context, context.shape(0));
}

absl::Status InferTensorScatter(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 1, Context::kAnyType));
  BRAID_RETURN_IF_ERROR(context.RequireType(2, Context::kIndices));
  BRAID_RETURN_IF_ERROR(context.RequireChoice("mode", {"linear", "circular"}));
  if (const MaybeDims& cache = context.shape(0)) {
    BRAID_ASSIGN_OR_RETURN(const int axis, context.SettleAxis(cache->size()));
    if (axis == 0) return Invalid("axis 0 is the batch, and cannot be the sequence");
    BRAID_ASSIGN_OR_RETURN(Dims update, context.Ranked(1, cache->size()));
    const Dim length = std::exchange(update[axis], (*cache)[axis]);
    if (SurelyLess((*cache)[axis], length) || !context.UnifyShapes(update, *cache)) {
      return Invalid("the update ", context.ShapeText(1), " does not fit in ",
                     context.ShapeText(0));
    }
    BRAID_RETURN_IF_ERROR(context.RequireShape(2, {cache->front()}));
  }
  return SetResult(context, context.shape(0));
}

absl::Status InferReverseSequence(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(1, Context::kIndices));
  const int64_t batch = context.node().Int("batch_axis");
  if (batch == context.node().Int("time_axis")) return Invalid("batch_axis equals time_axis");
  if (const MaybeDims& x = context.shape(0)) {
    if (x->size() < 2) return Invalid(context.ShapeText(0), " has fewer than two axes");
    BRAID_RETURN_IF_ERROR(context.RequireShape(1, {(*x)[batch]}));
  }
  return SetResult(context, context.shape(0));
}

absl::Status InferCumulative(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(0, Context::kNumbers));
  BRAID_RETURN_IF_ERROR(context.RequireOneElement(1));
  BRAID_ASSIGN_OR_RETURN(const std::optional<Shape> axis, context.ReadNumbers(1));
  if (const MaybeDims& x = context.shape(0); x && axis) {
    context.Settle("axis", axis->front());
    BRAID_RETURN_IF_ERROR(context.SettleAxis(x->size()).status());
  }
  return SetResult(context, context.shape(0));
}

absl::Status InferLogCumSumExp(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(0, Context::kFloats));
  const MaybeDims& x = context.shape(0);
  if (x) BRAID_RETURN_IF_ERROR(context.SettleAxis(x->size()).status());
  return SetResult(context, x);
}

absl::Status InferTopK(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(0, Context::kNumbers));
  BRAID_ASSIGN_OR_RETURN(const Dims k, ListedExtents(context, 1, 1));
  MaybeDims shape = context.shape(0);
  if (shape) {
    BRAID_ASSIGN_OR_RETURN(const int axis, context.SettleAxis(shape->size()));
    if (SurelyLess((*shape)[axis], k[0])) {
      return Invalid("k is ", k[0].number(), ", more than axis ", axis, " of ",
                     context.ShapeText(0));
    }
    (*shape)[axis] = k[0];
  }
  context.SetOutput(1, kInt64, shape);
  return SetResult(context, shape);
}

absl::Status InferDet(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(0, Context::kFloats));
  const MaybeDims& x = context.shape(0);
  if (!x) return SetResult(context, x);
  if (x->size() < 2 || !context.Unify(x->back(), (*x)[x->size() - 2])) {
    return Invalid(context.ShapeText(0), " is not made of square matrices");
  }
  return SetResult(context, Dims(x->begin(), x->end() - 2));
}

}  // namespace

std::vector<Schema> IndexingSchemas() {
  const auto of = [](std::string_view op, int inputs, absl::Status (*infer)(Context&),
                     std::vector<AttributeSpec> attributes,
                     decltype(Schema::sharding) sharding = nullptr,
                     std::vector<int> shape_inputs = {}) {
    return Schema{.op = op,
                  .kind = op == "Scatter" ? Schema::kComposite : Schema::kKernel,
                  .min_inputs = op == "TensorScatter" ? 2 : inputs,
                  .max_inputs = inputs,
                  .max_outputs = op == "TopK" ? 2 : 1,
                  .attributes = std::move(attributes),
                  .shape_inputs = std::move(shape_inputs),
                  .picks_elements = op.starts_with("Gather"),
                  .infer = infer,
                  .sharding = sharding};
  };
  const auto on = AttributeSpec::Switch;
  const AttributeSpec reduction = {"reduction", "none"};
  const std::vector<AttributeSpec> cumulative = {
      on("exclusive", false), on("reverse", false), {"axis", 0, AttributeSpec::kOptional}};
  std::vector<Schema> schemas = {
      of("GatherElements", 2, InferGatherElements, {{"axis", 0}}, shard::ByElementIndices),
      of("GatherND", 2, InferGatherNd, {{"batch_dims", 0}}, shard::GatherNd),
      of("Scatter", 3, InferScatter, {{"axis", 0}, reduction}),
      of("ScatterElements", 3, InferScatter, {{"axis", 0}, reduction}, shard::ByElementIndices),
      of("ScatterND", 3, InferScatter, {reduction}),
      of("TensorScatter", 3, InferTensorScatter, {{"axis", -2}, {"mode", "linear"}},
         shard::AllBatched),
      of("ReverseSequence", 2, InferReverseSequence,
         {on("batch_axis", true), on("time_axis", false)}),
      of("CumSum", 2, InferCumulative, cumulative, shard::BesideAxis, {1}),
      of("CumProd", 2, InferCumulative, cumulative, shard::BesideAxis, {1}),
      of("LogCumSumExp", 1, InferLogCumSumExp, {{"axis", 0}}, shard::BesideAxis),
      of("TopK", 2, InferTopK, {{"axis", -1}, on("largest", true), on("sorted", true)},
         shard::BesideAxis, {1}),
      of("Det", 1, InferDet, {}),
  };
  AddTraits(schemas, Schema::kMoves, {"GatherElements", "GatherND"});
  AddTraits(schemas, Schema::kCounts, {"CumSum"});
  AddTraits(schemas, Schema::kMagnifies, {"CumProd"});
  return schemas;
}

}  // namespace braid::engine
