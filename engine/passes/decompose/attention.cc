// Attention and its neighbours. 16-bit floats are computed in float32.

#include <cmath>
#include <optional>
#include <vector>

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

// What hides keys from queries. Both parts broadcast to the scores, and are usually far smaller.
struct KeyMasks {
  void Allow(const Term& more) { allowed = allowed ? allowed->Op("And", {more}) : more; }

  Term Apply(Term scores) const {
    if (allowed) scores = Where(*allowed, scores, -kInfinity);
    return bias ? scores + *bias : scores;
  }

  // True for each query that sees no key. The masks decide, so a NaN among the scores still shows.
  Term FindEmptyRows() const {
    if (!bias) return allowed->Reduce("ReduceMax", {-1}, true).Op("Not");
    const Term visible = allowed ? Where(*allowed, *bias, -kInfinity) : *bias;
    return visible.Reduce("ReduceMax", {-1}, true).Test("Equal", {-kInfinity});
  }

  KeyMasks WithRowsUnmasked(const Term& rows) const {
    KeyMasks masks;
    if (allowed) masks.allowed = allowed->Op("Or", {rows});
    if (bias) masks.bias = Where(rows, 0, *bias);
    return masks;
  }

  std::optional<Term> allowed;
  std::optional<Term> bias;
};

// The keys that a short mask does not reach are masked.
Term MaskOfAllKeys(Decomposer& out, const Term& scores) {
  const bool selects = out.dtype(3) == kBool;
  const Term mask = Term(out, 3).As(selects ? kBool : scores.dtype());
  const auto extent = [&](int index, int back) {
    return out.facts(index).shape.value_or(Dims(2)).end()[-back];
  };
  if (extent(3, 1) == extent(1, 2) + (out.node().HasInput(4) ? extent(4, 2) : 0)) return mask;
  const Term filler = mask.Like(selects ? 0 : -kInfinity);
  return Concat({mask, filler.Expand({mask.Extents(0, -1), scores.Extent(3) - mask.Extent(-1)})},
                -1);
}

KeyMasks ReadKeyMasks(Decomposer& out, const Term& scores) {
  const Node& node = out.node();
  KeyMasks masks;
  if (node.HasInput(3)) {
    (out.dtype(3) == kBool ? masks.allowed : masks.bias) = MaskOfAllKeys(out, scores);
  }
  const Term keys = Iota(scores.Extent(3));
  std::optional<Term> lengths;
  if (node.HasInput(6)) {
    lengths = Term(out, 6).As(kInt64).Trailed(3);
    masks.Allow(keys.Test("Less", {*lengths}));
  }
  if (node.Int("is_causal") != 0) {
    // The queries follow the past, or else are the last tokens of a padded KV cache.
    Term last = Iota(scores.Extent(2)).Trailed(1);
    if (node.HasInput(4)) {
      last = last + Term(out, 4).Extent(2);
    } else if (lengths) {
      last = last + (*lengths - scores.Extent(2));
    }
    masks.Allow(keys.Test("LessOrEqual", {last}));
  }
  return masks;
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
  const Term q = heads(0).Wide();
  const Term scaled =
      node.Has("scale") ? q * node.Float("scale") : q / q.Extent(3).As(q.dtype()).Op("Sqrt");
  const Term product = GroupedProduct(scaled, heads(1).Wide().Transpose({0, 1, 3, 2}));
  const float cap = node.Float("softcap");
  const Term capped = cap > 0 ? (product / cap).Op("Tanh") * cap : product;
  const KeyMasks masks = ReadKeyMasks(out, capped);
  // A query that sees no key gives zeros. Its softmax runs unmasked, since a NaN there would reach
  // the gradients, and is cleared after the second matmul, so that the two still fuse.
  std::optional<Term> empty_rows;
  if ((node.HasInput(3) || node.HasInput(6)) && node.Int("no_empty_rows") == 0) {
    empty_rows = masks.FindEmptyRows();
  }
  const auto cleared = [&](const Term& x) { return empty_rows ? Where(*empty_rows, 0, x) : x; };
  const Term masked = (empty_rows ? masks.WithRowsUnmasked(*empty_rows) : masks).Apply(capped);
  const bool in_double = node.Has("softmax_precision") && node.Int("softmax_precision") == kFloat64;
  const Term weights = masked.As(in_double ? kFloat64 : q.dtype()).Op("Softmax").As(q.dtype());
  if (node.HasOutput(3)) {
    const Term stages[] = {product, capped, masks.Apply(capped), cleared(weights)};
    Return(stages[node.Int("qk_matmul_output_mode")], 3);
  }
  const Term y = cleared(GroupedProduct(weights, heads(2).As(q.dtype())));
  return Return(packed ? y.JoinHeads() : y);
}

absl::Status DecomposeRotaryEmbedding(Decomposer& out) {
  const Node& node = out.node();
  const Term input = Term(out, 0).Wide();
  // A packed input stays in its order, [batch, tokens, heads, size].
  const bool packed = out.rank(0) == 3;
  const Term x = packed ? input.Reshape({input.Extents(0, 2), node.Int("num_heads"),
                                         input.Extent(2) / node.Int("num_heads")})
                        : input;
  const auto table = [&](int index) {
    const Term cache(out, index);
    return (node.HasInput(3) ? cache.Gather({out, 3}) : cache).Wide().Unsqueeze({packed ? 2 : 1});
  };
  const Term cos = table(1);
  const Term sin = table(2);
  const Term half = cos.Extent(3);
  const Term end = half * 2;
  const bool interleaved = node.Int("interleaved") != 0;
  const Term a = interleaved ? x.Slice(3, 0, end, 2) : x.Slice(3, 0, half);
  const Term b = interleaved ? x.Slice(3, 1, end, 2) : x.Slice(3, half, end);
  std::vector<Term> parts = {a * cos - b * sin, a * sin + b * cos};
  if (interleaved) {
    parts = {Concat({parts[0].Trailed(1), parts[1].Trailed(1)}, 4).Reshape({x.Extents(0, 3), end})};
  }
  if (node.Int("rotary_embedding_dim") != 0) parts.push_back(x.Slice(3, end, kToTheEnd));
  return Return(Concat(parts, 3).Reshape({input.Extents()}));
}

// For each token, state = exp(decay) state + k (beta (v - k state)), with the terms that the rule
// has. The token's output is q state.
absl::Status DecomposeLinearAttention(Decomposer& out) {
  const Node& node = out.node();
  const int64_t tokens = out.shape(0)[1];
  BRAID_RETURN_IF_ERROR(CheckUnrollable(tokens));
  const DType work = out.dtype(0) == kFloat64 ? kFloat64 : kFloat32;
  const int64_t heads = node.Int("q_num_heads");
  const int64_t groups = node.Int("kv_num_heads");
  const auto input = [&](int index, int64_t count) {
    return Term(out, index).As(work).SplitHeads(count);
  };
  const int64_t key_size = out.shape(0)[2] / heads;
  const double scale = node.Float("scale");
  const Term q = input(0, heads) * (scale != 0 ? scale : 1 / std::sqrt(key_size));
  const Term k = input(1, groups);
  const Term v = input(2, groups);
  std::optional<Term> decay;
  std::optional<Term> beta;
  if (node.HasInput(4)) decay = input(4, groups).Op("Exp").Transpose({0, 1, 3, 2});
  if (node.HasInput(5)) beta = input(5, out.shape(5)[2]);
  Term state = node.HasInput(3) ? Term(out, 3).As(work)
                                : k.Like(0).Expand({k.Extents(0, 2), key_size, v.Extent(3)});
  std::vector<Term> rows;
  for (int64_t t = 0; t < tokens; ++t) {
    const Term key = k.Slice(2, t, t + 1);
    Term value = v.Slice(2, t, t + 1);
    if (decay) state = state * decay->Slice(3, t, t + 1);
    if (beta) value = (value - key.Op("MatMul", {state})) * beta->Slice(2, t, t + 1);
    state = state + key.Transpose({0, 1, 3, 2}) * value;
    rows.push_back(GroupedProduct(q.Slice(2, t, t + 1), state));
  }
  if (rows.empty()) rows.push_back(GroupedProduct(q, state));
  Return(state, 1);
  return Return(Concat(rows, 2).JoinHeads());
}

absl::Status DecomposeCausalConv(Decomposer& out) {
  const Node& node = out.node();
  const std::optional<int64_t> channels = KnownExtent(out, 1, 0);
  if (!channels) return absl::OkStatus();
  const Term x(out, 0);
  const Term w(out, 1);
  const Term past =
      node.HasInput(3) ? Term(out, 3) : x.Like(0).Expand({x.Extents(0, 2), w.Extent(2) - 1});
  const Term padded = Concat({past, x}, 2);
  Return(padded.Slice(2, x.Extent(2), kToTheEnd), 1);
  Operands more = {w.Wide()};
  if (node.HasInput(2)) more.emplace_back(Term(out, 2).Wide());
  const Term y = padded.Wide().Op("Conv", more, {{"group", *channels}});
  return Return(node.String("activation") == "none" ? y : y.Op("Swish"));
}

}  // namespace

std::vector<Decomposition> AttentionDecompositions() {
  return {
      {"Attention", Decomposition::kRanks, DecomposeAttention},
      {"RotaryEmbedding", Decomposition::kRanks, DecomposeRotaryEmbedding},
      {"LinearAttention", Decomposition::kNumbers, DecomposeLinearAttention},
      {"CausalConvWithState", Decomposition::kRanks, DecomposeCausalConv},
  };
}

}  // namespace braid::engine
