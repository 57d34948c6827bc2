// The operators that ONNX Runtime's optimizers write into transformer models.

#include <algorithm>
#include <initializer_list>
#include <utility>
#include <vector>

#include "engine/ops/families.h"
#include "engine/ops/infer_context.h"
#include "engine/ops/quantized_operands.h"
#include "engine/ops/requirements.h"

namespace braid::engine {
namespace {

using Context = InferContext;

using Named = std::initializer_list<std::pair<int, std::string_view>>;

absl::Status RefuseInputs(const Context& context, Named inputs) {
  for (const auto& [index, name] : inputs) {
    if (context.has_input(index)) return Unsupported(name, " is not supported");
  }
  return absl::OkStatus();
}

absl::Status RefuseSwitches(const Context& context, std::initializer_list<std::string_view> names) {
  for (std::string_view name : names) {
    if (context.node().Int(name) > 0) return Unsupported(name, " is not supported");
  }
  return absl::OkStatus();
}

absl::Status RequireTypes(const Context& context, std::initializer_list<int> inputs,
                          Context::TypeClass type_class) {
  for (int index : inputs) BRAID_RETURN_IF_ERROR(context.RequireType(index, type_class));
  return absl::OkStatus();
}

absl::Status InferBiasedGelu(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 1, Context::kFloats));
  const MaybeDims& shape = context.shape(0);
  if (shape) BRAID_RETURN_IF_ERROR(context.RequireBroadcast(1, *shape));
  context.SetOutput(0, context.dtype(0), shape);
  return absl::OkStatus();
}

absl::Status InferFusedMatMul(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 1, Context::kFloats));
  const auto operand = [&](int index, const std::string& side) {
    MaybeDims shape = context.shape(index);
    if (!shape || shape->size() < 2) return shape;
    if (context.node().Int("transBatch" + side) != 0) {
      std::rotate(shape->begin(), shape->begin() + 1, shape->end() - 1);
    }
    if (context.node().Int("trans" + side) != 0) std::swap(shape->end()[-1], shape->end()[-2]);
    return shape;
  };
  BRAID_ASSIGN_OR_RETURN(const MaybeDims shape,
                         context.ShapeAs("MatMul", {operand(0, "A"), operand(1, "B")}));
  context.SetOutput(0, context.dtype(0), shape);
  return absl::OkStatus();
}

absl::Status InferSkipLayerNorm(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 4, Context::kFloats));
  const MaybeDims& shape = context.shape(0);
  MaybeDims statistics;
  if (shape) {
    if (shape->empty()) return Invalid("the input is a scalar");
    BRAID_RETURN_IF_ERROR(context.RequireBroadcast(1, *shape));
    for (int index : {2, 3, 4}) BRAID_RETURN_IF_ERROR(context.RequireShape(index, {shape->back()}));
    statistics.emplace(*shape).back() = 1;
  }
  for (int index : {0, 3}) context.SetOutput(index, context.dtype(0), shape);
  for (int index : {1, 2}) context.SetOutput(index, kFloat32, statistics);
  return absl::OkStatus();
}

// What EmbedLayerNormalization shares with its quantized form: the first eight inputs.
absl::Status InferEmbeddings(Context& context, DType result) {
  if (context.has_input(1) != context.has_input(4)) {
    return Invalid("segment_ids and segment_embedding must come together");
  }
  BRAID_RETURN_IF_ERROR(RequireTypes(context, {0, 1, 7}, Context::kIndices));
  BRAID_ASSIGN_OR_RETURN(const Dims ids, context.Ranked(0, 2));
  BRAID_ASSIGN_OR_RETURN(const Dims words, context.Ranked(2, 2));
  for (int index : {1, 7}) BRAID_RETURN_IF_ERROR(context.RequireShape(index, ids));
  for (int index : {3, 4})
    BRAID_RETURN_IF_ERROR(context.RequireShape(index, {context.Fresh(), words[1]}));
  for (int index : {5, 6}) BRAID_RETURN_IF_ERROR(context.RequireShape(index, {words[1]}));
  for (int index : {0, 2}) context.SetOutput(index, result, Dims{ids[0], ids[1], words[1]});
  context.SetOutput(1, kInt32, Dims{ids[0]});
  return absl::OkStatus();
}

absl::Status InferEmbedLayerNorm(Context& context) {
  BRAID_RETURN_IF_ERROR(RequirePresent(context, {2, 3, 5, 6}));
  BRAID_RETURN_IF_ERROR(context.RequireSameType(2, 6, Context::kFloats));
  BRAID_RETURN_IF_ERROR(InferEmbeddings(context, context.dtype(2)));
  BRAID_RETURN_IF_ERROR(context.RequireType(8, Context::kIndices));
  const MaybeDims& ids = context.shape(0);
  return ids ? context.RequireBroadcast(8, *ids) : absl::OkStatus();
}

// The scales of inputs 2 to 6 start at 8, and their zero points at 13.
absl::Status InferQuantizedEmbedLayerNorm(Context& context) {
  for (int index = 2; index <= 6; ++index) {
    if (index == 4 && !context.has_input(index)) continue;
    BRAID_RETURN_IF_ERROR(RequirePresent(context, {index, index + 6}));
    BRAID_RETURN_IF_ERROR(RequirePerTensor(context, {index, index + 6, index + 11}));
  }
  return InferEmbeddings(context, kFloat32);
}

// A mask gives each sequence's length, marks its keys, or marks its keys for each query.
absl::Status CheckMaskAndBias(Context& context, int mask, int bias, const Dims& scores) {
  BRAID_RETURN_IF_ERROR(context.RequireType(mask, Context::kIndices));
  BRAID_RETURN_IF_ERROR(context.RequireType(bias, Context::kFloats));
  BRAID_RETURN_IF_ERROR(context.RequireBroadcast(bias, scores));
  const MaybeDims shape = context.has_input(mask) ? context.shape(mask) : std::nullopt;
  if (!shape) return absl::OkStatus();
  if (shape->size() == 2) return context.RequireBroadcast(mask, {scores[0], scores[3]});
  if (shape->size() == 3) return context.RequireBroadcast(mask, {scores[0], scores[2], scores[3]});
  if (context.UnifyShapes(*shape, {scores[0]})) return absl::OkStatus();
  return Unsupported("a mask of ", context.ShapeText(mask), " is not supported for scores of ",
                     DimsToString(scores));
}

// What Attention shares with QAttention, given where each has its past, its mask and its scores'
// bias. The first three inputs project the queries, keys and values at once.
absl::Status InferProjectedAttention(Context& context, DType result, int cache, int mask,
                                     int bias) {
  BRAID_RETURN_IF_ERROR(RefuseSwitches(context, {"do_rotary", "past_present_share_buffer"}));
  BRAID_RETURN_IF_ERROR(context.RequireType(cache, Context::kFloats));
  BRAID_ASSIGN_OR_RETURN(const int64_t heads, context.Count("num_heads"));
  BRAID_ASSIGN_OR_RETURN(const Dims x, context.Ranked(0, 3));
  BRAID_ASSIGN_OR_RETURN(const Dims weights, context.Ranked(1, 2));
  Dims widths = ToDims(context.node().Ints("qkv_hidden_sizes"));
  if (widths.empty()) widths.assign(3, Dim::FloorDiv(weights[1], 3));
  if (widths.size() != 3 || widths[0] != widths[1] || !widths[0].IsNonNegative() ||
      !widths[2].IsNonNegative()) {
    return Invalid("qkv_hidden_sizes must be three sizes, of which the first two are equal");
  }
  const Dim width = widths[0] * 2 + widths[2];
  BRAID_RETURN_IF_ERROR(context.RequireShape(1, {x[2], width}));
  BRAID_RETURN_IF_ERROR(context.RequireShape(2, {width}));
  BRAID_ASSIGN_OR_RETURN(const Dim size, EqualPart(widths[0], heads, "heads"));
  BRAID_RETURN_IF_ERROR(EqualPart(widths[2], heads, "heads").status());
  if ((context.has_input(cache) || context.node().HasOutput(1)) && widths[0] != widths[2]) {
    return Invalid("a past or a present needs keys and values of one size");
  }
  BRAID_ASSIGN_OR_RETURN(const Dims past, context.Ranked(cache, 5));
  BRAID_RETURN_IF_ERROR(context.RequireShape(cache, {2, x[0], heads, past[3], size}));
  const Dim total = context.has_input(cache) ? past[3] + x[1] : x[1];
  context.SetOutput(0, result, Dims{x[0], x[1], widths[2]});
  context.SetOutput(1, result, Dims{2, x[0], heads, total, size});
  return CheckMaskAndBias(context, mask, bias, {x[0], heads, x[1], total});
}

absl::Status InferPackedAttention(Context& context) {
  BRAID_RETURN_IF_ERROR(RefuseInputs(context, {{6, "past_sequence_length"}}));
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 2, Context::kFloats));
  return InferProjectedAttention(context, context.dtype(0), 4, 3, 5);
}

absl::Status InferQuantizedAttention(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(2, Context::kFloats));
  BRAID_RETURN_IF_ERROR(RequirePerTensor(context, {0, 3, 6}));
  BRAID_RETURN_IF_ERROR(RequireFactor(context, {1, 4, 7}, /*left=*/false));
  return InferProjectedAttention(context, context.dtype(2), 8, 5, QuantizedInputs::kAbsent);
}

// Keys or values, as [batch, heads, tokens, size]. Those of cross-attention may be so already.
absl::StatusOr<Dims> SplitHeads(Context& context, int index, int64_t heads) {
  if (const MaybeDims& shape = context.shape(index); shape && shape->size() == 4) return *shape;
  if (!context.shape(index)) return context.FreshDims(4);
  BRAID_ASSIGN_OR_RETURN(const Dims packed, context.Ranked(index, 3));
  BRAID_ASSIGN_OR_RETURN(const Dim size, EqualPart(packed[2], heads, "heads"));
  return Dims{packed[0], heads, packed[1], size};
}

absl::Status InferMultiHeadAttention(Context& context) {
  BRAID_RETURN_IF_ERROR(
      RefuseInputs(context, {{8, "past_sequence_length"}, {9, "cache_indirection"}}));
  if (!context.has_input(1) || !context.has_input(2)) {
    return Unsupported("queries, keys and values that are packed together are not supported");
  }
  if (context.has_input(6) != context.has_input(7)) {
    return Invalid("past_key and past_value must come together");
  }
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 3, Context::kFloats));
  BRAID_RETURN_IF_ERROR(RequireTypes(context, {6, 7}, Context::kFloats));
  BRAID_ASSIGN_OR_RETURN(const int64_t heads, context.Count("num_heads"));
  BRAID_ASSIGN_OR_RETURN(const Dims q, context.Ranked(0, 3));
  BRAID_ASSIGN_OR_RETURN(const Dim size, EqualPart(q[2], heads, "heads"));
  BRAID_ASSIGN_OR_RETURN(const Dims k, SplitHeads(context, 1, heads));
  BRAID_ASSIGN_OR_RETURN(const Dims v, SplitHeads(context, 2, heads));
  if (!context.UnifyShapes(k, {q[0], heads, v[2], size}) ||
      !context.UnifyShapes(v, {q[0], heads, v[2], v[3]})) {
    return Invalid("query ", context.ShapeText(0), ", key ", context.ShapeText(1), " and value ",
                   context.ShapeText(2), " do not fit together");
  }
  BRAID_RETURN_IF_ERROR(context.RequireShape(3, {q[2] * 2 + v[3] * heads}));
  BRAID_ASSIGN_OR_RETURN(const Dims past, context.Ranked(6, 4));
  const Dim total = context.has_input(6) ? past[2] + k[2] : k[2];
  for (int index : {1, 2}) {
    const Dim& own = index == 1 ? size : v[3];
    BRAID_RETURN_IF_ERROR(context.RequireShape(5 + index, {q[0], heads, past[2], own}));
    context.SetOutput(index, context.dtype(0), Dims{q[0], heads, total, own});
  }
  context.SetOutput(0, context.dtype(0), Dims{q[0], q[1], v[3] * heads});
  return CheckMaskAndBias(context, 4, 5, {q[0], heads, q[1], total});
}

absl::Status CheckGroupQueryInputs(const Context& context) {
  BRAID_RETURN_IF_ERROR(RefuseSwitches(context, {"smooth_softmax", "qk_output"}));
  BRAID_RETURN_IF_ERROR(RefuseInputs(
      context, {{11, "head_sink"}, {12, "a quantized cache"}, {13, "a quantized cache"}}));
  if (!context.has_input(5) || !context.has_input(6)) {
    return Invalid("seqlens_k and total_sequence_length are required");
  }
  for (int index : {1, 3, 7, 14}) {
    if (context.has_input(index) == context.has_input(index + 1)) continue;
    return Invalid("inputs ", index, " and ", index + 1, " must come together");
  }
  if (context.node().Int("do_rotary") != 0 && !context.has_input(7)) {
    return Invalid("do_rotary needs cos_cache and sin_cache");
  }
  if (context.node().Int("local_window_size") == 0) return Invalid("local_window_size is 0");
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 4, Context::kFloats));
  BRAID_RETURN_IF_ERROR(RequireTypes(context, {7, 8, 10, 14, 15}, Context::kFloats));
  return RequireTypes(context, {5, 9}, Context::kIndices);
}

// Such a KV cache keeps its length, and drops the tokens that the window has left.
absl::Status CheckWindowedCache(const Context& context, const Dim& capacity) {
  BRAID_RETURN_IF_ERROR(RefuseInputs(context, {{10, "attention_bias with sliding_window_cache"}}));
  const int64_t window = context.node().Int("local_window_size");
  if (window < 1 || !context.has_input(3)) {
    return Invalid("sliding_window_cache needs local_window_size and a past");
  }
  if (!SurelyLess(capacity, window)) return absl::OkStatus();
  return Invalid("with sliding_window_cache the past is the whole buffer, and needs room for ",
                 window, " tokens, not ", capacity.ToString());
}

absl::Status InferGroupQueryAttention(Context& context) {
  BRAID_RETURN_IF_ERROR(CheckGroupQueryInputs(context));
  BRAID_ASSIGN_OR_RETURN(const int64_t heads, context.Count("num_heads"));
  BRAID_ASSIGN_OR_RETURN(const int64_t groups, context.Count("kv_num_heads"));
  BRAID_RETURN_IF_ERROR(EqualPart(heads, groups, "groups").status());
  BRAID_ASSIGN_OR_RETURN(const Dims q, context.Ranked(0, 3));
  BRAID_ASSIGN_OR_RETURN(
      const Dim size, EqualPart(q[2], context.has_input(1) ? heads : heads + 2 * groups, "heads"));
  BRAID_ASSIGN_OR_RETURN(const Dims past, context.Ranked(3, 4));
  BRAID_ASSIGN_OR_RETURN(const Dim total, context.ReadCount(6, 1));
  if (const Dim earlier = total - q[1]; earlier.is_number() && earlier.number() < 0) {
    return Invalid("total_sequence_length is less than the query's length");
  }
  BRAID_RETURN_IF_ERROR(context.Ranked(7, 2).status());
  BRAID_RETURN_IF_ERROR(context.RequireBroadcast(10, {q[0], heads, q[1], total}));
  // A past that has room for the new tokens keeps its length.
  Dim room = context.has_input(3) ? Dim::Max(past[2], total) : total;
  if (context.node().Int("sliding_window_cache") != 0) {
    BRAID_RETURN_IF_ERROR(CheckWindowedCache(context, past[2]));
    room = past[2];
  }
  for (int index : {1, 2}) {
    BRAID_RETURN_IF_ERROR(context.RequireShape(index, {q[0], q[1], size * groups}));
    BRAID_RETURN_IF_ERROR(context.RequireShape(index + 2, {q[0], groups, past[2], size}));
    BRAID_RETURN_IF_ERROR(context.RequireShape(index + 13, {size}));
    context.SetOutput(index, context.dtype(0), Dims{q[0], groups, room, size});
  }
  context.SetOutput(0, context.dtype(0), Dims{q[0], q[1], size * heads});
  return absl::OkStatus();
}

}  // namespace

std::vector<Schema> MicrosoftSchemas() {
  constexpr auto kSwitch = AttributeSpec::Switch;
  const AttributeSpec heads = {"num_heads", 0, AttributeSpec::kRequired};
  const AttributeSpec filter = {"mask_filter_value", -10000.0F};
  const AttributeSpec scale = {"scale", 0.0F};  // 0 stands for 1 / sqrt(head size).
  const std::vector<AttributeSpec> embedding = {{"epsilon", 1e-12F}, {"mask_index_type", 1}};
  const std::vector<AttributeSpec> projected = {heads,
                                                filter,
                                                scale,
                                                kSwitch("unidirectional", false),
                                                kSwitch("do_rotary", false),
                                                kSwitch("past_present_share_buffer", false),
                                                {"rotary_embedding_dim", 0},
                                                {"qkv_hidden_sizes", std::vector<int64_t>()}};
  std::vector<Schema> schemas = {
      {.op = "com.microsoft.QuickGelu",
       .attributes = {{"alpha", 1.702F}},
       .infer = InferBiasedGelu},
      {.op = "com.microsoft.Gelu", .infer = InferBiasedGelu},
      {.op = "com.microsoft.BiasGelu", .min_inputs = 2, .max_inputs = 2, .infer = InferBiasedGelu},
      {.op = "com.microsoft.FastGelu", .max_inputs = 2, .infer = InferBiasedGelu},
      {.op = "com.microsoft.FusedMatMul",
       .min_inputs = 2,
       .max_inputs = 2,
       .attributes =
           {{"alpha", 1.0F}, {"transA", 0}, {"transB", 0}, {"transBatchA", 0}, {"transBatchB", 0}},
       .infer = InferFusedMatMul},
      {.op = "com.microsoft.SkipLayerNormalization",
       .min_inputs = 3,
       .max_inputs = 5,
       .max_outputs = 4,
       .attributes = {{"epsilon", 1e-12F}},
       .infer = InferSkipLayerNorm},
      {.op = "com.microsoft.SkipSimplifiedLayerNormalization",
       .min_inputs = 3,
       .max_inputs = 4,
       .max_outputs = 4,
       .attributes = {{"epsilon", 1e-12F}},
       .infer = InferSkipLayerNorm},
      {.op = "com.microsoft.QEmbedLayerNormalization",
       .max_inputs = 18,
       .max_outputs = 3,
       .attributes = embedding,
       .infer = InferQuantizedEmbedLayerNorm,
       .operands = {"ids", "segment_ids", "words", "positions", "segments", "gamma", "beta", "mask",
                    "word_scale", "position_scale", "segment_scale", "gamma_scale", "beta_scale"}},
      {.op = "com.microsoft.EmbedLayerNormalization",
       .max_inputs = 9,
       .max_outputs = 3,
       .attributes = embedding,
       .infer = InferEmbedLayerNorm},
      {.op = "com.microsoft.Attention",
       .min_inputs = 2,
       .max_inputs = 7,
       .max_outputs = 2,
       .attributes = projected,
       .infer = InferPackedAttention},
      {.op = "com.microsoft.QAttention",
       .min_inputs = 5,
       .max_inputs = 9,
       .max_outputs = 2,
       .attributes = projected,
       .infer = InferQuantizedAttention,
       .operands = {"a", "b", "bias", "a_scale", "b_scale"}},
      {.op = "com.microsoft.MultiHeadAttention",
       .max_inputs = 10,
       .max_outputs = 3,
       .attributes = {heads, filter, scale, kSwitch("unidirectional", false)},
       .infer = InferMultiHeadAttention},
      {.op = "com.microsoft.GroupQueryAttention",
       .max_inputs = 16,
       .max_outputs = 3,
       .attributes = {heads,
                      scale,
                      {"kv_num_heads", 0, AttributeSpec::kRequired},
                      {"softcap", 0.0F},
                      {"local_window_size", -1},
                      kSwitch("do_rotary", false),
                      kSwitch("rotary_interleaved", false),
                      kSwitch("sliding_window_cache", false),
                      {"qk_norm_epsilon", 1e-6F},
                      {"smooth_softmax", 0},
                      {"qk_output", 0},
                      {"k_quant_type", "NONE"},
                      {"v_quant_type", "NONE"},
                      {"kv_cache_bit_width", 0}},
       .shape_inputs = {6},
       .infer = InferGroupQueryAttention},
  };
  for (Schema& schema : schemas) schema.kind = Schema::kComposite;
  return schemas;
}

}  // namespace braid::engine
