// With d = x - Mean(x), LayerNormalization(x) = d / Sqrt(Mean(d^2) + epsilon) * scale + bias.
// FusedRmsNorm has x itself for d, and no bias.

#include <optional>
#include <utility>
#include <vector>

#include "engine/passes/passes.h"
#include "engine/passes/rewrite/match.h"

namespace braid::engine {
namespace {

// A value, and the first of the trailing axes that it is averaged over.
struct Rows {
  ValueId x = kNoValue;
  int64_t axis = 0;

  bool operator==(const Rows&) const = default;
};

std::optional<Rows> MatchMean(const GraphIndex& index, ValueId id) {
  const Node* mean = index.Producer(id, "ReduceMean");
  if (mean == nullptr || mean->Int("keepdims") == 0 || !mean->Has("axes")) return std::nullopt;
  if (mean->HasInput(1) && !index.graph().IsConstant(mean->inputs[1])) return std::nullopt;
  const std::optional<Dims>& shape = index.graph().facts(mean->inputs[0]).shape;
  const std::vector<int64_t>& axes = mean->Ints("axes");
  if (!shape || axes.empty() || axes[0] + std::ssize(axes) != std::ssize(*shape)) {
    return std::nullopt;
  }
  return Rows{mean->inputs[0], axes[0]};
}

std::optional<Rows> MatchCentered(const GraphIndex& index, ValueId id) {
  const Node* difference = index.Producer(id, "Sub");
  if (difference == nullptr) return std::nullopt;
  const std::optional<Rows> rows = MatchMean(index, difference->inputs[1]);
  return rows && rows->x == difference->inputs[0] ? rows : std::nullopt;
}

// The two factors of a square, which may be equal only in value.
std::optional<std::pair<ValueId, ValueId>> MatchSquare(const GraphIndex& index, ValueId id) {
  if (const Node* product = index.Producer(id, "Mul")) return EitherOrder(*product)[0];
  const Node* power = index.Producer(id, "Pow");
  if (power == nullptr || ScalarBeside(index.graph(), power->inputs[1], power->inputs[0]) != 2.0F) {
    return std::nullopt;
  }
  return std::pair(power->inputs[0], power->inputs[0]);
}

// Sqrt(Mean(a * b) + epsilon)
struct Deviation {
  std::pair<ValueId, ValueId> factors;
  int64_t axis = 0;
  float epsilon = 0;
};

std::optional<Deviation> MatchDeviation(const GraphIndex& index, ValueId id) {
  const Node* root = index.Producer(id, "Sqrt");
  const Node* sum = root != nullptr ? index.Producer(root->inputs[0], "Add") : nullptr;
  if (sum == nullptr) return std::nullopt;
  for (const auto& [variance, constant] : EitherOrder(*sum)) {
    const std::optional<float> epsilon = ScalarBeside(index.graph(), constant, variance);
    const std::optional<Rows> squares = MatchMean(index, variance);
    const auto factors = squares ? MatchSquare(index, squares->x) : std::nullopt;
    if (epsilon && squares && factors) return Deviation{*factors, squares->axis, *epsilon};
  }
  return std::nullopt;
}

// The dividend and the divisor, also of a product with a reciprocal.
std::optional<std::pair<ValueId, ValueId>> MatchQuotient(const GraphIndex& index, ValueId id) {
  if (const Node* quotient = index.Producer(id, "Div")) return EitherOrder(*quotient)[0];
  const Node* product = index.Producer(id, "Mul");
  if (product == nullptr) return std::nullopt;
  for (const auto& [x, inverse] : EitherOrder(*product)) {
    if (const Node* node = index.Producer(inverse, "Reciprocal"))
      return std::pair(x, node->inputs[0]);
    const Node* node = index.Producer(inverse, "Div");
    if (node != nullptr && ScalarBeside(index.graph(), node->inputs[0], node->inputs[1]) == 1.0F) {
      return std::pair(x, node->inputs[1]);
    }
  }
  return std::nullopt;
}

bool SuitsRows(const Graph& graph, ValueId parameter, const Rows& rows) {
  const std::optional<Dims>& shape = graph.facts(rows.x).shape;
  return shape && VariesOnlyAlong(graph, parameter, *shape, rows.axis, shape->size());
}

// The normalization that `normalized * scale` is, without its name and outputs.
std::optional<Node> MatchScaled(const GraphIndex& index, ValueId normalized, ValueId scale) {
  const auto quotient = MatchQuotient(index, normalized);
  const std::optional<Deviation> deviation =
      quotient ? MatchDeviation(index, quotient->second) : std::nullopt;
  if (!quotient || !deviation) return std::nullopt;
  const ValueId d = quotient->first;
  const Attributes attributes = {{"axis", deviation->axis}, {"epsilon", deviation->epsilon}};
  if (const std::optional<Rows> rows = MatchCentered(index, d);
      rows && rows->axis == deviation->axis && SuitsRows(index.graph(), scale, *rows) &&
      MatchCentered(index, deviation->factors.first) == rows &&
      MatchCentered(index, deviation->factors.second) == rows) {
    return Node{{}, "LayerNormalization", {rows->x, scale}, {}, attributes};
  }
  const std::optional<Dims>& shape = index.graph().facts(d).shape;
  if (deviation->factors == std::pair(d, d) && shape && deviation->axis + 1 == std::ssize(*shape) &&
      index.graph().facts(scale).shape == Dims{shape->back()}) {
    return Node{{}, "FusedRmsNorm", {d, scale}, {}, attributes};
  }
  return std::nullopt;
}

// The same for `scaled + bias`.
std::optional<Node> MatchShifted(const GraphIndex& index, ValueId scaled, ValueId bias) {
  const Node* norm = index.PrivateProducer(scaled, "LayerNormalization");
  if (norm == nullptr || norm->HasInput(2) ||
      !SuitsRows(index.graph(), bias, {norm->inputs[0], norm->Int("axis")})) {
    return std::nullopt;
  }
  return Node{{}, norm->op, {norm->inputs[0], norm->inputs[1], bias}, {}, norm->attributes};
}

}  // namespace

void FuseLayerNorm(Graph& graph, const NodePredicate& wanted) {
  const GraphIndex index(graph);
  for (Node& node : graph.nodes) {
    if (node.op != "Mul" && node.op != "Add") continue;
    const auto match = node.op == "Mul" ? MatchScaled : MatchShifted;
    for (const auto& [a, b] : EitherOrder(node)) {
      std::optional<Node> fused = match(index, a, b);
      if (!fused) continue;
      fused->name = node.name;
      fused->outputs = node.outputs;
      if (!wanted(graph, *fused)) continue;
      node = *std::move(fused);
      break;
    }
  }
}

}  // namespace braid::engine
