#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <vector>

#include "engine/passes/passes.h"

namespace braid::engine {
namespace {

bool IsIdentity(const Graph& graph, const Node& node) {
  if (node.op == "Transpose") return node.Has("perm") && std::ranges::is_sorted(node.Ints("perm"));
  if (node.op == "Cast") return node.Int("to") == graph.facts(node.inputs[0]).dtype;
  if (node.op == "Concat") return node.inputs.size() == 1;
  return node.op == "Identity";
}

}  // namespace

void RemoveIdentities(Graph& graph) {
  std::vector<ValueId> source(graph.values.size());
  std::iota(source.begin(), source.end(), 0);
  const auto bypass = [&](ValueId& id) {
    if (id != kNoValue) id = source[id];
  };
  std::unordered_map<ValueId, ValueId> searched;
  for (Node& node : graph.nodes) {
    std::ranges::for_each(node.inputs, bypass);
    if (IsIdentity(graph, node)) source[node.outputs[0]] = node.inputs[0];
    // PyTorch writes one for each use of a mask, and each would give a size of its own.
    if (node.op == "NonZero") {
      source[node.outputs[0]] = searched.try_emplace(node.inputs[0], node.outputs[0]).first->second;
    }
  }
  for (Graph::Output& output : graph.outputs) bypass(output.value);
  for (Graph::State& state : graph.states) bypass(state.next);
}

}  // namespace braid::engine
