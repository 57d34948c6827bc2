#include <vector>

#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/passes.h"

namespace braid::engine {

void MarkGrowingConcats(Graph& graph) {
  std::vector<bool> is_given(graph.values.size());
  for (ValueId id : graph.inputs) is_given[id] = true;
  for (Node& node : graph.nodes) {
    if (!node.HasInput(0) || !is_given[node.inputs[0]]) continue;
    const Schema::Kind kind = SchemaOf(node).kind;
    if (kind == Schema::kView) is_given[node.outputs[0]] = true;
    if (kind != Schema::kConcat) continue;
    // An empty part may lack the axis.
    const Dims& first = graph.facts(node.inputs[0]).shape.value();
    if (const int64_t axis = node.Int("axis");
        axis < std::ssize(first) && !first[axis].is_number()) {
      node.attributes["grows"] = 1;
    }
  }
}

}  // namespace braid::engine
