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
  auto kept = graph.nodes.rbegin();
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, needs_computing) && !Communicates(*node)) continue;
    for (const auto* ids : {&node->inputs, &node->outputs}) {
      for (ValueId id : *ids) {
        if (id != kNoValue) live[id] = true;
      }
    }
    if (kept != node) *kept = std::move(*node);
    ++kept;
  }
  graph.nodes.erase(graph.nodes.begin(), kept.base());
  return live;
}

}  // namespace

void RemoveDead(Graph& graph) {
  const std::vector<bool> live = SweepNodes(graph);
  // Errors need the name of a defaulted input, but nothing needs a dead one's weights.
  for (ValueId id : graph.defaulted_inputs) {
    if (!live[id]) graph.values[id].facts = {};
  }
  // Values are numbered in the order of their first mention.
  std::vector<ValueId> old_id;
  std::vector<ValueId> new_id(graph.values.size(), kNoValue);
  const auto renumber = [&](ValueId& id) {
    if (id == kNoValue) return;
    if (new_id[id] == kNoValue) {
      new_id[id] = static_cast<ValueId>(old_id.size());
      old_id.push_back(id);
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
  if (std::ranges::is_sorted(old_id)) {
    for (ValueId id = 0; id < std::ssize(old_id); ++id) {
      if (old_id[id] != id) graph.values[id] = std::move(graph.values[old_id[id]]);
    }
    graph.values.resize(old_id.size());
    return;
  }
  std::vector<Value> values;
  values.reserve(old_id.size());
  for (ValueId id : old_id) values.push_back(std::move(graph.values[id]));
  graph.values = std::move(values);
}

}  // namespace braid::engine
