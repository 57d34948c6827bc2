#include "engine/passes/widen_products.h"

#include <unordered_map>
#include <utility>
#include <vector>

#include "engine/passes/control_flow.h"

namespace braid::engine {

absl::Status WidenProducts(Graph& graph, const Evaluator& evaluate) {
  BRAID_RETURN_IF_ERROR(
      RewriteBodies(graph, [&](Graph& body) { return WidenProducts(body, evaluate); }));
  std::vector<Node> nodes;
  std::unordered_map<ValueId, ValueId> widened;  // Products that read one value share its cast.
  const auto wide_value = [&](ValueId id) {
    return graph.AddValue(graph.values[id].name + "/float32", {kFloat32, graph.facts(id).shape});
  };
  for (Node& node : graph.nodes) {
    const ValueId result = node.outputs[0];
    const DType dtype = graph.facts(result).dtype;
    if ((node.op != "MatMul" && node.op != "Conv") || (dtype != kFloat16 && dtype != kBFloat16)) {
      nodes.push_back(std::move(node));
      continue;
    }
    for (ValueId& id : node.inputs) {
      if (id == kNoValue) continue;
      const auto [entry, added] = widened.try_emplace(id);
      if (added) {
        entry->second = wide_value(id);
        nodes.push_back({node.name, "Cast", {id}, {entry->second}, {{"to", int64_t{kFloat32}}}});
      }
      id = entry->second;
    }
    node.outputs[0] = wide_value(result);
    Node round{node.name, "Cast", {node.outputs[0]}, {result}, {{"to", int64_t{dtype}}}};
    nodes.push_back(std::move(node));
    nodes.push_back(std::move(round));
  }
  graph.nodes = std::move(nodes);
  if (widened.empty()) return absl::OkStatus();
  // Whatever the weights' size, or every run would widen them again.
  BRAID_RETURN_IF_ERROR(FoldConstants(graph, evaluate, [&](const Node& node) {
    return node.op == "Cast" && widened.contains(node.inputs[0]);
  }));
  RemoveDead(graph);
  return absl::OkStatus();
}

}  // namespace braid::engine
