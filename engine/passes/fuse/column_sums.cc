#include <utility>
#include <vector>

#include "engine/ops/schema.h"
#include "engine/passes/passes.h"

namespace braid::engine {
namespace {

bool SumsColumns(const Graph& graph, const Node& node) {
  if (node.op != "ReduceSum" || node.custom != nullptr || node.Int("keepdims") != 0) return false;
  if (!node.Has("axes") || (node.HasInput(1) && !graph.IsConstant(node.inputs[1]))) return false;
  const std::optional<Dims>& shape = graph.facts(node.inputs[0]).shape;
  // The axes are sorted.
  const std::vector<int64_t>& axes = node.Ints("axes");
  return shape && !axes.empty() && axes.back() + 1 == std::ssize(axes) &&
         axes.size() + 1 == shape->size();
}

}  // namespace

void FuseColumnSums(Graph& graph, const Target& target) {
  std::vector<int> summers(graph.values.size(), -1);  // By value, its producer if that can sum it.
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (SumsColumns(graph, node) && summers[node.inputs[0]] >= 0) {
      Node& producer = graph.nodes[std::exchange(summers[node.inputs[0]], -1)];
      Node fused = producer;
      if (fused.outputs.size() < 2) fused.outputs.resize(2);
      fused.outputs[1] = node.outputs[0];
      if (target.Supports(graph, fused)) {
        producer = std::move(fused);
        continue;
      }
    }
    if (HasTrait(node, Schema::kSumsColumns) && !node.HasOutput(1)) {
      summers[node.outputs[0]] = static_cast<int>(graph.nodes.size());
    }
    graph.nodes.push_back(std::move(node));
  }
}

}  // namespace braid::engine
