// Operators that combine the elements along some axes: reductions and normalizations.

#include "engine/training/gradients/backward.h"

namespace braid::engine {
namespace {

using Ints = std::vector<int64_t>;

Term Sum(const Term& term, const Ints& axes) { return term.Reduce("ReduceSum", axes, true); }

// The product of all the other elements, which a quotient alone would not give beside a zero.
Term OtherFactors(const Term& x, const Ints& axes) {
  const Term is_zero = x.Test("Equal", {0});
  const Term own = is_zero.As(x.dtype());
  const Term factors = Where(is_zero, 1, x);
  return Where(Sum(own, axes).Test("Equal", {own}),
               factors.Reduce("ReduceProd", axes, true) / factors, 0);
}

absl::Status OfReduction(Backward& back) {
  const Node& node = back.node();
  const bool known = !node.HasInput(1) || back.decomposer().facts(1).constant.has_value();
  if (!known || !node.Has("axes")) return Unsupported("the gradient needs constant axes");
  const Ints& axes = node.Ints("axes");
  const auto kept = [&](const Term& term) {
    return node.Int("keepdims") != 0 ? term : term.Unsqueeze(ToShape(axes));
  };
  const Term x = back.x();
  Term g = kept(back.g());
  if (node.op == "ReduceProd") {
    back.Give(0, g * OtherFactors(x, axes));
  } else if (node.op == "ReduceMax" || node.op == "ReduceMin") {
    // Equal extremes share it.
    const Term chosen = x.Test("Equal", {kept(back.y())}).As(x.dtype());
    back.Give(0, chosen * (g / Sum(chosen, axes)));
  } else {
    if (node.op == "ReduceMean" && !axes.empty()) {
      Term count = x.Extent(axes[0]);
      for (size_t i = 1; i < axes.size(); ++i) count = count * x.Extent(axes[i]);
      g = g / count.As(g.dtype());
    }
    back.Give(0, g.Expand({x.Extents()}));
  }
  return absl::OkStatus();
}

absl::Status OfCumSum(Backward& back) {
  Attributes attributes = back.node().attributes;
  attributes["reverse"] = 1 - back.node().Int("reverse");
  back.Give(0, back.g().Op("CumSum", {back.x(1)}, attributes));
  return absl::OkStatus();
}

absl::Status OfSoftmax(Backward& back) {
  const int64_t axis = back.node().Int("axis");
  const Term g = back.g();
  const Term y = back.y();
  back.Give(0, back.node().op == "Softmax" ? g.Op("SoftmaxGrad", {y}, {{"axis", axis}})
                                           : g - y.Op("Exp") * Sum(g, {axis}));
  return absl::OkStatus();
}

absl::Status OfLayerNormalization(Backward& back) {
  if (back.HasGradient(1) || back.HasGradient(2)) {
    return Unsupported("the mean and the inverse deviation have no gradient");
  }
  const Node& node = back.node();
  const Term g = back.g();
  const Term of_x = g.Op("LayerNormalizationGrad", {back.x(), back.x(1)},
                         {{"axis", node.Int("axis")}, {"epsilon", node.Float("epsilon")}});
  if (back.Wants(2) && back.dims(2) == back.dims(1)) {
    back.Give(2, back.FurtherOutput(of_x, 3));
  } else if (back.Wants(2)) {
    back.GiveBroadcast(2, g);
  }
  if (back.Wants(1)) back.Give(1, back.FurtherOutput(of_x, 2));
  if (back.Wants(0)) back.Give(0, of_x);
  return absl::OkStatus();
}

// For each channel, the sum from `before` channels earlier to `after` later.
Term NeighborSums(const Term& term, int64_t before, int64_t after) {
  const Term padded = PadFrom(term, 1, {before, after});
  Term sum = padded.Slice(1, before + after, kToTheEnd);
  for (int64_t i = 0; i < before + after; ++i) sum = sum + padded.Slice(1, i, i - before - after);
  return sum;
}

absl::Status OfLrn(Backward& back) {
  // Each neighbour costs a few nodes.
  constexpr int64_t kMostNeighbors = 1024;
  const Node& node = back.node();
  const int64_t size = node.Int("size");
  if (size > kMostNeighbors)
    return Unsupported("the gradient needs a size of at most ", kMostNeighbors);
  const double alpha = node.Float("alpha") / static_cast<double>(size);
  const double beta = node.Float("beta");
  const Term x = back.x();
  const Term base = NeighborSums(x * x, (size - 1) / 2, size / 2) * alpha + node.Float("bias");
  const Term direct = back.g() * base.Op("Pow", {-beta});
  back.Give(0, direct - x * NeighborSums(direct * x / base, size / 2, (size - 1) / 2) *
                            (2 * alpha * beta));
  return absl::OkStatus();
}

}  // namespace

std::vector<GradientRule> ReductionRules() {
  return {{"ReduceSum", OfReduction},
          {"ReduceMean", OfReduction},
          {"ReduceMax", OfReduction},
          {"ReduceMin", OfReduction},
          {"ReduceProd", OfReduction},
          {"CumSum", OfCumSum},
          {"Softmax", OfSoftmax},
          {"LogSoftmax", OfSoftmax},
          {"LayerNormalization", OfLayerNormalization},
          {"LRN", OfLrn}};
}

}  // namespace braid::engine
