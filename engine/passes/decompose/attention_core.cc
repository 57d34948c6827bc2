#include "engine/passes/decompose/attention_core.h"

#include <cmath>
#include <utility>
#include <vector>

namespace braid::engine {
namespace {

// The masks as tensors. Both broadcast to the scores, and are usually far smaller.
struct DenseMasks {
  DenseMasks(const KeyMasks& masks, const Term& scores) : allowed(masks.keep) {
    if (masks.bias) bias = masks.bias->As(scores.dtype());
    if (!masks.is_causal && !masks.lengths) return;
    const Term keys = Iota(scores.Extent(-1));
    if (masks.lengths) Allow(keys.Test("Less", {*masks.lengths}));
    if (!masks.is_causal) return;
    const Term queries = scores.Extent(-2);
    const Term own = Iota(queries).Trailed(1) +
                     masks.offsets.value_or(masks.lengths.value_or(scores.Extent(-1)) - queries);
    Allow(keys.Test("LessOrEqual", {own}));
    if (masks.window > 0) Allow(keys.Test("Greater", {own - masks.window}));
  }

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

  DenseMasks WithRowsUnmasked(const Term& rows) const {
    DenseMasks masks = *this;
    if (allowed) masks.allowed = allowed->Op("Or", {rows});
    if (bias) masks.bias = Where(rows, 0, *bias);
    return masks;
  }

  std::optional<Term> allowed;
  std::optional<Term> bias;
};

// The softmax of masked scores. A query that sees no key runs unmasked, since a NaN there would
// reach the gradients, and is cleared after the second matmul.
struct MaskedSoftmax {
  MaskedSoftmax(const KeyMasks& given, const Term& scores, DType type,
                const std::optional<Term>& sinks = std::nullopt)
      : masks(given, scores), weights(scores) {
    if (given.zero_empty_rows && (masks.allowed || masks.bias)) empty_rows = masks.FindEmptyRows();
    const Term masked = (empty_rows ? masks.WithRowsUnmasked(*empty_rows) : masks).Apply(scores);
    Term all = masked.As(type);
    if (sinks) all = Concat({all, sinks->As(type).Expand({all.Extents(0, -1), 1})}, -1);
    weights = all.Op("Softmax").As(scores.dtype());
    if (sinks) weights = weights.Slice(-1, 0, -1);
  }

  Term Cleared(const Term& x) const { return empty_rows ? Where(*empty_rows, 0, x) : x; }

  DenseMasks masks;
  Term weights;
  std::optional<Term> empty_rows;
};

// The heads of a group get an axis of their own, along which its keys and values broadcast.
void SplitGroups(AttentionCore& core) {
  const Term heads = core.q.Extent(1);
  const Term groups = core.k.Extent(1);
  const auto split = [&](const Term& x) {
    return x.Reshape({x.Extents(0, -3), groups, heads / groups, x.Extents(-2)});
  };
  const Dims& shape = core.grouped_mask.value();
  for (std::optional<Term>* mask : {&core.masks.bias, &core.masks.keep}) {
    if (!*mask || shape.size() < 3) continue;
    *mask = shape.end()[-3] == 1 ? (*mask)->Unsqueeze({-3}) : split((*mask)->Expand({heads, 1, 1}));
  }
  if (core.sinks) core.sinks = core.sinks->Reshape({groups, heads / groups});
  core.q = split(core.q);
  core.k = core.k.Unsqueeze({2});
  core.v = core.v.Unsqueeze({2});
}

// The scale, if it can wait until after the matmul. Far from 1, it may be what keeps the scores
// within range, and an attribute has too few digits for float64.
std::optional<float> LateScale(const AttentionCore& core) {
  if (core.q.dtype() == kFloat64 || (!core.scale && !core.head_size.is_number()))
    return std::nullopt;
  const float scale =
      core.scale ? *core.scale : 1 / std::sqrt(static_cast<float>(core.head_size.number()));
  return std::abs(scale) >= 0x1p-16F && std::abs(scale) <= 0x1p16F ? std::optional(scale)
                                                                   : std::nullopt;
}

Term WriteFused(const Term& q, const Term& k, const Term& v, KeyMasks masks, float scale) {
  if (masks.bias && masks.bias->dtype() != q.dtype()) {
    masks.bias = masks.bias->As(q.dtype() == kFloat64 ? kFloat64 : kFloat32);
  }
  std::vector<ValueId> inputs = {q.id(), k.id(), v.id()};
  for (const auto& mask : {masks.bias, masks.keep, masks.offsets, masks.lengths}) {
    inputs.push_back(mask ? mask->id() : kNoValue);
  }
  while (inputs.back() == kNoValue) inputs.pop_back();
  Attributes attributes = {{"scale", scale}, {"fill", masks.keep ? -INFINITY : 0.0F}};
  if (masks.is_causal) attributes["is_causal"] = 1;
  if (masks.window > 0) attributes["window"] = masks.window;
  if (masks.zero_empty_rows) attributes["zero_empty_rows"] = 1;
  Decomposer& out = q.decomposer();
  return {out, out.Op("FusedAttention", std::move(inputs), std::move(attributes)), q.dtype()};
}

}  // namespace

Term Attend(AttentionCore core) {
  const Term rows = core.q.Extents(0, 3);
  const bool grouped = core.grouped_mask.has_value();
  if (grouped) SplitGroups(core);
  const auto joined = [&](const Term& x) { return grouped ? x.Reshape({rows, x.Extent(-1)}) : x; };
  for (std::optional<Term>* list : {&core.masks.offsets, &core.masks.lengths}) {
    if (*list) *list = (*list)->Trailed(grouped ? 4 : 3);
  }
  const bool fuses = !(core.softcap > 0) && !core.scores_stage && !core.sinks &&
                     (!core.softmax_in_double || core.q.dtype() == kFloat64);
  const std::optional<float> late = fuses ? LateScale(core) : std::nullopt;
  Term q = late && core.v.dtype() == core.q.dtype() ? core.q : core.q.Wide();
  if (!late) q = core.scale ? q * *core.scale : q / q.Extent(-1).As(q.dtype()).Op("Sqrt");
  const Term k = core.k.As(q.dtype()).Transpose(grouped ? std::vector<int64_t>{0, 1, 2, 4, 3}
                                                        : std::vector<int64_t>{0, 1, 3, 2});
  const Term v = core.v.As(q.dtype());
  if (fuses) return joined(WriteFused(q, k, v, core.masks, late.value_or(1)));

  const Term product = q.Op("MatMul", {k});
  const Term capped =
      core.softcap > 0 ? (product / core.softcap).Op("Tanh") * core.softcap : product;
  if (core.sinks) core.sinks = core.sinks->Trailed(2);
  const MaskedSoftmax softmax(core.masks, capped, core.softmax_in_double ? kFloat64 : q.dtype(),
                              core.sinks);
  if (core.scores_stage) {
    const Term masked = softmax.masks.Apply(capped);
    const Term stages[] = {
        product, capped, masked, softmax.Cleared(softmax.weights),
        softmax.masks.allowed ? Where(*softmax.masks.allowed, masked, 0) : masked};
    Return(joined(stages[*core.scores_stage]), 3);
  }
  return joined(softmax.Cleared(softmax.weights.Op("MatMul", {v})));
}

absl::Status DecomposeFusedAttention(Decomposer& out) {
  const Node& node = out.node();
  const auto input = [&](int index) {
    return node.HasInput(index) ? std::optional(Term(out, index)) : std::nullopt;
  };
  const auto number = [&](std::string_view name) { return node.Has(name) ? node.Int(name) : 0; };
  KeyMasks masks{.bias = input(3),
                 .keep = input(4),
                 .offsets = input(5),
                 .lengths = input(6),
                 .is_causal = number("is_causal") != 0,
                 .window = number("window"),
                 .zero_empty_rows = number("zero_empty_rows") != 0};
  Term q = Term(out, 0).Wide();
  if (node.Float("scale") != 1) q = q * node.Float("scale");
  Term scores = q.Op("MatMul", {Term(out, 1).Wide()});
  if (masks.keep && node.Float("fill") != -INFINITY) {
    scores = Where(*std::exchange(masks.keep, std::nullopt), scores, node.Float("fill"));
  }
  const MaskedSoftmax softmax(masks, scores, scores.dtype());
  Term weights = softmax.weights;
  if (node.Int("zero_nans") != 0) weights = Where(weights.Test("IsNaN"), 0, weights);
  return Return(softmax.Cleared(weights.Op("MatMul", {Term(out, 2).Wide()})));
}

Term PickTokens(const Term& all, const Term& picks) {
  const Term length = all.Extent(2);
  const Term sequences = all.Extent(0) * all.Extent(1);
  const Term starts = (Iota(sequences) * length).Reshape({all.Extents(0, 2), 1});
  return all.Reshape({sequences * length, all.Extent(3)}).Gather(starts + picks.Unsqueeze({1}));
}

}  // namespace braid::engine
