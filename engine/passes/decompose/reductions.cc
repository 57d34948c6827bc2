// The reductions that have no kernel, and the losses.

#include <string>
#include <utility>
#include <vector>

#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/term.h"

namespace braid::engine {
namespace {

// Reduces over the node's own axes.
Term ReduceAsNode(const Term& x, std::string op, bool keep = false) {
  Decomposer& out = x.decomposer();
  Attributes attributes = out.node().attributes;
  if (keep) attributes["keepdims"] = 1;
  const Operands axes = out.node().HasInput(1) ? Operands{Term(out, 1)} : Operands();
  return x.Op(std::move(op), axes, std::move(attributes));
}

Term AsReal(const Term& x) { return IsFloat(x.dtype()) ? x.Wide() : x.As(kFloat64); }

absl::Status DecomposeSum(Decomposer& out) {
  const std::string& op = out.node().op;
  const bool whole = op == "ReduceL1" || op == "ReduceSumSquare";
  const Term x = whole ? Term(out, 0).Wide() : AsReal({out, 0});
  const Term terms = op == "ReduceL1" ? x.Op("Abs") : op == "ReduceLogSum" ? x : x * x;
  const Term sum = ReduceAsNode(terms, "ReduceSum");
  return Return(whole ? sum : sum.Op(op == "ReduceL2" ? "Sqrt" : "Log"));
}

// Taking out the largest element keeps the exponentials in range. An infinite one must stay in.
absl::Status DecomposeLogSumExp(Decomposer& out) {
  const Term x = AsReal({out, 0});
  const Term peak = ReduceAsNode(x, "ReduceMax", /*keep=*/true);
  const Term shift = Where(peak.Test("IsInf"), 0, peak);
  const Term sum = ReduceAsNode((x - shift).Op("Exp"), "ReduceSum", /*keep=*/true);
  return Return(ReduceAsNode(sum.Op("Log") + shift, "ReduceSum"));
}

// Each element's position along the node's axis.
Term Positions(Decomposer& out) {
  const int64_t axis = out.node().Int("axis");
  return Iota(Term(out, 0).Extent(axis)).Trailed(out.rank(0).value_or(0) - axis - 1);
}

// The first or last position that holds the extreme. A NaN counts as one, as in NumPy.
Term FindExtreme(Decomposer& out, std::string reduction, bool last, bool keep) {
  const Term x(out, 0);
  const int64_t axis = out.node().Int("axis");
  Term found = x.Test("Equal", {x.Reduce(std::move(reduction), {axis}, true)});
  if (IsFloat(x.dtype())) found = found.Op("Or", {x.Test("IsNaN")});
  return Where(found, Positions(out), last ? -1 : kToTheEnd)
      .Reduce(last ? "ReduceMax" : "ReduceMin", {axis}, keep);
}

absl::Status DecomposeArgExtreme(Decomposer& out) {
  const Node& node = out.node();
  return Return(FindExtreme(out, node.op == "ArgMax" ? "ReduceMax" : "ReduceMin",
                            node.Int("select_last_index") != 0, node.Int("keepdims") != 0));
}

absl::Status DecomposeHardmax(Decomposer& out) {
  const Node& node = out.node();
  if (node.Has("flatten") && node.Int("flatten") != 0) {
    const Term x(out, 0);
    return Return(
        x.Op("Flatten", {}, {{"axis", node.Int("axis")}}).Op("Hardmax").Reshape({x.Extents()}));
  }
  return Return(Positions(out).Test("Equal", {FindExtreme(out, "ReduceMax", false, true)}));
}

// The score of each sample's label.
Term Pick(const Term& scores, const Term& labels) {
  return scores.Op("GatherElements", {labels.Unsqueeze({1})}, {{"axis", 1}}).Squeeze({1});
}

absl::Status DecomposeLoss(Decomposer& out) {
  const Node& node = out.node();
  Term scores = Term(out, 0).Wide();
  if (node.op == "SoftmaxCrossEntropyLoss") scores = scores.Op("LogSoftmax", {}, {{"axis", 1}});
  Return(scores, 1);

  const Term given = Term(out, 1).As(kInt64);
  const auto unless_ignored = [&](const Term& term) {
    if (!node.Has("ignore_index")) return term;
    const Term ignored(out, out.Ints({node.Int("ignore_index")}), kInt64);
    return Where(given.Test("Equal", {ignored}), 0, term);
  };
  const Term labels = InRange(unless_ignored(given), scores.Extent(1));
  const Term weights = node.HasInput(2) ? Term(out, 2).Wide().Gather(labels)
                                        : scores.Like(1).Expand({labels.Extents()});
  const Term losses = unless_ignored(Pick(scores, labels).Op("Neg") * weights);
  const std::string& reduction = node.String("reduction");
  if (reduction == "none") return Return(losses);
  const Term sum = losses.ReduceAll("ReduceSum");
  return Return(reduction == "sum" ? sum : sum / unless_ignored(weights).ReduceAll("ReduceSum"));
}

}  // namespace

std::vector<Decomposition> ReductionDecompositions() {
  return {
      {"ReduceL1", Decomposition::kTypes, DecomposeSum},
      {"ReduceL2", Decomposition::kTypes, DecomposeSum},
      {"ReduceLogSum", Decomposition::kTypes, DecomposeSum},
      {"ReduceSumSquare", Decomposition::kTypes, DecomposeSum},
      {"ReduceLogSumExp", Decomposition::kTypes, DecomposeLogSumExp},
      {"ArgMax", Decomposition::kRanks, DecomposeArgExtreme},
      {"ArgMin", Decomposition::kRanks, DecomposeArgExtreme},
      {"Hardmax", Decomposition::kRanks, DecomposeHardmax},
      {"NegativeLogLikelihoodLoss", Decomposition::kRanks, DecomposeLoss},
      {"SoftmaxCrossEntropyLoss", Decomposition::kRanks, DecomposeLoss},
  };
}

}  // namespace braid::engine
