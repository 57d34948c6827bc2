#include "engine/passes/decompose/gradients.h"

#include <cmath>
#include <numbers>
#include <numeric>

#include "engine/passes/decompose/families.h"

namespace braid::engine {
namespace {

absl::Status ReturnGradient(const Term& gradient) {
  Decomposer& out = gradient.decomposer();
  Return(gradient, 0);
  if (out.node().HasOutput(1)) {
    Return(gradient.Reduce("ReduceSum", AxesBetween(0, out.rank(1).value_or(1) - 1), false), 1);
  }
  return absl::OkStatus();
}

Term GeluSlope(const Term& x, bool approximate) {
  const double density = 1 / std::sqrt(2 * std::numbers::pi);
  if (!approximate) {
    return (x * (1 / std::numbers::sqrt2)).Op("Erf") * 0.5 + 0.5 +
           x * density * (x * x * -0.5).Op("Exp");
  }
  constexpr double kCubic = 0.044715;
  const Term square = x * x;
  const Term curve = (x * (2 * density) * (square * kCubic + 1)).Op("Tanh");
  return curve * 0.5 + 0.5 + x * density * (1 - curve * curve) * (square * (3 * kCubic) + 1);
}

absl::Status DecomposeGeluGrad(Decomposer& out) {
  return ReturnGradient(Term(out, 0) *
                        GeluSlope({out, 1}, out.node().String("approximate") == "tanh"));
}

absl::Status DecomposeSoftmaxGrad(Decomposer& out) {
  const Term g(out, 0);
  const Term y(out, 1);
  return ReturnGradient(y * (g - (g * y).Reduce("ReduceSum", {out.node().Int("axis")}, true)));
}

absl::Status DecomposeLayerNormalizationGrad(Decomposer& out) {
  const Node& node = out.node();
  const Term g(out, 0);
  const Term x(out, 1);
  const Term scale(out, 2);
  const Dims shape = out.facts(1).shape.value();
  const std::vector<int64_t> axes = AxesBetween(node.Int("axis"), std::ssize(shape));
  const auto mean = [&](const Term& term) { return term.Reduce("ReduceMean", axes, true); };
  const auto like_scale = [&](const Term& term) {
    return SumTo(term, shape, scale, out.facts(2).shape.value());
  };
  const Term centered = x - mean(x);
  const Term inverse =
      (mean(centered * centered) + node.Float("epsilon")).Op("Sqrt").Op("Reciprocal");
  const Term normalized = centered * inverse;
  if (node.HasOutput(3)) Return(like_scale(g), 3);
  if (node.HasOutput(2)) Return(like_scale(g * normalized), 2);
  const Term h = g * scale;
  return ReturnGradient((h - mean(h) - normalized * mean(h * normalized)) * inverse);
}

}  // namespace

Term SumTo(Term gradient, const Dims& from, const Term& operand, const Dims& to) {
  const int64_t extra = std::ssize(from) - std::ssize(to);
  std::vector<int64_t> summed = AxesBetween(0, extra);
  Shape restored;
  for (int64_t axis = 0; axis < std::ssize(to); ++axis) {
    if (to[axis] != 1 || from[extra + axis] == 1) continue;
    summed.push_back(extra + axis);
    restored.push_back(axis);
  }
  gradient = gradient.Reduce("ReduceSum", summed, false).Unsqueeze(restored);
  for (int64_t axis = 0; axis < std::ssize(to); ++axis) {
    if (to[axis].is_number() || to[axis] == from[extra + axis]) continue;
    // Only a run's shapes tell whether this extent is 1. The axis becomes its copies by itself.
    const Term extent = operand.Extent(axis);
    const Term copies = gradient.Extent(axis) / extent.Op("Max", {1});
    gradient =
        gradient.Reshape({gradient.Extents(0, axis), copies, extent, gradient.Extents(axis + 1)})
            .Reduce("ReduceSum", {axis}, false);
  }
  return gradient;
}

std::vector<int64_t> AxesBetween(int64_t begin, int64_t end) {
  std::vector<int64_t> axes(end - begin);
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

std::vector<Decomposition> GradientDecompositions() {
  return {
      {"GeluGrad", Decomposition::kRanks, DecomposeGeluGrad},
      {"LayerNormalizationGrad", Decomposition::kRanks, DecomposeLayerNormalizationGrad},
      {"SoftmaxGrad", Decomposition::kRanks, DecomposeSoftmaxGrad},
  };
}

}  // namespace braid::engine
