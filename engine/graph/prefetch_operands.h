#ifndef BRAID_ENGINE_GRAPH_PREFETCH_OPERANDS_H_
#define BRAID_ENGINE_GRAPH_PREFETCH_OPERANDS_H_

#include <cstddef>

#include "engine/core/prefetch.h"
#include "engine/graph/graph.h"

namespace braid::engine {

// For a pass that goes through the graph's nodes in order, and has come to `node`. Fetches the
// facts and the shapes of the inputs of those that come soon.
[[gnu::always_inline]] inline void PrefetchOperands(const Graph& graph, const Node& node) {
  constexpr size_t kAhead = 3;
  const size_t index = &node - graph.nodes.data();
  if (index + 3 * kAhead >= graph.nodes.size()) return;
  __builtin_prefetch(graph.nodes[index + 3 * kAhead].inputs.data());
  __builtin_prefetch(graph.nodes[index + 3 * kAhead].outputs.data());
  for (ValueId id : graph.nodes[index + 2 * kAhead].inputs) {
    if (id != kNoValue) Prefetch(graph.facts(id));
  }
  const Node& nearest = graph.nodes[index + kAhead];
  for (const std::vector<ValueId>* ids : {&nearest.inputs, &nearest.outputs}) {
    for (ValueId id : *ids) {
      if (id == kNoValue) continue;
      if (const std::optional<Dims>& shape = graph.facts(id).shape)
        __builtin_prefetch(shape->data());
    }
  }
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_GRAPH_PREFETCH_OPERANDS_H_
