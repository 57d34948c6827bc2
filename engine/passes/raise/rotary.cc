// x * cos + Concat(-x2, x1) * sin, where x1 and x2 are the halves of x's last axis, becomes
// FusedRotaryEmbedding.

#include <optional>
#include <utility>

#include "engine/passes/passes.h"
#include "engine/passes/rewrite/fixed_slice.h"
#include "engine/passes/rewrite/match.h"

namespace braid::engine {
namespace {

// The x of Concat(-x2, x1), whose last extent is then a number.
std::optional<ValueId> MatchRotatedHalves(const GraphIndex& index, ValueId id) {
  const Graph& graph = index.graph();
  const Node* join = index.PrivateProducer(id, "Concat");
  const Node* negation = join != nullptr && join->inputs.size() == 2
                             ? index.PrivateProducer(join->inputs[0], "Neg")
                             : nullptr;
  if (negation == nullptr) return std::nullopt;
  const ValueId x1 = join->inputs[1];
  const ValueId x2 = negation->inputs[0];
  const Node* split = index.Producer(x1, "Split");
  const Node* first = split != nullptr ? split : index.Producer(x1, "Slice");
  if (first == nullptr) return std::nullopt;
  const ValueId x = first->inputs[0];
  const std::optional<Dims>& shape = graph.facts(x).shape;
  if (!shape || !shape->back().is_number() || shape->back().number() % 2 != 0) return std::nullopt;
  const int64_t last = std::ssize(*shape) - 1;
  const int64_t half = shape->back().number() / 2;
  if (join->Int("axis") != last) return std::nullopt;
  if (split != nullptr) {
    const std::optional<Dims>& part = graph.facts(x1).shape;
    const bool halves = split->outputs.size() == 2 && split->outputs[1] == x2 &&
                        split->Int("axis") == last && part && part->back() == half;
    return halves ? std::optional(x) : std::nullopt;
  }
  const Node* second = index.Producer(x2, "Slice");
  const bool halves = second != nullptr && second->inputs[0] == x &&
                      AsFixedSlice(graph, *first) == FixedSlice{last, 0, half} &&
                      AsFixedSlice(graph, *second) == FixedSlice{last, half, half};
  return halves ? std::optional(x) : std::nullopt;
}

// Whether it has an entry for each element of a row of x.
bool IsTableFor(const Graph& graph, ValueId table, ValueId x) {
  const std::optional<Dims>& shape = graph.facts(table).shape;
  return shape && !shape->empty() && shape->back() == graph.facts(x).shape.value().back();
}

// The node that `plain + rotated` is, without its name and outputs.
std::optional<Node> MatchRotary(const GraphIndex& index, ValueId plain, ValueId rotated) {
  const Node* by_cos = index.PrivateProducer(plain, "Mul");
  const Node* by_sin = index.PrivateProducer(rotated, "Mul");
  if (by_cos == nullptr || by_sin == nullptr) return std::nullopt;
  for (const auto& [halves, sin] : EitherOrder(*by_sin)) {
    const std::optional<ValueId> rotated_x = MatchRotatedHalves(index, halves);
    for (const auto& [x, cos] : EitherOrder(*by_cos)) {
      if (rotated_x == x && IsTableFor(index.graph(), cos, x) &&
          IsTableFor(index.graph(), sin, x)) {
        return Node{{},
                    "FusedRotaryEmbedding",
                    {x, cos, sin},
                    {},
                    {{"interleaved", 0}, {"per_element", 1}}};
      }
    }
  }
  return std::nullopt;
}

}  // namespace

void RaiseRotaryEmbedding(Graph& graph, const NodePredicate& wanted) {
  const GraphIndex index(graph);
  for (Node& node : graph.nodes) {
    if (node.op != "Add" || !IsFloat(graph.facts(node.outputs[0]).dtype)) continue;
    for (const auto& [a, b] : EitherOrder(node)) {
      std::optional<Node> raised = MatchRotary(index, a, b);
      if (!raised) continue;
      raised->name = node.name;
      raised->outputs = node.outputs;
      if (wanted(graph, *raised)) node = *std::move(raised);
      break;
    }
  }
}

}  // namespace braid::engine
