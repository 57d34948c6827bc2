#include "engine/ops/caches.h"

#include <algorithm>

#include "engine/ops/registry.h"
#include "engine/ops/schema.h"

namespace braid::engine {

std::vector<Cache> FindCaches(const Graph& graph) {
  std::vector<const Node*> joins(graph.values.size());
  std::vector<int> readers(graph.values.size());
  for (ValueId id : graph.Results()) ++readers[id];
  for (const Node& node : graph.nodes) {
    const Schema& schema = SchemaOf(node);
    if (schema.Is(Schema::kExtends)) joins[node.outputs[0]] = &node;
    for (ValueId id : node.inputs) {
      if (id != kNoValue && schema.kind != Schema::kShapeOnly) ++readers[id];
    }
  }
  std::vector<Cache> caches;
  for (int output = 0; output < std::ssize(graph.outputs); ++output) {
    const Node* join = joins[graph.outputs[output].value];
    if (join == nullptr) continue;
    const auto past = std::ranges::find(graph.inputs, join->inputs[0]);
    if (past == graph.inputs.end()) continue;
    // A kernel may write within the past, where another reader would see it.
    if (SchemaOf(*join).kind != Schema::kConcat && readers[*past] > 1) continue;
    // The axis is settled only once the rank is known, and an empty list may lack it.
    const std::optional<Dims>& before = graph.facts(*past).shape;
    const std::optional<Dims>& after = graph.facts(join->outputs[0]).shape;
    if (!before || !after || before->size() != after->size()) continue;
    caches.push_back({static_cast<int>(past - graph.inputs.begin()), output, join->Int("axis")});
  }
  return caches;
}

}  // namespace braid::engine
