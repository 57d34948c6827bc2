// Attention and its neighbours. Formulas compute 16-bit floats in float32.

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "engine/passes/decompose/attention_core.h"
#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/term.h"

namespace braid::engine {
namespace {

// Multiplies each head of `a` by the head of `b` that its group shares, which is not copied.
Term GroupedProduct(const Term& a, const Term& b) {
  const Term groups = b.Extent(1);
  const Term stacked =
      a.Reshape({a.Extent(0), groups, a.Extent(1) / groups * a.Extent(2), a.Extent(3)});
  return stacked.Op("MatMul", {b}).Reshape({a.Extents(0, 3), b.Extent(3)});
}

// The keys that a short mask does not reach are masked.
Term MaskOfAllKeys(Decomposer& out, const Term& k, const Dim& keys) {
  const bool selects = out.dtype(3) == kBool;
  const Term given(out, 3);
  const Term mask = selects || IsFloat(given.dtype())
                        ? given
                        : given.As(k.dtype() == kFloat64 ? kFloat64 : kFloat32);
  if (out.facts(3).shape.value().back() == keys) return mask;
  const Term filler = mask.Like(selects ? 0 : -kInfinity);
  return Concat({mask, filler.Expand({mask.Extents(0, -1), k.Extent(2) - mask.Extent(-1)})}, -1);
}

// A causal mask whose diagonal lies `right` keys further on is the window's upper bound. `before`
// counts the keys before the first query.
void LimitToWindow(const Node& node, const Term& before, KeyMasks& masks) {
  const auto reach = [&](std::string_view side) {
    return node.Int(side) < 0 ? kToTheEnd : std::min(node.Int(side), kToTheEnd);
  };
  const int64_t right = masks.is_causal ? 0 : reach("right_window_size");
  if (right > 0) masks.offsets = before + right;
  if (node.Int("left_window_size") >= 0) masks.window = reach("left_window_size") + right + 1;
  masks.is_causal = true;
}

absl::Status DecomposeAttention(Decomposer& out) {
  const Node& node = out.node();
  const bool packed = out.rank(0) == 3;
  const auto heads = [&](int index) {
    Term x(out, index);
    if (packed) x = x.SplitHeads(node.Int(index == 0 ? "q_num_heads" : "kv_num_heads"));
    if (index == 0) return x;
    if (node.HasInput(index + 3)) x = Concat({{out, index + 3}, x}, 2);
    Return(x, index);
    return x;
  };
  const Dims q = out.facts(0).shape.value();
  const Dims k = out.facts(1).shape.value();
  const Dim count = packed ? node.Int("q_num_heads") : q[1];
  const Dim groups = packed ? node.Int("kv_num_heads") : k[1];
  AttentionCore core{.q = heads(0),
                     .k = heads(1),
                     .v = heads(2),
                     .head_size = packed ? Dim::FloorDiv(q[2], count) : q[3],
                     .softcap = node.Float("softcap"),
                     .softmax_in_double = node.Has("softmax_precision") &&
                                          node.Int("softmax_precision") == kFloat64};
  if (node.Has("scale")) core.scale = node.Float("scale");
  if (node.HasOutput(3)) core.scores_stage = node.Int("qk_matmul_output_mode");
  if (groups != count && groups != 1) {
    core.grouped_mask = node.HasInput(3) ? out.facts(3).shape.value() : Dims();
  }

  KeyMasks& masks = core.masks;
  const bool has_past = node.HasInput(4);
  const Dim& new_keys = k.end()[-2];
  if (node.HasInput(3)) {
    const Dim keys = has_past ? new_keys + out.facts(4).shape.value()[2] : new_keys;
    (out.dtype(3) == kBool ? masks.keep : masks.bias) = MaskOfAllKeys(out, core.k, keys);
  }
  if (node.HasInput(6)) masks.lengths = Term(out, 6).As(kInt64);
  masks.zero_empty_rows = node.HasInput(3) || node.HasInput(6);
  masks.is_causal = node.Int("is_causal") != 0;
  // The queries follow the past, or else are the last tokens of a padded KV cache, or else the
  // first.
  const bool are_last = masks.lengths ? !has_past : new_keys == q.end()[-2];
  const auto keys_before = [&] {
    if (has_past) return Term(out, 4).Extent(2);
    return masks.lengths ? *masks.lengths - core.q.Extent(2) : Term(out, out.Ints({0}), kInt64);
  };
  if (node.Int("left_window_size") >= 0 || node.Int("right_window_size") >= 0) {
    LimitToWindow(node, keys_before(), masks);
    masks.zero_empty_rows |= !are_last;
  }
  if (masks.is_causal && !are_last && !masks.offsets) masks.offsets = keys_before();
  const Term y = Attend(core);
  return Return(packed ? y.JoinHeads() : y);
}

absl::Status DecomposeFlexAttention(Decomposer& out) {
  const Node& node = out.node();
  const Term k(out, 1);
  const Term v(out, 2);
  if (node.HasInput(3)) return Return(GroupedProduct({out, 3}, v.As(out.dtype(3))));
  if (node.HasOutput(1)) {
    const Term q = Term(out, 0).Wide();
    const Term scaled =
        node.Has("scale") ? q * node.Float("scale") : q / q.Extent(3).As(q.dtype()).Op("Sqrt");
    Return(GroupedProduct(scaled, k.Wide().Transpose({0, 1, 3, 2})), 1);
  }
  return Return(Term(out, 0).Op("Attention", {k, v}, node.attributes));
}

absl::Status DecomposeRotaryEmbedding(Decomposer& out) {
  const Node& node = out.node();
  const Term input(out, 0);
  // A packed input stays in its order, [batch, tokens, heads, size].
  const bool packed = out.rank(0) == 3;
  const Term x = packed ? input.Reshape({input.Extents(0, 2), node.Int("num_heads"),
                                         input.Extent(2) / node.Int("num_heads")})
                        : input;
  const int64_t heads = packed ? 2 : 1;
  const Term cos(out, 1);
  const Term sin(out, 2);
  const Operands tables = node.HasInput(3)
                              ? Operands{cos, sin, Term(out, 3).Unsqueeze({heads, 3})}
                              : Operands{cos.Unsqueeze({heads}), sin.Unsqueeze({heads})};
  return Return(x.Op("FusedRotaryEmbedding", tables, {{"interleaved", node.Int("interleaved")}})
                    .Reshape({input.Extents()}));
}

absl::Status DecomposeFusedRotaryEmbedding(Decomposer& out) {
  const Node& node = out.node();
  const bool interleaved = node.Int("interleaved") != 0;
  const bool per_element = node.Int("per_element") != 0;
  const Term entries = Term(out, 1).Extent(-1);
  const Term half = per_element ? entries / 2 : entries;
  const Term end = half * 2;
  // The first and the second element of each pair.
  const auto pairs = [&](const Term& x) {
    return interleaved ? std::pair(x.Slice(-1, 0, end, 2), x.Slice(-1, 1, end, 2))
                       : std::pair(x.Slice(-1, 0, half), x.Slice(-1, half, end));
  };
  const auto table = [&](int index) {
    const Term all(out, index);
    const Term own = (node.HasInput(3) ? all.Gather(Term(out, 3).Squeeze({-1})) : all).Wide();
    return per_element ? pairs(own) : std::pair(own, own);
  };
  const Term x = Term(out, 0).Wide();
  const auto [a, b] = pairs(x);
  const auto [cos_a, cos_b] = table(1);
  const auto [sin_a, sin_b] = table(2);
  std::vector<Term> parts = {a * cos_a - b * sin_a, a * sin_b + b * cos_b};
  const Term rows = parts[0].Extents(0, -1);
  if (interleaved) {
    parts = {Concat({parts[0].Trailed(1), parts[1].Trailed(1)}, -1).Reshape({rows, end})};
  }
  if (out.facts(1).shape.value().back() * (per_element ? 1 : 2) !=
      out.facts(0).shape.value().back()) {
    parts.push_back(x.Slice(-1, end, kToTheEnd).Expand({rows, 1}));
  }
  return Return(Concat(parts, -1));
}

// Gathers each row of the result from the past, the new tokens or a row of zeros.
absl::Status DecomposeAppendToCache(Decomposer& out) {
  const Term past(out, 0);
  const Term added(out, 1);
  const Term total = Term(out, 3).As(kInt64).Reshape({1});
  const Term most = past.Extent(2).Op("Min", {total - added.Extent(2)});
  const Term kept = InRange({out, 2}, most + 1).Trailed(1);
  const Term zeros = added.Like(0).Expand({added.Extents(0, 2), 1, added.Extent(3)});
  const Term all = Concat({past, added, zeros}, 2);
  const Term length = all.Extent(2);
  const Term slots = Iota(past.Extent(2).Op("Max", {total}));
  const Term picks = Where(slots.Test("Less", {kept}), slots,
                           (slots - kept + past.Extent(2)).Op("Min", {length - 1}));
  return Return(PickTokens(all, picks));
}

// For each token, state = exp(decay) state + k (beta (v - k state)), with the terms that the rule
// has. The token's output is q state.
absl::Status DecomposeLinearAttention(Decomposer& out) {
  const Node& node = out.node();
  const int64_t tokens = out.shape(0)[1];
  if (tokens > kMaxUnrolledSteps) {
    return Unsupported(tokens, " steps are more than the ", kMaxUnrolledSteps,
                       " that one run may take: pass the sequence in parts, with the state");
  }
  const DType work = out.dtype(0) == kFloat64 ? kFloat64 : kFloat32;
  const int64_t heads = node.Int("q_num_heads");
  const int64_t key_heads = node.Int("kv_num_heads");
  const int64_t groups = std::max(key_heads, node.Int("v_num_heads"));
  const auto input = [&](int index, int64_t count) {
    return Term(out, index).As(work).SplitHeads(count);
  };
  // Several heads of values may share one of queries and keys.
  const auto repeated = [&](const Term& x) {
    return groups == key_heads ? x : x.Gather(Iota(out, groups) / (groups / key_heads), 1);
  };
  const int64_t key_size = out.shape(0)[2] / heads;
  const double scale = node.Float("scale");
  const Term q = repeated(input(0, heads)) * (scale != 0 ? scale : 1 / std::sqrt(key_size));
  const Term k = repeated(input(1, key_heads));
  const Term v = input(2, groups);
  std::optional<Term> decay;
  std::optional<Term> beta;
  if (node.HasInput(4)) decay = input(4, groups).Op("Exp").Transpose({0, 1, 3, 2});
  if (node.HasInput(5)) beta = input(5, out.shape(5)[2]);
  Term state = node.HasInput(3) ? Term(out, 3).As(work)
                                : k.Like(0).Expand({k.Extents(0, 2), key_size, v.Extent(3)});
  std::vector<Term> rows;
  std::vector<Term> states;
  for (int64_t t = 0; t < tokens; ++t) {
    const Term key = k.Slice(2, t, t + 1);
    Term value = v.Slice(2, t, t + 1);
    if (decay) state = state * decay->Slice(3, t, t + 1);
    if (beta) value = (value - key.Op("MatMul", {state})) * beta->Slice(2, t, t + 1);
    state = state + key.Transpose({0, 1, 3, 2}) * value;
    rows.push_back(GroupedProduct(q.Slice(2, t, t + 1), state));
    if (node.HasOutput(2)) states.push_back(state.Unsqueeze({1}));
  }
  if (tokens == 0) {
    rows.push_back(GroupedProduct(q, state));
    states.push_back(state.Unsqueeze({1}).Slice(1, 0, 0));
  }
  if (node.HasOutput(2)) Return(Concat(states, 1), 2);
  Return(state, 1);
  return Return(Concat(rows, 2).JoinHeads());
}

absl::Status DecomposeCausalConv(Decomposer& out) {
  const Node& node = out.node();
  const std::optional<int64_t> channels = KnownExtent(out, 1, 0);
  if (!channels) return absl::OkStatus();
  const Term x(out, 0);
  const Term w(out, 1);
  const int64_t dilation = node.Int("dilation");
  const Term past = node.HasInput(3)
                        ? Term(out, 3)
                        : x.Like(0).Expand({x.Extents(0, 2), (w.Extent(2) - 1) * dilation});
  const Term padded = Concat({past, x}, 2);
  Return(padded.Slice(2, x.Extent(2), kToTheEnd), 1);
  Operands more = {w.Wide()};
  if (node.HasInput(2)) more.emplace_back(Term(out, 2).Wide());
  // One position too many, since a Conv refuses to give none.
  const Term y = padded.Wide().Op("Conv", more,
                                  {{"group", *channels},
                                   {"dilations", std::vector{dilation}},
                                   {"pads", std::vector<int64_t>{0, 1}}});
  return Return((node.String("activation") == "none" ? y : y.Op("Swish")).Slice(2, 0, x.Extent(2)));
}

}  // namespace

std::vector<Decomposition> AttentionDecompositions() {
  return {
      {"Attention", Decomposition::kRanks, DecomposeAttention},
      {"FusedAttention", Decomposition::kTypes, DecomposeFusedAttention},
      {"ai.onnx.preview.FlexAttention", Decomposition::kRanks, DecomposeFlexAttention},
      {"RotaryEmbedding", Decomposition::kRanks, DecomposeRotaryEmbedding},
      {"FusedRotaryEmbedding", Decomposition::kRanks, DecomposeFusedRotaryEmbedding},
      {"AppendToCache", Decomposition::kTypes, DecomposeAppendToCache},
      {"LinearAttention", Decomposition::kNumbers, DecomposeLinearAttention},
      {"CausalConvWithState", Decomposition::kRanks, DecomposeCausalConv},
  };
}

}  // namespace braid::engine
