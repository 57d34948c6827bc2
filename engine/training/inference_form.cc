#include "engine/training/inference_form.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "engine/training/weights.h"

namespace braid::engine {
namespace {

void LeaveTrainingMode(Graph& graph, const std::vector<ValueId>& weights) {
  const auto is_weight = [&](ValueId id) { return std::ranges::count(weights, id) > 0; };
  std::vector<Node> nodes;
  for (Node& node : graph.nodes) {
    if (node.custom == nullptr && node.op == "Dropout") node.inputs.resize(1);
    if (node.custom == nullptr && node.op == "BatchNormalization" && is_weight(node.inputs[3]) &&
        is_weight(node.inputs[4])) {
      node.attributes.erase("training_mode");
      for (int i : {1, 2}) {
        if (!node.HasOutput(i)) continue;
        nodes.push_back(
            {absl::StrCat(node.name, "/", i), "Identity", {node.inputs[i + 2]}, {node.outputs[i]}});
      }
      node.outputs.resize(1);
    }
    nodes.push_back(std::move(node));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace

absl::Status MakeInferenceForm(Graph& graph, std::vector<ValueId>& weights,
                               std::span<const std::string> outputs) {
  LeaveTrainingMode(graph, weights);
  if (outputs.empty()) return absl::OkStatus();
  std::vector<Graph::Output> kept;
  for (const std::string& name : outputs) {
    BRAID_ASSIGN_OR_RETURN(const ValueId id, FindOutput(graph, name));
    kept.push_back({name, id});
  }
  graph.outputs = std::move(kept);

  std::vector<bool> needed(graph.values.size());
  const auto is_needed = [&](ValueId id) { return id != kNoValue && needed[id]; };
  for (const Graph::Output& output : graph.outputs) needed[output.value] = true;
  // A state that is needed needs what it is assigned.
  for (bool grew = true; grew;) {
    for (const Node& node : std::views::reverse(graph.nodes)) {
      if (std::ranges::none_of(node.outputs, is_needed)) continue;
      for (ValueId id : node.inputs) {
        if (id != kNoValue) needed[id] = true;
      }
    }
    grew = false;
    for (const Graph::State& state : graph.states) {
      if (!needed[state.value] || state.next == kNoValue || needed[state.next]) continue;
      needed[state.next] = grew = true;
    }
  }
  std::erase_if(graph.nodes,
                [&](const Node& node) { return std::ranges::none_of(node.outputs, is_needed); });
  std::erase_if(graph.states, [&](const Graph::State& state) { return !needed[state.value]; });
  for (std::vector<ValueId>* ids : {&graph.inputs, &graph.defaulted_inputs, &weights}) {
    std::erase_if(*ids, [&](ValueId id) { return !needed[id]; });
  }
  return absl::OkStatus();
}

}  // namespace braid::engine
