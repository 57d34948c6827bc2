#include "engine/training/dataflow.h"

#include <algorithm>
#include <ranges>

#include "engine/core/dtype.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"

namespace braid::engine {

bool AnyMarked(std::span<const ValueId> ids, const std::vector<bool>& marks) {
  return std::ranges::any_of(ids, [&](ValueId id) { return id != kNoValue && marks[id]; });
}

void MarkAll(std::span<const ValueId> ids, std::vector<bool>& marks) {
  for (ValueId id : ids) {
    if (id != kNoValue) marks[id] = true;
  }
}

bool ReadsOnlyAShape(const Node& node) {
  return SchemaOf(node).kind == Schema::kShapeOnly || node.op == "RandomNormalLike" ||
         node.op == "RandomUniformLike";
}

std::vector<ValueId> ElementInputs(const Node& node) {
  std::vector<ValueId> ids;
  if (ReadsOnlyAShape(node)) return ids;
  const std::vector<int>& shape_inputs = SchemaOf(node).shape_inputs;
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    if (node.HasInput(i) && std::ranges::count(shape_inputs, i) == 0) ids.push_back(node.inputs[i]);
  }
  return ids;
}

std::vector<bool> FindVarying(const Graph& graph, std::span<const ValueId> sources,
                              bool only_floats) {
  std::vector<bool> varies(graph.values.size());
  MarkAll(sources, varies);
  for (const Node& node : graph.nodes) {
    if (!AnyMarked(node.inputs, varies) || ReadsOnlyAShape(node)) continue;
    for (ValueId id : node.outputs) {
      if (id != kNoValue) varies[id] = !only_floats || IsFloat(graph.facts(id).dtype);
    }
  }
  return varies;
}

std::vector<bool> FindNeeded(const Graph& graph, ValueId result, bool only_floats) {
  std::vector<bool> needed(graph.values.size());
  needed[result] = true;
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (!AnyMarked(node.outputs, needed)) continue;
    for (ValueId id : ElementInputs(node)) {
      needed[id] = !only_floats || IsFloat(graph.facts(id).dtype);
    }
  }
  return needed;
}

}  // namespace braid::engine
