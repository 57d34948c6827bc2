// ONNX Runtime's attention operators, around one FusedAttention.

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/passes/decompose/attention_core.h"
#include "engine/passes/decompose/biased.h"
#include "engine/passes/decompose/byte_operands.h"
#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/term.h"

namespace braid::engine {
namespace {

// Values of AttentionCore::scores_stage.
constexpr int64_t kMaskedScores = 2;
constexpr int64_t kSoftmaxOfScores = 3;
constexpr int64_t kZeroedScores = 4;

// With the node's scale. All are [batch, heads, tokens, size].
AttentionCore CoreOf(const Term& q, const Term& k, const Term& v, const Dim& head_size) {
  const Node& node = q.decomposer().node();
  AttentionCore core{.q = q, .k = k, .v = v, .head_size = head_size};
  if (node.Float("scale") != 0) core.scale = node.Float("scale");
  return core;
}

// Which of the `keys` the node's mask leaves to each query. Inference lists its forms.
Term KeptByMask(const AttentionCore& core, const Term& keys, int mask) {
  Decomposer& out = keys.decomposer();
  const Term given = Term(out, mask).As(kInt64);
  const Dims shape = out.facts(mask).shape.value();
  if (shape.size() == 4) {
    const Term total = core.k.Extent(2);
    return given.Slice(2, total - core.q.Extent(2), total).Slice(3, 0, total).Test("Greater", {0});
  }
  if (shape.size() > 1) {
    return given.Test("Greater", {0}).Unsqueeze(shape.size() == 2 ? Shape{1, 2} : Shape{1});
  }
  if (shape[0] == out.facts(0).shape.value()[0]) return keys.Test("Less", {given.Trailed(3)});
  const Term batch = core.q.Extent(0);
  const Term second = Concat({given, given}, 0).Slice(0, batch, batch * 2);
  const Term starts = Where(given.Extent(0).Test("Equal", {batch * 2}), second, 0);
  return keys.Test("Less", {given.Slice(0, 0, batch).Trailed(3)})
      .Op("And", {keys.Test("GreaterOrEqual", {starts.Trailed(3)})});
}

// Keys or values after a step, as [batch, heads, tokens, size].
struct UpdatedCache {
  // If the node has input `used`, the past is a buffer of which that many tokens are filled.
  UpdatedCache(const Term& past, const Term& added, int used)
      : earlier(past.As(added.dtype())), present(added) {
    Decomposer& out = past.decomposer();
    if (!out.node().HasInput(used)) {
      present = Concat({earlier, added}, 2);
      return;
    }
    const Term count = Term(out, used).As(kInt64).Reshape({1});
    const Term sizes =
        Concat({count, added.Extent(2), past.Extent(2) - count - added.Extent(2)}, 0);
    earlier = earlier.Op("Split", {sizes}, {{"axis", 2}});
    out.AddOutput(earlier.id(), 1);
    present = Concat({earlier, added, {out, out.AddOutput(earlier.id(), 2), added.dtype()}}, 2);
    filled = present.Slice(2, 0, count + added.Extent(2));
  }

  Term Visible() const { return filled.value_or(present); }

  Term earlier;
  Term present;
  std::optional<Term> filled;
};

// GPT-NeoX's rotary embedding, of tokens that follow `past` others.
Term RotatedFrom(const Term& x, const Term& past) {
  constexpr double kBase = 10000;
  const int64_t given = x.decomposer().node().Int("rotary_embedding_dim");
  const Term half = given > 0 ? past.Like(given / 2) : x.Extent(3) / 2;
  const Term rates = (Iota(half).As(kFloat64) / half.As(kFloat64) * -std::log(kBase)).Op("Exp");
  const Term angles = (Iota(x.Extent(2)) + past).As(kFloat64).Trailed(1) * rates;
  return x.Op("FusedRotaryEmbedding",
              {angles.Op("Cos").As(x.dtype()), angles.Op("Sin").As(x.dtype())});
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
    add(Where(KeptByMask(core, keys, mask), zero, node.Float("mask_filter_value")));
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

// `packed` has the queries, keys and values side by side. The rest are inputs of the node, and the
// length of a shared past follows the bias.
absl::Status ReturnProjectedAttention(const Term& packed, int cache, int mask, int bias) {
  Decomposer& out = packed.decomposer();
  const Node& node = out.node();
  const Term weights(out, 1);
  const std::vector<int64_t>& sizes = node.Ints("qkv_hidden_sizes");
  const Term width =
      sizes.empty() ? weights.Extent(1) / 3 : Term(out, out.Ints({sizes[0]}), kInt64);
  const int used = bias + 1;
  const auto part = [&](int index) {
    const Term own =
        packed.Slice(2, width * index, index < 2 ? Operand(width * (index + 1)) : kToTheEnd)
            .SplitHeads(node.Int("num_heads"));
    if (index == 2 || node.Int("do_rotary") == 0) return own;
    if (!node.HasInput(cache)) return RotatedFrom(own, width.Like(0));
    if (!node.HasInput(used)) return RotatedFrom(own, Term(out, cache).Extent(3));
    return RotatedFrom(own, Term(out, used).As(kInt64).Reshape({1}));
  };
  std::vector<Term> visible;
  std::vector<Term> present;
  for (int index : {1, 2}) {
    Term all = visible.emplace_back(part(index));
    if (node.HasInput(cache)) {
      const UpdatedCache updated(Term(out, cache).At(0, index - 1), all, used);
      visible.back() = updated.Visible();
      all = updated.present;
    }
    present.push_back(all.Unsqueeze({0}));
  }
  if (node.HasOutput(1)) Return(Concat(present, 0), 1);
  const Dim hidden = sizes.empty() ? Dim::FloorDiv(out.facts(1).shape.value()[1], 3) : sizes[0];
  const Dim size = Dim::FloorDiv(hidden, node.Int("num_heads"));
  return Return(
      AttendMasked(CoreOf(part(0), visible[0], visible[1], size), std::nullopt, mask, bias));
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

// The queries, keys or values of MultiHeadAttention, with their bias and split into heads.
Term HeadsOfOperand(Decomposer& out, int index) {
  const Node& node = out.node();
  const int64_t heads = node.Int("num_heads");
  const int packed = !node.HasInput(1) ? 0 : 1;
  const bool is_packed = !node.HasInput(2) && index >= packed;
  // Keys and values that come split into heads have had their bias.
  if (!is_packed && out.rank(index) == 4) return {out, index};
  Term x = is_packed ? Term(out, packed).At(3, index - packed) : Term(out, index);
  if (is_packed) x = x.Reshape({x.Extents(0, 2), x.Extent(3) * heads});
  if (node.HasInput(3)) {
    const Term first = (packed == 0 ? x : Term(out, 0)).Extent(2) * index;
    x = x + Term(out, 3).Slice(0, first, first + x.Extent(2));
  }
  return x.SplitHeads(heads);
}

// In a beam search, each earlier token is read from the beam that `sources` names for it.
Term FollowBeams(const Term& earlier, const Term& sources) {
  const Term beams = sources.Extent(1);
  const Term count = earlier.Extent(2);
  const Term rows =
      InRange(sources.Slice(2, 0, count), beams) + (Iota(sources.Extent(0)) * beams).Trailed(2);
  return earlier.Op("GatherElements",
                    {rows.Reshape({earlier.Extent(0), 1, count, 1}).Expand({earlier.Extents()})});
}

absl::Status DecomposeMultiHeadAttention(Decomposer& out) {
  constexpr int kUsed = 8;
  constexpr int kBeams = 9;
  const Node& node = out.node();
  const Term q = HeadsOfOperand(out, 0);
  Term earlier = q.Extent(2).Like(0);
  const auto part = [&](int index) {
    const Term x = HeadsOfOperand(out, index);
    if (!node.HasInput(5 + index)) {
      Return(x, index);
      return x;
    }
    const UpdatedCache updated({out, 5 + index}, x, kUsed);
    Return(updated.present, index);
    earlier = updated.earlier.Extent(2);
    if (!node.HasInput(kBeams)) return updated.Visible();
    return Concat({FollowBeams(updated.earlier, {out, kBeams}), x}, 2);
  };
  const Term k = part(1);
  const Dims query = out.facts(0).shape.value();
  const Dims key = out.facts(node.HasInput(1) ? 1 : 0).shape.value();
  const bool is_paired = key[key.size() == 4 ? 2 : 1] == query[1];
  const Dim size = query.size() == 5 ? query[4] : Dim::FloorDiv(query[2], node.Int("num_heads"));
  AttentionCore core = CoreOf(q, k, part(2), size);
  if (node.HasOutput(3)) core.scores_stage = kMaskedScores;
  return Return(AttendMasked(core, is_paired ? std::nullopt : std::optional(earlier), 4, 5));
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
  constexpr int kSinks = 11;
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
      const std::string own = index == 0 ? "q_norm_epsilon" : "k_norm_epsilon";
      x = x.Op("RMSNormalization", {Term(out, kNormScales + index).As(x.dtype())},
               {{"epsilon", node.Float(node.Has(own) ? own : "qk_norm_epsilon")}});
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
                .is_causal = node.Int("causal") != 0,
                .window = window,
                .zero_empty_rows = window > 0 || node.HasInput(kBias)};
  if (!core.masks.is_causal) core.masks.offsets.reset();
  if (node.HasInput(kBias)) core.masks.bias = Term(out, kBias);
  if (node.HasInput(kSinks)) {
    core.sinks = Term(out, kSinks);
  } else if (node.Int("smooth_softmax") > 0) {
    core.sinks = q.Like(0).Expand({heads});
  }
  if (node.HasOutput(3)) {
    core.scores_stage = node.Int("qk_output") == 1 ? kZeroedScores : kSoftmaxOfScores;
  }
  return Return(Attend(core).JoinHeads());
}

}  // namespace

std::vector<Decomposition> MicrosoftAttentionDecompositions() {
  return {
      {"com.microsoft.Attention", Decomposition::kRanks, DecomposePackedAttention},
      {"com.microsoft.QAttention", Decomposition::kRanks, DecomposeQuantizedAttention},
      {"com.microsoft.MultiHeadAttention", Decomposition::kRanks, DecomposeMultiHeadAttention},
      {"com.microsoft.GroupQueryAttention", Decomposition::kRanks, DecomposeGroupQueryAttention},
  };
}

}  // namespace braid::engine
