// ONNX Runtime's fused operators, in ONNX's own. Braid's rewrites fuse what its kernels can.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/passes/decompose/attention_core.h"
#include "engine/passes/decompose/byte_operands.h"
#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/term.h"

namespace braid::engine {
namespace {

Term Biased(const Term& x, int bias) {
  return x.decomposer().node().HasInput(bias) ? x + Term(x.decomposer(), bias).As(x.dtype()) : x;
}

absl::Status DecomposeGelu(Decomposer& out) {
  const bool fast = out.node().op.ends_with("FastGelu");
  return Return(
      Biased(Term(out, 0).Wide(), 1).Op("Gelu", {}, {{"approximate", fast ? "tanh" : "none"}}));
}

absl::Status DecomposeQuickGelu(Decomposer& out) {
  const Term x = Term(out, 0).Wide();
  const float alpha = out.node().Float("alpha");
  return Return(x * (alpha == 1 ? x : x * alpha).Op("Sigmoid"));
}

absl::Status DecomposeFusedMatMul(Decomposer& out) {
  const Node& node = out.node();
  const auto operand = [&](int index, const std::string& side) {
    std::vector<int64_t> perm(out.rank(index).value_or(0));
    if (perm.size() < 2) return Term(out, index);
    std::iota(perm.begin(), perm.end(), 0);
    if (node.Int("transBatch" + side) != 0)
      std::rotate(perm.begin(), perm.begin() + 1, perm.end() - 1);
    if (node.Int("trans" + side) != 0) std::swap(perm.end()[-1], perm.end()[-2]);
    return Term(out, index).Transpose(perm);
  };
  const Term product = operand(0, "A").Op("MatMul", {operand(1, "B")});
  return Return(node.Float("alpha") == 1 ? product : product.Wide() * node.Float("alpha"));
}

// The simplified form takes the mean for 0, and has no shift.
absl::Status DecomposeSkipLayerNorm(Decomposer& out) {
  const Node& node = out.node();
  const bool is_simplified = node.op.ends_with("SimplifiedLayerNormalization");
  // In this order, the bias and the skip can join the product before them.
  const Term sum = Biased(Term(out, 0).Wide(), is_simplified ? 3 : 4) + Term(out, 1).Wide();
  if (node.HasOutput(1) || node.HasOutput(2)) {
    const Term mean = is_simplified ? sum.Like(0).Expand({sum.Extents(0, -1), 1})
                                    : sum.Reduce("ReduceMean", {-1}, true);
    const Term centered = sum - mean;
    const Term variance = (centered * centered).Reduce("ReduceMean", {-1}, true);
    Return(mean, 1);
    Return((variance + node.Float("epsilon")).Op("Sqrt").Op("Reciprocal"), 2);
  }
  Return(sum, 3);
  Operands parameters = {Term(out, 2).Wide()};
  if (!is_simplified && node.HasInput(3)) parameters.emplace_back(Term(out, 3).Wide());
  return Return(sum.Op(is_simplified ? "RMSNormalization" : "LayerNormalization", parameters,
                       node.attributes));
}

absl::Status DecomposeEmbedLayerNorm(Decomposer& out) {
  const Node& node = out.node();
  const Term ids(out, 0);
  const bool is_quantized = !IsFloat(out.dtype(2));
  // Elements of an input, as floats.
  const auto real = [&](const Term& part, int index) {
    return is_quantized ? DequantizePerTensor(part, index + 6, index + 11) : part.Wide();
  };
  const auto rows = [&](int table, const Term& indices) {
    return real(Term(out, table).Gather(indices), table);
  };
  const bool has_positions = !is_quantized && node.HasInput(8);
  Term sum = rows(2, ids) + rows(3, has_positions ? Term(out, 8) : Iota(ids.Extent(1)));
  if (node.HasInput(1)) sum = sum + rows(4, {out, 1});
  Return(node.HasInput(7)
             ? Term(out, 7).Test("Equal", {1}).As(kInt32).Reduce("ReduceSum", {1}, false)
             : ids.Like(0).Expand({ids.Extent(0)}),
         1);
  Return(sum, 2);
  return Return(sum.Op("LayerNormalization", {real({out, 5}, 5), real({out, 6}, 6)},
                       {{"epsilon", node.Float("epsilon")}}));
}

// With the node's scale. All are [batch, heads, tokens, size].
AttentionCore CoreOf(const Term& q, const Term& k, const Term& v, const Dim& head_size) {
  const Node& node = q.decomposer().node();
  AttentionCore core{.q = q, .k = k, .v = v, .head_size = head_size};
  if (node.Float("scale") != 0) core.scale = node.Float("scale");
  return core;
}

// Attention under the node's padding mask, its causal mask and its bias, if it has any. `past` is
// how many keys are from earlier runs, unless there is known to be one new key for each query.
Term AttendMasked(AttentionCore core, const std::optional<Term>& past, int mask, int bias) {
  Decomposer& out = core.q.decomposer();
  const Node& node = out.node();
  const Term zero = core.q.Like(0).Wide();
  const Term keys = Iota(core.k.Extent(2));
  std::optional<Term>& sum = core.masks.bias;
  const auto add = [&](const Term& term) { sum = sum ? *sum + term : term; };
  if (node.HasInput(mask)) {
    const Term given = Term(out, mask).As(kInt64);
    const Term kept =
        out.rank(mask) == 1
            ? keys.Test("Less", {given.Trailed(3)})
            : given.Test("Greater", {0}).Unsqueeze(out.rank(mask) == 2 ? Shape{1, 2} : Shape{1});
    add(Where(kept, zero, node.Float("mask_filter_value")));
  }
  core.masks.is_causal = node.Int("unidirectional") != 0 && !past;
  if (node.Int("unidirectional") != 0 && past) {
    // Queries line up with the first new keys, but the last query sees every key.
    const Term count = core.q.Extent(2);
    const Term queries = Iota(count);
    const Term last = Where(queries.Test("Less", {count - 1}), queries + *past, kToTheEnd);
    add(Where(keys.Test("LessOrEqual", {last.Trailed(1)}), zero, -kInfinity));
  }
  if (node.HasInput(bias)) add(Term(out, bias).As(zero.dtype()));
  core.masks.zero_empty_rows = node.HasInput(bias) || std::isinf(node.Float("mask_filter_value"));
  return Attend(core).JoinHeads();
}

// `packed` has the queries, keys and values side by side. The rest are inputs of the node.
absl::Status ReturnProjectedAttention(const Term& packed, int cache, int mask, int bias) {
  Decomposer& out = packed.decomposer();
  const Node& node = out.node();
  const Term weights(out, 1);
  const std::vector<int64_t>& sizes = node.Ints("qkv_hidden_sizes");
  const Term width =
      sizes.empty() ? weights.Extent(1) / 3 : Term(out, out.Ints({sizes[0]}), kInt64);
  const auto part = [&](int index) {
    const Term own =
        packed.Slice(2, width * index, index < 2 ? Operand(width * (index + 1)) : kToTheEnd)
            .SplitHeads(node.Int("num_heads"));
    if (index == 0 || !node.HasInput(cache)) return own;
    return Concat({Term(out, cache).At(0, index - 1).As(own.dtype()), own}, 2);
  };
  const Term q = part(0);
  const Term k = part(1);
  const Term v = part(2);
  if (node.HasOutput(1)) Return(Concat({k.Unsqueeze({0}), v.Unsqueeze({0})}, 0), 1);
  const Dim hidden = sizes.empty() ? Dim::FloorDiv(out.facts(1).shape.value()[1], 3) : sizes[0];
  const Dim size = Dim::FloorDiv(hidden, node.Int("num_heads"));
  return Return(AttendMasked(CoreOf(q, k, v, size), std::nullopt, mask, bias));
}

absl::Status DecomposePackedAttention(Decomposer& out) {
  return ReturnProjectedAttention(Biased(Term(out, 0).Op("MatMul", {Term(out, 1)}), 2), 4, 3, 5);
}

absl::Status DecomposeQuantizedAttention(Decomposer& out) {
  using Of = QuantizedOperand;
  constexpr int kNoBias = 9;
  QuantizedMatMulCall call(out);
  call.Take({{Of::kA, 0}, {Of::kB, 1}, {Of::kBias, 2}, {Of::kAScale, 3}, {Of::kBScale, 4}});
  call.Take({{Of::kAZero, 6}, {Of::kBZero, 7}});
  return ReturnProjectedAttention(call.Result(), 8, 5, kNoBias);
}

absl::Status DecomposeMultiHeadAttention(Decomposer& out) {
  const Node& node = out.node();
  const Term width = Term(out, 0).Extent(2);
  const auto part = [&](int index) {
    Term x(out, index);
    // Keys and values that come split into heads have had their bias.
    if (out.rank(index) == 3) {
      if (node.HasInput(3))
        x = x + Term(out, 3).Slice(0, width * index, width * index + x.Extent(2));
      x = x.SplitHeads(node.Int("num_heads"));
    }
    if (index == 0) return x;
    if (node.HasInput(5 + index)) x = Concat({Term(out, 5 + index).As(x.dtype()), x}, 2);
    Return(x, index);
    return x;
  };
  const Term q = part(0);
  const Term k = part(1);
  const Dims query = out.facts(0).shape.value();
  std::optional<Term> past;
  if (out.facts(1).shape.value().end()[-2] != query[1]) {
    past = node.HasInput(6) ? Term(out, 6).Extent(2) : width.Like(0);
  }
  const Dim size = Dim::FloorDiv(query[2], node.Int("num_heads"));
  return Return(AttendMasked(CoreOf(q, k, part(2), size), past, 4, 5));
}

// A prompt of any batch counts up from the first of `ids`. Later tokens have an id each.
Term GivenPositions(const Term& ids, const Term& query, const Term& is_prompt) {
  const Term steps = Iota(query.Extent(1));
  const Term own = Iota(query.Extent(0)).Trailed(1) * query.Extent(1) + steps;
  return ids.As(kInt64).Reshape({-1}).Gather(Where(is_prompt, 0, own)) + Where(is_prompt, steps, 0);
}

// How many of a sequence's `count` tokens a windowed KV cache has dropped. Whenever it overflows it
// drops all but the window.
Term Evicted(const Term& count, const Term& capacity, int64_t window) {
  const Term each = capacity - (window - 1);
  return ((count - capacity).Op("Max", {0}) + each - 1) / each * each;
}

absl::Status DecomposeGroupQueryAttention(Decomposer& out) {
  constexpr int kBias = 10;
  constexpr int kNormScales = 14;
  const Node& node = out.node();
  const int64_t heads = node.Int("num_heads");
  const int64_t groups = node.Int("kv_num_heads");
  const Term query(out, 0);
  const Term tokens = query.Extent(1);
  const Term total = Term(out, 6).As(kInt64).Reshape({1});
  // Each is [batch]. A prompt is padded at its end, and has no past. AppendToCache checks `kept`
  // itself, so that a bad length never moves what it writes.
  const Term last = Term(out, 5).As(kInt64).Reshape({query.Extent(0)});
  const Term is_prompt = tokens.Test("Equal", {total});
  const Term kept = Where(is_prompt, 0, last + 1 - tokens);
  const Term positions = node.HasInput(9) ? GivenPositions({out, 9}, query, is_prompt)
                                          : kept.Trailed(1) + Iota(tokens);
  const Term lengths = InRange(last, total) + 1;
  const int64_t window = std::clamp<int64_t>(node.Int("local_window_size"), 0, kToTheEnd);
  // The position of the past's first token, if that may not be 0.
  std::optional<Term> origin;
  if (node.Int("sliding_window_cache") != 0) origin = Evicted(kept, Term(out, 3).Extent(2), window);

  const auto part = [&](int index) {
    const int64_t count = index == 0 ? heads : groups;
    const int64_t first = index == 0 ? 0 : heads + (index - 1) * groups;
    Term x = node.HasInput(1) ? Term(out, index).SplitHeads(count)
                              : query.SplitHeads(heads + 2 * groups).Slice(1, first, first + count);
    if (index < 2 && node.HasInput(kNormScales)) {
      x = x.Op("RMSNormalization", {Term(out, kNormScales + index).As(x.dtype())},
               {{"epsilon", node.Float("qk_norm_epsilon")}});
    }
    if (node.Int("do_rotary") != 0 && index < 2) {
      x = x.Op(
          "FusedRotaryEmbedding",
          {Term(out, 7).As(x.dtype()), Term(out, 8).As(x.dtype()), positions.Unsqueeze({1, 3})},
          {{"interleaved", node.Int("rotary_interleaved")}});
    }
    if (index == 0) return x;
    const Term past = node.HasInput(3) ? Term(out, 2 + index) : x.Slice(2, 0, 0);
    if (origin) {
      // Early queries may see tokens that the present has dropped. The last row is always zeros.
      const Term capacity = past.Extent(2);
      const Term all = past.Op("AppendToCache", {x, kept - *origin, capacity + tokens + 1});
      const Term picks = (Evicted(lengths, capacity, window) - *origin).Trailed(1) + Iota(capacity);
      Return(PickTokens(all, picks.Op("Min", {all.Extent(2) - 1})), index);
      return all;
    }
    const Term present = past.Op("AppendToCache", {x, kept, total});
    Return(present, index);
    return present.Slice(2, 0, total);
  };
  const Term q = part(0);
  const Term k = part(1);
  const int64_t packed_heads = node.HasInput(1) ? heads : heads + 2 * groups;
  AttentionCore core =
      CoreOf(q, k, part(2), Dim::FloorDiv(out.facts(0).shape.value()[2], packed_heads));
  core.softcap = node.Float("softcap");
  if (groups != heads && groups != 1) {
    core.grouped_mask = node.HasInput(kBias) ? out.facts(kBias).shape.value() : Dims();
  }
  // The window moves on over a prompt's padding, until it holds no key.
  core.masks = {.offsets = origin ? kept - *origin : kept,
                .lengths = origin ? lengths - *origin : lengths,
                .is_causal = true,
                .window = window,
                .zero_empty_rows = window > 0 || node.HasInput(kBias)};
  if (node.HasInput(kBias)) core.masks.bias = Term(out, kBias);
  return Return(Attend(core).JoinHeads());
}

}  // namespace

std::vector<Decomposition> MicrosoftDecompositions() {
  return {
      {"com.microsoft.Gelu", Decomposition::kTypes, DecomposeGelu},
      {"com.microsoft.BiasGelu", Decomposition::kTypes, DecomposeGelu},
      {"com.microsoft.FastGelu", Decomposition::kTypes, DecomposeGelu},
      {"com.microsoft.QuickGelu", Decomposition::kTypes, DecomposeQuickGelu},
      {"com.microsoft.FusedMatMul", Decomposition::kRanks, DecomposeFusedMatMul},
      {"com.microsoft.SkipLayerNormalization", Decomposition::kRanks, DecomposeSkipLayerNorm},
      {"com.microsoft.SkipSimplifiedLayerNormalization", Decomposition::kRanks,
       DecomposeSkipLayerNorm},
      {"com.microsoft.QEmbedLayerNormalization", Decomposition::kRanks, DecomposeEmbedLayerNorm},
      {"com.microsoft.EmbedLayerNormalization", Decomposition::kRanks, DecomposeEmbedLayerNorm},
      {"com.microsoft.Attention", Decomposition::kRanks, DecomposePackedAttention},
      {"com.microsoft.QAttention", Decomposition::kRanks, DecomposeQuantizedAttention},
      {"com.microsoft.MultiHeadAttention", Decomposition::kRanks, DecomposeMultiHeadAttention},
      {"com.microsoft.GroupQueryAttention", Decomposition::kRanks, DecomposeGroupQueryAttention},
  };
}

}  // namespace braid::engine
