// x * cos + Concat(-x2, x1) * sin, where x1 and x2 are the halves of x's last axis, becomes
// FusedRotaryEmbedding.

#include <optional>

#include "engine/passes/passes.h"
#include "engine/passes/rewrite/fixed_slice.h"
#include "engine/passes/rewrite/formula.h"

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

bool HasOneReader(const GraphIndex& index, const Node& node) {
  return index.Uses(node.outputs[0]) == 1;
}

}  // namespace

void RaiseRotaryEmbedding(Graph& graph, const NodePredicate& wanted) {
  enum RotaryVariable { kHead, kCos, kRotated, kSin };
  const auto product = [](RotaryVariable a, RotaryVariable b) {
    return (Formula::Variable(a) * Formula::Variable(b)).If(HasOneReader);
  };
  const auto make = [&](const GraphIndex& index,
                        const Formula::Values& values) -> std::optional<Node> {
    const ValueId x = values[kHead];
    if (!IsFloat(graph.facts(x).dtype) || MatchRotatedHalves(index, values[kRotated]) != x ||
        !IsTableFor(graph, values[kCos], x) || !IsTableFor(graph, values[kSin], x)) {
      return std::nullopt;
    }
    return Node{{},
                "FusedRotaryEmbedding",
                {x, values[kCos], values[kSin]},
                {},
                {{"interleaved", 0}, {"per_element", 1}}};
  };
  ReplaceMatches(graph, product(kHead, kCos) + product(kRotated, kSin), wanted, make);
}

}  // namespace braid::engine
