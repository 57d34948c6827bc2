// What rewrites ask of a graph while they look for a pattern.

#ifndef BRAID_ENGINE_PASSES_REWRITE_MATCH_H_
#define BRAID_ENGINE_PASSES_REWRITE_MATCH_H_

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/graph/graph.h"

namespace braid::engine {

// Producers and use counts. It stays right while nodes are replaced in place by others with the
// same outputs that take over the inputs of the nodes that they make dead.
class GraphIndex {
 public:
  explicit GraphIndex(const Graph& graph);

  const Graph& graph() const { return graph_; }

  // The node whose first output is `id`, if there is one,
  const Node* Producer(ValueId id) const {
    return id < std::ssize(producers_) ? producers_[id] : nullptr;
  }
  // and if it is an `op`.
  const Node* Producer(ValueId id, std::string_view op) const;
  // The same, if it is private.
  const Node* PrivateProducer(ValueId id, std::string_view op) const;
  // Whether nothing but one input of one node needs any of the node's outputs.
  bool IsPrivate(const Node& node) const;
  // The inputs of nodes, and the results, that are `id`.
  int Uses(ValueId id) const { return uses_[id]; }

 private:
  const Graph& graph_;
  std::vector<const Node*> producers_;
  std::vector<int> uses_;
};

// The activation of a fused product, as a node of its own.
Node ActivationOf(const Node& product, ValueId input, ValueId output);

// Those at the end.
inline void DropOmittedInputs(Node& node) {
  while (node.inputs.back() == kNoValue) node.inputs.pop_back();
}

// The two operands of a commutative node, in both orders.
inline std::array<std::pair<ValueId, ValueId>, 2> EitherOrder(const Node& node) {
  return {{{node.inputs[0], node.inputs[1]}, {node.inputs[1], node.inputs[0]}}};
}

// The value of a float32 constant with one element, if broadcasting it cannot widen `beside`.
std::optional<float> ScalarBeside(const Graph& graph, ValueId id, ValueId beside);

// Whether `id` is proved to broadcast to `whole`, varying only along axes from `first` up to `end`.
bool VariesOnlyAlong(const Graph& graph, ValueId id, const Dims& whole, size_t first, size_t end);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_REWRITE_MATCH_H_
