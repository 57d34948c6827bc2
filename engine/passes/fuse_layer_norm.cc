// With d = x - Mean(x), LayerNormalization(x) = d / Sqrt(Mean(d^2) + epsilon) * scale + bias.

#include <optional>
#include <utility>
#include <vector>

#include "engine/passes/match.h"
#include "engine/passes/passes.h"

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

bool IsVariance(const GraphIndex& index, ValueId id, const Rows& rows) {
  const std::optional<Rows> squares = MatchMean(index, id);
  if (!squares || squares->axis != rows.axis) return false;
  if (const Node* power = index.Producer(squares->x, "Pow")) {
    return ScalarBeside(index.graph(), power->inputs[1], rows.x) == 2.0F &&
           MatchCentered(index, power->inputs[0]) == rows;
  }
  const Node* product = index.Producer(squares->x, "Mul");
  return product != nullptr && MatchCentered(index, product->inputs[0]) == rows &&
         MatchCentered(index, product->inputs[1]) == rows;
}

bool SuitsRows(const Graph& graph, ValueId parameter, const Rows& rows) {
  const std::optional<Dims>& shape = graph.facts(rows.x).shape;
  return shape && VariesOnlyAlong(graph, parameter, *shape, rows.axis, shape->size());
}

// The LayerNormalization that `normalized * scale` is, without its name and outputs.
std::optional<Node> MatchScaled(const GraphIndex& index, ValueId normalized, ValueId scale) {
  const Node* quotient = index.Producer(normalized, "Div");
  if (quotient == nullptr) return std::nullopt;
  const std::optional<Rows> rows = MatchCentered(index, quotient->inputs[0]);
  const Node* root = index.Producer(quotient->inputs[1], "Sqrt");
  const Node* sum = root != nullptr ? index.Producer(root->inputs[0], "Add") : nullptr;
  if (!rows || sum == nullptr || !SuitsRows(index.graph(), scale, *rows)) return std::nullopt;
  for (const auto& [variance, constant] : EitherOrder(*sum)) {
    const std::optional<float> epsilon = ScalarBeside(index.graph(), constant, rows->x);
    if (!epsilon || !IsVariance(index, variance, *rows)) continue;
    return Node{{},
                "LayerNormalization",
                {rows->x, scale},
                {},
                {{"axis", rows->axis}, {"epsilon", *epsilon}}};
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

void FuseLayerNorm(Graph& graph) {
  const GraphIndex index(graph);
  for (Node& node : graph.nodes) {
    if (node.op != "Mul" && node.op != "Add") continue;
    const auto match = node.op == "Mul" ? MatchScaled : MatchShifted;
    for (const auto& [a, b] : EitherOrder(node)) {
      std::optional<Node> fused = match(index, a, b);
      if (!fused) continue;
      fused->name = node.name;
      fused->outputs = node.outputs;
      node = *std::move(fused);
      break;
    }
  }
}

}  // namespace braid::engine
