// Attention, and the other operators of a language model that mix its tokens or mark their places.

#include <string>

#include "engine/ops/families.h"
#include "engine/ops/infer_context.h"
#include "engine/ops/requirements.h"
#include "engine/ops/sharding.h"

namespace braid::engine {
namespace {

using Context = InferContext;

// The input as [batch, heads, tokens, size], which it is already or has packed in its last axis.
absl::StatusOr<Dims> Heads(Context& context, int index, bool packed, std::string_view count) {
  BRAID_ASSIGN_OR_RETURN(Dims dims, context.Ranked(index, packed ? 3 : 4));
  if (!packed) return dims;
  BRAID_ASSIGN_OR_RETURN(const int64_t heads, context.Count(count));
  BRAID_ASSIGN_OR_RETURN(const Dim size, EqualPart(dims[2], heads, "heads"));
  return Dims{dims[0], heads, dims[1], size};
}

struct Operands {
  Dims q;
  Dims k;
  Dims v;
};

// Keys and values have as many heads, unless `value_heads` names another attribute.
absl::StatusOr<Operands> ReadOperands(Context& context, bool packed,
                                      std::string_view value_heads = "kv_num_heads") {
  BRAID_ASSIGN_OR_RETURN(const Dims q, Heads(context, 0, packed, "q_num_heads"));
  BRAID_ASSIGN_OR_RETURN(const Dims k, Heads(context, 1, packed, "kv_num_heads"));
  BRAID_ASSIGN_OR_RETURN(const Dims v, Heads(context, 2, packed, value_heads));
  if (!context.UnifyShapes({q[0], q[3], k[0], k[2]}, {k[0], k[3], v[0], v[2]}) ||
      (!packed && !context.Unify(k[1], v[1]))) {
    return Invalid("query ", context.ShapeText(0), ", key ", context.ShapeText(1), " and value ",
                   context.ShapeText(2), " do not fit together");
  }
  if (k[1].is_number()) BRAID_RETURN_IF_ERROR(EqualPart(q[1], k[1].number(), "groups").status());
  return Operands{q, k, v};
}

absl::Status CheckMask(Context& context, Dims scores) {
  if (!context.has_input(3)) return absl::OkStatus();
  const MaybeDims& mask = context.shape(3);
  if (!mask) return absl::OkStatus();
  if (mask->empty()) return Invalid("the mask is a scalar");
  // It may stop short of the last keys.
  const Dim missing = scores.back() - mask->back();
  if (missing.is_number() && missing.number() > 0) scores.back() = mask->back();
  return context.RequireBroadcast(3, scores);
}

absl::Status InferAttention(Context& context) {
  const Node& node = context.node();
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 1, Context::kFloats));
  BRAID_RETURN_IF_ERROR(context.RequireType(2, Context::kFloats));
  BRAID_RETURN_IF_ERROR(context.RequireType(6, Context::kIndices));
  if (context.has_input(4) != context.has_input(5)) {
    return Invalid("past_key and past_value must come together");
  }
  if (context.has_input(4) &&
      (context.dtype(4) != context.dtype(1) || context.dtype(5) != context.dtype(2))) {
    return Invalid("the past keys or values differ in type from the new ones");
  }
  if (const int64_t mode = node.Int("qk_matmul_output_mode"); mode < 0 || mode > 3) {
    return Invalid("qk_matmul_output_mode ", mode, " is out of range");
  }
  for (std::string_view side : {"left_window_size", "right_window_size"}) {
    if (node.Int(side) < -1)
      return Invalid(side, " is ", node.Int(side), ", but must be at least -1");
  }
  const DType dtypes[] = {context.dtype(0), context.dtype(1), context.dtype(2), context.dtype(0)};
  const MaybeDims& query = context.shape(0);
  if (!query) {
    for (int i = 0; i < 4; ++i) context.SetOutput(i, dtypes[i], std::nullopt);
    return absl::OkStatus();
  }
  const bool packed = query->size() == 3;
  BRAID_ASSIGN_OR_RETURN(const Operands operands, ReadOperands(context, packed));
  const auto& [q, k, v] = operands;
  BRAID_ASSIGN_OR_RETURN(const Dims past, context.Ranked(4, 4));
  BRAID_RETURN_IF_ERROR(context.RequireShape(4, {k[0], k[1], past[2], k[3]}));
  BRAID_RETURN_IF_ERROR(context.RequireShape(5, {k[0], k[1], past[2], v[3]}));
  BRAID_RETURN_IF_ERROR(context.RequireShape(6, {q[0]}));
  const Dim total = context.has_input(4) ? past[2] + k[2] : k[2];
  const Dims scores = {q[0], q[1], q[2], total};
  BRAID_RETURN_IF_ERROR(CheckMask(context, scores));
  const Dims shapes[] = {packed ? Dims{q[0], q[2], q[1] * v[3]} : Dims{q[0], q[1], q[2], v[3]},
                         {q[0], k[1], total, k[3]},
                         {q[0], k[1], total, v[3]},
                         scores};
  for (int i = 0; i < 4; ++i) context.SetOutput(i, dtypes[i], shapes[i]);
  return absl::OkStatus();
}

// A node with a modifier is imported as two: the first gives its scores as output 1, and the second
// takes the finished weights as input 3.
absl::Status InferFlexAttention(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 2, Context::kFloats));
  BRAID_ASSIGN_OR_RETURN(const DType precision,
                         TypeNamedBy(context, "softmax_precision",
                                     context.dtype(0) == kFloat64 ? kFloat64 : kFloat32));
  if (!IsFloat(precision)) return Invalid("softmax_precision must be a floating-point type");
  BRAID_ASSIGN_OR_RETURN(const Operands operands, ReadOperands(context, /*packed=*/false));
  const auto& [q, k, v] = operands;
  const Dims scores = {q[0], q[1], q[2], k[2]};
  if (context.has_input(3) &&
      (context.dtype(3) != precision || !context.RequireShape(3, scores).ok())) {
    return Invalid("score_mod and prob_mod must keep the type and the shape of their input");
  }
  context.SetOutput(1, precision, scores);
  return SetResult(context, Dims{q[0], q[1], q[2], v[3]});
}

absl::Status InferRotaryEmbedding(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 2, Context::kFloats));
  BRAID_RETURN_IF_ERROR(context.RequireType(3, Context::kIndices));
  const MaybeDims& shape = context.shape(0);
  context.SetOutput(0, context.dtype(0), shape);
  if (!shape) return absl::OkStatus();
  BRAID_ASSIGN_OR_RETURN(const Dims x, Heads(context, 0, shape->size() == 3, "num_heads"));
  const int64_t given = context.node().Int("rotary_embedding_dim");
  if (given < 0 || (x[3].is_number() && given > x[3].number())) {
    return Invalid("rotary_embedding_dim ", given, " is out of range");
  }
  BRAID_ASSIGN_OR_RETURN(const Dim half, EqualPart(given > 0 ? given : x[3], 2, "halves"));
  BRAID_ASSIGN_OR_RETURN(Dims cache, context.Ranked(1, context.has_input(3) ? 2 : 3));
  cache.back() = half;
  for (int index : {1, 2}) BRAID_RETURN_IF_ERROR(context.RequireShape(index, cache));
  if (!context.has_input(3)) return context.RequireBroadcast(1, {x[0], x[2], half});
  BRAID_RETURN_IF_ERROR(context.Ranked(3, 2).status());
  return context.RequireBroadcast(3, {x[0], x[2]});
}

absl::Status InferFusedRotaryEmbedding(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 2, Context::kFloats));
  BRAID_RETURN_IF_ERROR(context.RequireType(3, Context::kIndices));
  context.SetOutput(0, context.dtype(0), std::nullopt);
  for (int index = 0; index < context.input_count(); ++index) {
    if (!context.has_input(index)) continue;
    if (!context.shape(index)) return absl::OkStatus();
    if (context.shape(index)->empty()) return Invalid("input ", index, " is a scalar");
  }
  Dims shape = context.shape(0).value();
  const Dims cos = context.shape(1).value();
  const Dims sin = context.shape(2).value();
  const Dim rest = shape.back() - cos.back() * (context.node().Int("per_element") != 0 ? 1 : 2);
  if ((rest.is_number() && rest.number() < 0) || !context.Unify(cos.back(), sin.back()) ||
      (context.has_input(3) && (cos.size() != 2 || !context.UnifyShapes(cos, sin)))) {
    return Invalid("cos ", context.ShapeText(1), " and sin ", context.ShapeText(2),
                   " do not fit heads of ", shape.back().ToString());
  }
  for (Dims rows :
       context.has_input(3) ? std::vector<Dims>{context.shape(3).value()} : std::vector{cos, sin}) {
    rows.back() = 1;
    BRAID_ASSIGN_OR_RETURN(shape, BroadcastShapes(shape, rows));
  }
  context.SetOutput(0, context.dtype(0), shape);
  return absl::OkStatus();
}

// Tables that positions index are read whole.
void ShardRotaryEmbedding(ShardingAxes& axes) {
  for (int axis = 0; axis < axes.out_rank() - 1; ++axis) {
    axes.Add(axis);
    for (int index : axes.node.HasInput(3) ? std::vector{0, 3} : std::vector{0, 1, 2}) {
      axes.Broadcast(index);
    }
  }
}

void ShardAppendToCache(ShardingAxes& axes) {
  axes.Add(0, {0, 0, 0});
  axes.Add(1, {1, 1});
}

absl::Status InferAppendToCache(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 1, Context::kFloats));
  if (context.dtype(2) != kInt64) return Invalid("the starts must be int64");
  BRAID_ASSIGN_OR_RETURN(const Dims past, context.Ranked(0, 4));
  BRAID_ASSIGN_OR_RETURN(Dims shape, context.Ranked(1, 4));
  BRAID_RETURN_IF_ERROR(context.RequireShape(0, {shape[0], shape[1], past[2], shape[3]}));
  BRAID_RETURN_IF_ERROR(context.RequireShape(2, {shape[0]}));
  BRAID_ASSIGN_OR_RETURN(const Dim total, context.ReadCount(3, 0));
  shape[2] = Dim::Max(past[2], total);
  context.SetOutput(0, context.dtype(0), shape);
  return absl::OkStatus();
}

// The gate is given just if the rule uses it, and is [batch, tokens, one of two widths].
absl::Status CheckGate(Context& context, int index, bool used, const Dims& q, const Dims& widths) {
  if (context.has_input(index) != used) {
    return Invalid("update_rule \"", context.node().String("update_rule"),
                   used ? "\" needs " : "\" takes no ", index == 4 ? "decay" : "beta");
  }
  BRAID_ASSIGN_OR_RETURN(const Dims gate, context.Ranked(index, 3));
  const bool open = !gate[2].is_number() || !widths[1].is_number();
  return context.RequireShape(index,
                              {q[0], q[2], open || gate[2] == widths[1] ? gate[2] : widths[0]});
}

absl::Status InferLinearAttention(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 2, Context::kFloats));
  for (int index : {3, 4, 5}) BRAID_RETURN_IF_ERROR(context.RequireType(index, Context::kFloats));
  BRAID_RETURN_IF_ERROR(
      context.RequireChoice("update_rule", {"linear", "gated", "delta", "gated_delta"}));
  const bool shares_keys = context.node().Int("v_num_heads") != 0;
  BRAID_ASSIGN_OR_RETURN(
      const Operands operands,
      ReadOperands(context, /*packed=*/true, shares_keys ? "v_num_heads" : "kv_num_heads"));
  const auto& [q, k, v] = operands;
  if (shares_keys && (q[1] != k[1] || v[1].number() % k[1].number() != 0)) {
    return Invalid("v_num_heads must be a multiple of kv_num_heads, which must equal q_num_heads");
  }
  if (!context.Unify(q[2], k[2])) return Invalid("there must be a key for each query");
  const Dims state = {q[0], v[1], k[3], v[3]};
  BRAID_RETURN_IF_ERROR(context.RequireShape(3, state));
  const std::string& rule = context.node().String("update_rule");
  BRAID_RETURN_IF_ERROR(CheckGate(context, 4, rule.starts_with("gated"), q, {v[1], v[1] * k[3]}));
  BRAID_RETURN_IF_ERROR(CheckGate(context, 5, rule.ends_with("delta"), q, {v[1], 1}));
  context.SetOutput(0, context.dtype(0), Dims{q[0], q[2], Dim::Max(q[1], v[1]) * v[3]});
  const DType state_type = context.dtype(context.has_input(3) ? 3 : 0);
  context.SetOutput(1, state_type, state);
  context.SetOutput(2, state_type, Dims{q[0], q[2], v[1], k[3], v[3]});
  return absl::OkStatus();
}

absl::Status InferCausalConv(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 3, Context::kFloats));
  BRAID_RETURN_IF_ERROR(context.RequireChoice("activation", {"none", "silu", "swish"}));
  BRAID_ASSIGN_OR_RETURN(const Dims x, context.Ranked(0, 3));
  BRAID_ASSIGN_OR_RETURN(const Dims w, context.Ranked(1, 3));
  if (w[2] == 0) return Invalid("the kernel is empty");
  BRAID_ASSIGN_OR_RETURN(const int64_t dilation, context.Count("dilation"));
  BRAID_ASSIGN_OR_RETURN(const Dim history, CheckedProduct({w[2] - 1, dilation}));
  const Dims state = {x[0], x[1], history};
  BRAID_RETURN_IF_ERROR(context.RequireShape(1, {x[1], 1, w[2]}));
  BRAID_RETURN_IF_ERROR(context.RequireShape(2, {x[1]}));
  BRAID_RETURN_IF_ERROR(context.RequireShape(3, state));
  context.SetOutput(0, context.dtype(0), x);
  context.SetOutput(1, context.dtype(0), state);
  return absl::OkStatus();
}

}  // namespace

std::vector<Schema> AttentionSchemas() {
  constexpr auto kOptional = AttributeSpec::kOptional;
  return {
      {.op = "Attention",
       .kind = Schema::kComposite,
       .min_inputs = 3,
       .max_inputs = 7,
       .max_outputs = 4,
       .attributes = {AttributeSpec::Switch("is_causal", false),
                      {"q_num_heads", 0, kOptional},
                      {"kv_num_heads", 0, kOptional},
                      {"left_window_size", -1},
                      {"right_window_size", -1},
                      {"qk_matmul_output_mode", 0},
                      {"scale", 0.0F, kOptional},
                      {"softcap", 0.0F},
                      {"softmax_precision", 0, kOptional}},
       .infer = InferAttention},
      {.op = "ai.onnx.preview.FlexAttention",
       .kind = Schema::kComposite,
       .min_inputs = 3,
       .max_inputs = 4,
       .max_outputs = 2,
       .attributes = {{"scale", 0.0F, kOptional}, {"softmax_precision", 0, kOptional}},
       .infer = InferFlexAttention},
      {.op = "RotaryEmbedding",
       .kind = Schema::kComposite,
       .min_inputs = 3,
       .max_inputs = 4,
       .attributes = {AttributeSpec::Switch("interleaved", false),
                      {"num_heads", 0, kOptional},
                      {"rotary_embedding_dim", 0}},
       .infer = InferRotaryEmbedding},
      {.op = "FusedRotaryEmbedding",
       .kind = Schema::kComposite,
       .min_inputs = 3,
       .max_inputs = 4,
       .attributes = {AttributeSpec::Switch("interleaved", false),
                      AttributeSpec::Switch("per_element", false)},
       .infer = InferFusedRotaryEmbedding,
       .traits = Schema::kInternal | Schema::kKeepsRange,
       .sharding = ShardRotaryEmbedding},
      {.op = "AppendToCache",
       .kind = Schema::kComposite,
       .min_inputs = 4,
       .max_inputs = 4,
       .attributes = {{"axis", 2}},
       .shape_inputs = {3},
       .infer = InferAppendToCache,
       .traits = Schema::kInternal | Schema::kKeepsRange | Schema::kExtends,
       .sharding = ShardAppendToCache},
      {.op = "LinearAttention",
       .kind = Schema::kComposite,
       .min_inputs = 3,
       .max_inputs = 6,
       .max_outputs = 3,
       .attributes = {{"chunk_size", 0, kOptional},
                      {"q_num_heads", 0, kOptional},
                      {"kv_num_heads", 0, kOptional},
                      {"v_num_heads", 0},
                      {"scale", 0.0F},
                      {"update_rule", "gated_delta"}},
       .infer = InferLinearAttention},
      {.op = "CausalConvWithState",
       .kind = Schema::kComposite,
       .min_inputs = 2,
       .max_inputs = 4,
       .max_outputs = 2,
       .attributes = {{"activation", "none"}, {"dilation", 1}},
       .infer = InferCausalConv},
  };
}

}  // namespace braid::engine
