#include <algorithm>
#include <utility>
#include <vector>

#include "engine/ops/communication.h"
#include "engine/passes/passes.h"

namespace braid::engine {
namespace {

// Drops dead nodes, and returns the values that the others touch.
std::vector<bool> SweepNodes(Graph& graph) {
  std::vector<bool> live(graph.values.size());
  for (ValueId id : graph.Results()) live[id] = true;
  const auto needs_computing = [&](ValueId id) {
    return id != kNoValue && live[id] && !graph.IsConstant(id);
  };
  std::vector<Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, needs_computing) && !Communicates(*node)) continue;
    for (const auto* ids : {&node->inputs, &node->outputs}) {
      for (ValueId id : *ids) {
        if (id != kNoValue) live[id] = true;
      }
    }
    kept.push_back(std::move(*node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
  return live;
}

}  // namespace

void RemoveDead(Graph& graph) {
  const std::vector<bool> live = SweepNodes(graph);
  // Errors need the name of a defaulted input, but nothing needs a dead one's weights.
  for (ValueId id : graph.defaulted_inputs) {
    if (!live[id]) graph.values[id].facts = {};
  }
  std::vector<Value> values;
  std::vector<ValueId> new_id(graph.values.size(), kNoValue);
  const auto renumber = [&](ValueId& id) {
    if (id == kNoValue) return;
    if (new_id[id] == kNoValue) {
      new_id[id] = static_cast<ValueId>(values.size());
      values.push_back(std::move(graph.values[id]));
    }
    id = new_id[id];
  };
  std::ranges::for_each(graph.inputs, renumber);
  std::ranges::for_each(graph.defaulted_inputs, renumber);
  for (Node& node : graph.nodes) {
    std::ranges::for_each(node.inputs, renumber);
    std::ranges::for_each(node.outputs, renumber);
  }
  for (Graph::State& state : graph.states) {
    renumber(state.value);
    renumber(state.next);
  }
  for (Graph::Output& output : graph.outputs) renumber(output.value);
  graph.values = std::move(values);
}

}  // namespace braid::engine
