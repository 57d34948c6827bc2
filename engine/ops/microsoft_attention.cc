// ONNX Runtime's attention operators.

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

// A mask marks each sequence's keys, or marks them for each query or for each position. Or it lists
// each sequence's end, and then nothing, their starts, or two lists of offsets that add nothing.
absl::Status CheckMaskAndBias(Context& context, int mask, int bias, const Dims& scores) {
  BRAID_RETURN_IF_ERROR(context.RequireType(mask, Context::kIndices));
  BRAID_RETURN_IF_ERROR(context.RequireType(bias, Context::kFloats));
  BRAID_RETURN_IF_ERROR(context.RequireBroadcast(bias, scores));
  const MaybeDims shape = context.has_input(mask) ? context.shape(mask) : std::nullopt;
  if (!shape) return absl::OkStatus();
  if (shape->size() == 2) return context.RequireBroadcast(mask, {scores[0], scores[3]});
  if (shape->size() == 3) return context.RequireBroadcast(mask, {scores[0], scores[2], scores[3]});
  if (shape->size() == 4) {
    if (!SurelyLess((*shape)[3], scores[3])) {
      return context.RequireShape(mask, {scores[0], 1, (*shape)[3], (*shape)[3]});
    }
  } else if (shape->size() == 1) {
    const Dim& count = shape->front();
    if (!count.is_number() || !scores[0].is_number() || count == scores[0] ||
        count == scores[0] * 2 || count == scores[0] * 3 + 2) {
      return absl::OkStatus();
    }
  }
  return Invalid("a mask of ", context.ShapeText(mask), " does not fit scores of ",
                 DimsToString(scores));
}

// How many keys the queries see, and how many the present has room for.
struct CacheLengths {
  Dim total;
  Dim room;
};

// Input `used`, if it is given, tells how much of the past is filled. The present then has the
// past's length.
absl::StatusOr<CacheLengths> LengthsOfCache(Context& context, int cache, int used, const Dim& past,
                                            const Dim& added) {
  if (!context.has_input(cache)) return CacheLengths{added, added};
  if (!context.has_input(used)) return CacheLengths{past + added, past + added};
  BRAID_ASSIGN_OR_RETURN(const Dim earlier, context.ReadCount(used, 0));
  if (!SurelyLess(past, earlier + added)) return CacheLengths{earlier + added, past};
  return Invalid("a past of ", past.ToString(), " tokens has no room for ", added.ToString(),
                 " after the first ", earlier.ToString());
}

absl::Status CheckRotatedWidth(const Context& context, const Dim& head_size) {
  if (context.node().Int("do_rotary") == 0) return absl::OkStatus();
  BRAID_ASSIGN_OR_RETURN(const int64_t given,
                         IntBetween(context, "rotary_embedding_dim", 0, INT32_MAX));
  if (SurelyLess(head_size, given)) {
    return Invalid("rotary_embedding_dim is ", given, ", but a head has ", head_size.ToString());
  }
  return EqualPart(given > 0 ? Dim(given) : head_size, 2, "halves to rotate").status();
}

// What Attention shares with QAttention, given where each has its past, its mask and its scores'
// bias, which the length of a shared past follows. The first three inputs project the queries, keys
// and values at once.
absl::Status InferProjectedAttention(Context& context, DType result, int cache, int mask,
                                     int bias) {
  const int used = bias == QuantizedInputs::kAbsent ? bias : bias + 1;
  if (context.has_input(used) != (context.node().Int("past_present_share_buffer") != 0)) {
    return Invalid("past_present_share_buffer and past_sequence_length must come together");
  }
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
  BRAID_RETURN_IF_ERROR(CheckRotatedWidth(context, size));
  BRAID_ASSIGN_OR_RETURN(const CacheLengths lengths,
                         LengthsOfCache(context, cache, used, past[3], x[1]));
  context.SetOutput(0, result, Dims{x[0], x[1], widths[2]});
  context.SetOutput(1, result, Dims{2, x[0], heads, lengths.room, size});
  return CheckMaskAndBias(context, mask, bias, {x[0], heads, x[1], lengths.total});
}

absl::Status InferPackedAttention(Context& context) {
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

// The queries, keys and values, each as [batch, heads, tokens, size]. The last two or all three may
// be packed in one input, of [batch, tokens, heads, 2 or 3, size].
absl::StatusOr<std::vector<Dims>> HeadsOfOperands(Context& context, int64_t heads) {
  const int own = !context.has_input(1) ? 0 : !context.has_input(2) ? 1 : 3;
  if (own == 0 && context.has_input(2)) return Invalid("a value needs a key");
  if (own > 0) BRAID_RETURN_IF_ERROR(context.Ranked(0, 3).status());
  std::vector<Dims> operands;
  for (int index = 0; index < own; ++index) {
    BRAID_ASSIGN_OR_RETURN(operands.emplace_back(), SplitHeads(context, index, heads));
  }
  if (own == 3) return operands;
  BRAID_ASSIGN_OR_RETURN(const Dims x, context.Ranked(own, 5));
  BRAID_RETURN_IF_ERROR(context.RequireShape(own, {x[0], x[1], heads, 3 - own, x[4]}));
  operands.resize(3, {x[0], heads, x[1], x[4]});
  return operands;
}

absl::Status InferMultiHeadAttention(Context& context) {
  constexpr int kUsed = 8;
  constexpr int kBeams = 9;
  if (context.has_input(6) != context.has_input(7)) {
    return Invalid("past_key and past_value must come together");
  }
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 3, Context::kFloats));
  BRAID_RETURN_IF_ERROR(RequireTypes(context, {6, 7}, Context::kFloats));
  BRAID_ASSIGN_OR_RETURN(const int64_t heads, context.Count("num_heads"));
  BRAID_ASSIGN_OR_RETURN(const std::vector<Dims> operands, HeadsOfOperands(context, heads));
  const Dims& q = operands[0];
  const Dims& k = operands[1];
  const Dims& v = operands[2];
  if (!context.UnifyShapes(k, {q[0], heads, v[2], q[3]}) ||
      !context.UnifyShapes(v, {q[0], heads, v[2], v[3]})) {
    return Invalid("queries ", DimsToString(q), ", keys ", DimsToString(k), " and values ",
                   DimsToString(v), " do not fit together");
  }
  BRAID_RETURN_IF_ERROR(context.RequireShape(3, {(q[3] * 2 + v[3]) * heads}));
  BRAID_ASSIGN_OR_RETURN(const Dims past, context.Ranked(6, 4));
  BRAID_ASSIGN_OR_RETURN(const CacheLengths lengths,
                         LengthsOfCache(context, 6, kUsed, past[2], k[2]));
  for (int index : {1, 2}) {
    const Dim& own = operands[index][3];
    BRAID_RETURN_IF_ERROR(context.RequireShape(5 + index, {q[0], heads, past[2], own}));
    context.SetOutput(index, context.dtype(0), Dims{q[0], heads, lengths.room, own});
  }
  if (context.has_input(kBeams) && context.has_input(6)) {
    if (!context.has_input(kUsed)) return Invalid("cache_indirection needs past_sequence_length");
    BRAID_RETURN_IF_ERROR(context.RequireType(kBeams, Context::kIndices));
    BRAID_ASSIGN_OR_RETURN(const Dims beams, context.Ranked(kBeams, 3));
    if (!context.UnifyShapes({beams[0] * beams[1], beams[2]}, {q[0], past[2]})) {
      return Invalid("cache_indirection ", context.ShapeText(kBeams), " does not fit the past ",
                     context.ShapeText(6));
    }
  }
  const Dims scores = {q[0], heads, q[2], lengths.total};
  context.SetOutput(0, context.dtype(0), Dims{q[0], q[2], v[3] * heads});
  context.SetOutput(3, context.dtype(0), scores);
  return CheckMaskAndBias(context, 4, 5, scores);
}

absl::Status CheckGroupQueryInputs(const Context& context) {
  const Node& node = context.node();
  BRAID_ASSIGN_OR_RETURN(const int64_t stage, IntBetween(context, "qk_output", 0, 2));
  if (stage == 0 && node.HasOutput(3)) return Invalid("the output qk needs qk_output");
  if (node.Int("causal") == 0 && node.Int("local_window_size") >= 0) {
    return Invalid("local_window_size needs causal attention");
  }
  BRAID_RETURN_IF_ERROR(RefuseInputs(
      context, {{12, "a quantized cache"}, {13, "a quantized cache"}, {16, "query_seqlens"}}));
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
  BRAID_RETURN_IF_ERROR(RequireTypes(context, {7, 8, 10, 11, 14, 15}, Context::kFloats));
  return RequireTypes(context, {5, 9}, Context::kIndices);
}

// Such a KV cache keeps its length, and drops the tokens that the window has left.
absl::Status CheckWindowedCache(const Context& context, const Dim& capacity) {
  BRAID_RETURN_IF_ERROR(RefuseInputs(context, {{10, "attention_bias with sliding_window_cache"}}));
  if (context.node().HasOutput(3)) {
    return Unsupported("qk_output with sliding_window_cache is not supported");
  }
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
  BRAID_RETURN_IF_ERROR(context.RequireShape(11, {heads}));
  context.SetOutput(3, context.dtype(0), Dims{q[0], heads, q[1], total});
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

std::vector<Schema> MicrosoftAttentionSchemas() {
  constexpr auto kSwitch = AttributeSpec::Switch;
  const AttributeSpec heads = {"num_heads", 0, AttributeSpec::kRequired};
  const AttributeSpec filter = {"mask_filter_value", -10000.0F};
  const AttributeSpec scale = {"scale", 0.0F};  // 0 stands for 1 / sqrt(head size).
  const std::vector<AttributeSpec> projected = {heads,
                                                filter,
                                                scale,
                                                kSwitch("unidirectional", false),
                                                kSwitch("do_rotary", false),
                                                kSwitch("past_present_share_buffer", false),
                                                {"rotary_embedding_dim", 0},
                                                {"qkv_hidden_sizes", std::vector<int64_t>()}};
  std::vector<Schema> schemas = {
      {.op = "com.microsoft.Attention",
       .min_inputs = 2,
       .max_inputs = 7,
       .max_outputs = 2,
       .attributes = projected,
       .shape_inputs = {6},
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
       .max_outputs = 4,
       .attributes = {heads, filter, scale, kSwitch("unidirectional", false)},
       .shape_inputs = {8},
       .infer = InferMultiHeadAttention},
      {.op = "com.microsoft.GroupQueryAttention",
       .max_inputs = 17,
       .max_outputs = 4,
       .attributes = {heads,
                      scale,
                      {"kv_num_heads", 0, AttributeSpec::kRequired},
                      {"softcap", 0.0F},
                      {"local_window_size", -1},
                      kSwitch("do_rotary", false),
                      kSwitch("rotary_interleaved", false),
                      kSwitch("sliding_window_cache", false),
                      kSwitch("causal", true),
                      {"qk_norm_epsilon", 1e-6F},
                      {"q_norm_epsilon", 0.0F, AttributeSpec::kOptional},
                      {"k_norm_epsilon", 0.0F, AttributeSpec::kOptional},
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
