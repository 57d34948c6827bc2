#include <algorithm>
#include <string_view>
#include <vector>

#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/passes.h"

namespace braid::engine {

void MarkOutputs(Graph& graph) {
  for (Node& node : graph.nodes) {
    const std::vector<AttributeSpec>& attributes = SchemaOf(node).attributes;
    if (std::ranges::count(attributes, std::string_view("is_output"), &AttributeSpec::name) > 0 &&
        std::ranges::count(graph.outputs, node.outputs[0], &Graph::Output::value) > 0) {
      node.attributes["is_output"] = 1;
    }
  }
}

}  // namespace braid::engine
