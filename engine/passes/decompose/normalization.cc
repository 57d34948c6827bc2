#include <numeric>
#include <vector>

#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/term.h"

namespace braid::engine {
namespace {

std::vector<int64_t> AxesFrom(const Decomposer& out, int64_t first) {
  std::vector<int64_t> axes(out.rank(0).value_or(first) - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Term MeanSquare(const Term& x, const std::vector<int64_t>& axes) {
  return (x * x).Reduce("ReduceMean", axes, true);
}

// y = x * factor + (shift - mean * factor), where factor = scale / sqrt(variance + epsilon).
absl::Status DecomposeBatchNormalization(Decomposer& out) {
  const Node& node = out.node();
  const Term x = Term(out, 0).Wide();
  const auto input = [&](int index) { return Term(out, index).As(x.dtype()); };
  std::vector<int64_t> axes = AxesFrom(out, 2);
  const auto per_channel = [count = std::ssize(axes)](const Term& t) { return t.Trailed(count); };
  Term mean = input(3);
  Term variance = input(4);
  if (node.Int("training_mode") != 0) {
    axes.push_back(0);
    mean = x.Reduce("ReduceMean", axes, false);
    const Term centered = x - per_channel(mean);
    variance = (centered * centered).Reduce("ReduceMean", axes, false);
    const double momentum = node.Float("momentum");
    Return(input(3) * momentum + mean * (1 - momentum), 1);
    Return(input(4) * momentum + variance * (1 - momentum), 2);
  }
  const Term factor = input(1) / (variance + node.Float("epsilon")).Op("Sqrt");
  const Term offset = per_channel(input(2) - mean * factor);
  return Return(x * per_channel(factor) + offset);
}

absl::Status DecomposeRmsNormalization(Decomposer& out) {
  const Node& node = out.node();
  const Term x =
      node.Int("stash_type") == kFloat64 ? Term(out, 0).As(kFloat64) : Term(out, 0).Wide();
  const Term square = MeanSquare(x, AxesFrom(out, node.Int("axis"))) + node.Float("epsilon");
  return Return(x / square.Op("Sqrt") * Term(out, 1).As(x.dtype()));
}

// Both are a LayerNormalization of all but two axes, whose scale also varies along the second.
absl::Status DecomposeGroupNormalization(Decomposer& out) {
  const Node& node = out.node();
  const Term x(out, 0);
  const auto normalize = [&](const Term& rows, const auto& shape_parameter) {
    return rows.Op("LayerNormalization", {shape_parameter({out, 1}), shape_parameter({out, 2})},
                   {{"axis", 2}, {"epsilon", node.Float("epsilon")}});
  };
  const int64_t spatial = std::ssize(AxesFrom(out, 2));
  if (!node.Has("num_groups")) {
    return Return(normalize(x, [&](const Term& p) { return p.Trailed(spatial); }));
  }
  const int64_t groups = node.Int("num_groups");
  const Term rows = x.Reshape({x.Extent(0), groups, x.Extent(1) / groups, x.Extents(2)});
  return Return(normalize(rows, [&](const Term& p) {
                  return p.Reshape({groups, p.Extent(0) / groups}).Trailed(spatial);
                }).Reshape({x.Extents()}));
}

absl::Status DecomposeLpNormalization(Decomposer& out) {
  const Term x = Term(out, 0).Wide();
  const Term norm =
      x.Reduce(out.node().Int("p") == 1 ? "ReduceL1" : "ReduceL2", {out.node().Int("axis")}, true);
  return Return(x / Where(norm.Test("Equal", {0}), 1, norm));
}

absl::Status DecomposeMeanVarianceNormalization(Decomposer& out) {
  const std::vector<int64_t>& given = out.node().Ints("axes");
  const std::vector<int64_t> axes = given.empty() ? AxesFrom(out, 0) : given;
  const Term x = Term(out, 0).Wide();
  const Term centered = x - x.Reduce("ReduceMean", axes, true);
  return Return(centered / (MeanSquare(centered, axes).Op("Sqrt") + out.node().Float("epsilon")));
}

absl::Status DecomposeGlobalPool(Decomposer& out) {
  out.Return(out.Op(out.node().op == "GlobalMaxPool" ? "ReduceMax" : "ReduceMean", {out.input(0)},
                    {{"axes", AxesFrom(out, 2)}, {"noop_with_empty_axes", 1}}));
  return absl::OkStatus();
}

absl::Status DecomposeFlatSoftmax(Decomposer& out) {
  const Node& node = out.node();
  if (!node.Has("flatten")) return absl::OkStatus();
  const Attributes axis = {{"axis", node.Int("axis")}};
  if (node.Int("flatten") == 0 || node.Int("axis") + 1 == out.rank(0)) {
    out.Return(out.Op(node.op, {out.input(0)}, axis));
    return absl::OkStatus();
  }
  const ValueId rows = out.Op(node.op, {out.Op("Flatten", {out.input(0)}, axis)});
  out.Return(out.Op("Reshape", {rows, out.Op("Shape", {out.input(0)})}, {{"allowzero", 1}}));
  return absl::OkStatus();
}

}  // namespace

std::vector<Decomposition> NormalizationDecompositions() {
  return {
      {"BatchNormalization", Decomposition::kRanks, DecomposeBatchNormalization},
      {"RMSNormalization", Decomposition::kRanks, DecomposeRmsNormalization},
      {"InstanceNormalization", Decomposition::kRanks, DecomposeGroupNormalization},
      {"GroupNormalization", Decomposition::kRanks, DecomposeGroupNormalization},
      {"LpNormalization", Decomposition::kRanks, DecomposeLpNormalization},
      {"MeanVarianceNormalization", Decomposition::kRanks, DecomposeMeanVarianceNormalization},
      {"GlobalAveragePool", Decomposition::kRanks, DecomposeGlobalPool},
      {"GlobalMaxPool", Decomposition::kRanks, DecomposeGlobalPool},
      {"Softmax", Decomposition::kRanks, DecomposeFlatSoftmax},
      {"LogSoftmax", Decomposition::kRanks, DecomposeFlatSoftmax},
  };
}

}  // namespace braid::engine
