// With d = x - Mean(x), LayerNormalization(x) = d / Sqrt(Mean(d^2) + epsilon) * scale + bias.
// RMSNormalization has x itself for d, and no bias.

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/passes/passes.h"
#include "engine/passes/rewrite/formula.h"

namespace braid::engine {
namespace {

// Exporters may compute d once for each place where it appears.
enum NormVariable {
  kX,
  kNormScale,
  kNormBias,
  kEpsilon,
  kScaled,
  kVariance,
  kMean1,
  kMean2,
  kMean3
};

bool AveragesTrailingAxes(const GraphIndex& index, const Node& mean) {
  if (mean.Int("keepdims") == 0 || !mean.Has("axes")) return false;
  if (mean.HasInput(1) && !index.graph().IsConstant(mean.inputs[1])) return false;
  const std::optional<Dims>& shape = index.graph().facts(mean.inputs[0]).shape;
  const std::vector<int64_t>& axes = mean.Ints("axes");
  return shape && !axes.empty() && axes[0] + std::ssize(axes) == std::ssize(*shape);
}

Formula RowMean(const Formula& of, NormVariable result) {
  return Apply("ReduceMean", of).If(AveragesTrailingAxes).As(result);
}

// All three arguments are d.
Formula ScaledQuotient(const Formula& d, const Formula& d1, const Formula& d2) {
  const Formula square = Formula::AnyOf({d1 * d2, Formula("Pow", {d1, 2})});
  const Formula root = Apply("Sqrt", RowMean(square, kVariance) + Formula::Scalar(kEpsilon));
  return Formula::AnyOf({d / root, d * Apply("Reciprocal", root), d * (1 / root)}) *
         Formula::Variable(kNormScale);
}

bool SuitsRows(const Graph& graph, ValueId parameter, ValueId x, int64_t axis) {
  const std::optional<Dims>& shape = graph.facts(x).shape;
  return shape && VariesOnlyAlong(graph, parameter, *shape, axis, shape->size());
}

std::optional<Node> MakeNormalization(const GraphIndex& index, const Formula::Values& values) {
  const auto axes_of = [&](NormVariable mean) {
    return index.Producer(values[mean], "ReduceMean")->Ints("axes");
  };
  const std::vector<int64_t> axes = axes_of(kVariance);
  for (const NormVariable mean : {kMean1, kMean2, kMean3}) {
    if (values[mean] != kNoValue && axes_of(mean) != axes) return std::nullopt;
  }
  if (!SuitsRows(index.graph(), values[kNormScale], values[kX], axes[0])) return std::nullopt;
  const float epsilon = index.graph().facts(values[kEpsilon]).constant.values<float>()[0];
  return Node{{},
              values[kMean1] != kNoValue ? "LayerNormalization" : "RMSNormalization",
              {values[kX], values[kNormScale]},
              {},
              {{"axis", axes[0]}, {"epsilon", epsilon}, {"stash_type", int64_t{kFloat32}}}};
}

std::optional<Node> TakeNormBias(const GraphIndex& index, const Formula::Values& values) {
  const Node* norm = index.PrivateProducer(values[kScaled], "LayerNormalization");
  if (norm == nullptr || norm->HasInput(2) ||
      !SuitsRows(index.graph(), values[kNormBias], norm->inputs[0], norm->Int("axis"))) {
    return std::nullopt;
  }
  return Node{
      {}, norm->op, {norm->inputs[0], norm->inputs[1], values[kNormBias]}, {}, norm->attributes};
}

}  // namespace

void FuseLayerNorm(Graph& graph, const NodePredicate& wanted) {
  const Formula x = Formula::Variable(kX);
  const auto centered = [&](NormVariable mean) { return x - RowMean(x, mean); };
  const Formula either =
      Formula::AnyOf({ScaledQuotient(centered(kMean1), centered(kMean2), centered(kMean3)),
                      ScaledQuotient(x, x, x)});
  ReplaceMatches(graph, either, wanted, MakeNormalization);
  const Formula shifted = Apply("LayerNormalization", x).As(kScaled) + Formula::Variable(kNormBias);
  ReplaceMatches(graph, shifted, wanted, TakeNormBias);
}

}  // namespace braid::engine
