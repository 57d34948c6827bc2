#include <utility>

#include "engine/ops/chain_attributes.h"
#include "engine/ops/families.h"
#include "engine/ops/infer_context.h"
#include "engine/ops/requirements.h"
#include "engine/ops/sharding.h"

namespace braid::engine {
namespace {

using Context = InferContext;

absl::Status Mismatch(const Context& context, std::string_view what) {
  return Invalid(what, ": ", context.ShapeText(0), " x ", context.ShapeText(1));
}

// Also serves WideMatMul, and FusedMatMul, whose further inputs a rewrite has proved to fit.
absl::Status InferMatMul(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 3, Context::kNumbers));
  const MaybeDims& a = context.shape(0);
  const MaybeDims& b = context.shape(1);
  if ((a && a->empty()) || (b && b->empty())) return Mismatch(context, "an operand is a scalar");
  const DType dtype = context.node().op == "WideMatMul" ? kFloat32 : context.dtype(0);
  if (!a || !b) {
    context.SetOutput(0, dtype, std::nullopt);
    return absl::OkStatus();
  }
  // A vector is a row on the left and a column on the right, and its added axis is dropped.
  const bool a_is_matrix = a->size() > 1;
  const bool b_is_matrix = b->size() > 1;
  const auto a_batch_end = a->end() - (a_is_matrix ? 2 : 1);
  const auto b_batch_end = b->end() - (b_is_matrix ? 2 : 1);
  if (!context.Unify(a->back(), *b_batch_end)) return Mismatch(context, "inner dimensions differ");
  absl::StatusOr<Dims> shape =
      BroadcastShapes(Dims(a->begin(), a_batch_end), Dims(b->begin(), b_batch_end));
  if (!shape.ok()) return Mismatch(context, "batch dimensions do not broadcast");
  if (a_is_matrix) shape->push_back(*a_batch_end);
  if (b_is_matrix) shape->push_back(b->back());
  if (const MaybeDims residual = context.has_input(3) ? context.shape(3) : std::nullopt;
      residual && !context.UnifyShapes(*shape, *residual)) {
    return Invalid("cannot add ", context.ShapeText(3), " to the product ", DimsToString(*shape));
  }
  context.SetOutput(0, dtype, *std::move(shape));
  return absl::OkStatus();
}

absl::Status InferGemm(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 2, Context::kNumbers));
  Dims b = context.shape(1).value_or(context.FreshDims(2));
  if (b.size() != 2) return Mismatch(context, "B must be a matrix");
  if (!context.shape(0)) return SetResult(context, std::nullopt);
  Dims shape = context.shape(0).value();
  if (shape.empty()) return Mismatch(context, "A is a scalar");
  if (context.node().Int("transA") != 0 && shape.size() > 1)
    std::swap(shape.back(), shape.end()[-2]);
  if (context.node().Int("transB") != 0) std::swap(b[0], b[1]);
  if (!context.Unify(shape.back(), b[0])) {
    return Invalid("inner dimensions differ: ", DimsToString(shape), " x ", DimsToString(b));
  }
  shape.back() = b[1];
  if (context.has_input(2) && !MayBroadcastTo(context.shape(2).value_or(Dims()), shape)) {
    return Invalid("C ", context.ShapeText(2), " does not broadcast to ", DimsToString(shape));
  }
  context.SetOutput(0, context.dtype(0), shape);
  return absl::OkStatus();
}

absl::Status InferGroupedMatMul(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 1, Context::kFloats));
  BRAID_RETURN_IF_ERROR(context.RequireType(2, Context::kIndices));
  if (context.has_input(3) && context.dtype(3) != context.dtype(0)) {
    return Invalid("the bias differs in type from the input");
  }
  BRAID_ASSIGN_OR_RETURN(const Dims x, context.Ranked(0, 2));
  BRAID_ASSIGN_OR_RETURN(Dims weights, context.Ranked(1, 3));
  BRAID_ASSIGN_OR_RETURN(const Dims groups, context.Ranked(2, 2));
  if (context.node().Int("transB") != 0) std::swap(weights[1], weights[2]);
  if (!context.Unify(x[1], weights[1])) return Mismatch(context, "inner dimensions differ");
  BRAID_RETURN_IF_ERROR(context.RequireShape(2, {x[0], groups[1]}));
  BRAID_RETURN_IF_ERROR(context.RequireShape(3, {weights[0], weights[2]}));
  return SetResult(context, Dims{x[0], groups[1], weights[2]});
}

// A rewrite has proved that the operands fit.
absl::Status InferFusedAttention(Context& context) {
  // A float32 mask may serve any type, since its values may not fit in 16 bits.
  const bool wide_mask = context.has_input(3) && context.dtype(3) == kFloat32;
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, wide_mask ? 2 : 3, Context::kFloats));
  BRAID_RETURN_IF_ERROR(context.RequireType(4, Context::kBools));
  for (int index : {5, 6}) {
    if (context.has_input(index) && context.dtype(index) != kInt64) {
      return Invalid("offsets and lengths must be int64");
    }
  }
  BRAID_ASSIGN_OR_RETURN(const MaybeDims scores,
                         context.ShapeAs("MatMul", {context.shape(0), context.shape(1)}));
  BRAID_ASSIGN_OR_RETURN(const MaybeDims shape,
                         context.ShapeAs("MatMul", {scores, context.shape(2)}));
  context.SetOutput(0, context.dtype(0), shape);
  return absl::OkStatus();
}

double AttentionFlops(const Graph& graph, const Node& node) {
  constexpr double kSoftmaxFlops = 30;
  const auto last = [&](int input) {
    return static_cast<double>(ConcreteShape(graph, node.inputs[input]).back());
  };
  return last(1) * (2 * last(0) + kSoftmaxFlops + 2 * last(2)) / last(2);
}

double MatMulFlops(const Graph& graph, const Node& node) {
  return 2 * static_cast<double>(ConcreteShape(graph, node.inputs[0]).back());
}

}  // namespace

std::vector<Schema> MatMulSchemas() {
  return {
      {.op = "MatMul",
       .min_inputs = 2,
       .max_inputs = 2,
       .infer = InferMatMul,
       .flops_per_element = MatMulFlops,
       .traits = Schema::kMatMul,
       .operands = {"a", "b"},
       .sharding = shard::MatMul,
       .with_epilogue = "FusedMatMul"},
      {.op = "FusedMatMul",
       .kind = Schema::kFused,
       .min_inputs = 2,
       .max_inputs = kMaxEpilogueInputs,
       .attributes = WithChain({{"activation", "none"}}),
       .infer = InferMatMul,
       .flops_per_element = MatMulFlops,
       .traits = Schema::kMatMul,
       .operands = {"a", "b", "bias", "residual"},
       .sharding = shard::MatMul,
       .with_epilogue = "FusedMatMul"},
      // 16-bit factors, and a float32 result.
      {.op = "WideMatMul",
       .kind = Schema::kFused,
       .min_inputs = 2,
       .max_inputs = 2,
       .infer = InferMatMul,
       .flops_per_element = MatMulFlops,
       .traits = Schema::kMatMul | Schema::kKeepsTypes,
       .operands = {"a", "b"}},
      {.op = "FusedAttention",
       .kind = Schema::kComposite,
       .min_inputs = 3,
       .max_inputs = 7,
       // Tuning files hold a node's attributes, so those that it need not have stay out.
       .attributes = {{"scale", 1.0F},
                      {"fill", 0.0F},
                      AttributeSpec::Switch("zero_nans", false),
                      {"zero_empty_rows", 0, AttributeSpec::kOptional},
                      {"is_causal", 0, AttributeSpec::kOptional},
                      {"window", 0, AttributeSpec::kOptional}},
       .infer = InferFusedAttention,
       .flops_per_element = AttentionFlops,
       .traits = Schema::kAttention | Schema::kInternal,
       .operands = {"q", "k", "v", "mask", "keep", "offsets", "lengths"},
       .sharding = shard::BeforeMatrices},
      {.op = "Gemm",
       .kind = Schema::kComposite,
       .min_inputs = 2,
       .max_inputs = 3,
       .attributes = {{"alpha", 1.0F}, {"beta", 1.0F}, {"transA", 0}, {"transB", 0}},
       .infer = InferGemm},
      {.op = "GroupedMatMul",
       .kind = Schema::kComposite,
       .min_inputs = 3,
       .max_inputs = 4,
       .attributes = {{"transB", 0}},
       .infer = InferGroupedMatMul,
       .flops_per_element = MatMulFlops},
  };
}

}  // namespace braid::engine
