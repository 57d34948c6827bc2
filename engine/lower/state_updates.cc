#include "engine/lower/state_updates.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <vector>

#include "engine/core/dtype.h"
#include "engine/ops/pointwise_chain.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"

namespace braid::engine {
namespace {

// Only integers fault.
bool IsSafeAndElementwise(const Graph& graph, const Node& node) {
  if (!IsFloat(graph.facts(node.outputs[0]).dtype)) return false;
  if (node.op != kFusedPointwiseOp) return node.custom == nullptr && IsElementwise(node.op);
  const absl::StatusOr<std::vector<ChainStep>> steps = DecodeChain(node);
  return steps.ok() && std::ranges::none_of(*steps, IsInteger, &ChainStep::dtype);
}

// By value, the value whose bytes it is a view of, or itself.
std::vector<ValueId> FindOwners(const Graph& graph) {
  std::vector<ValueId> owners(graph.values.size());
  std::iota(owners.begin(), owners.end(), 0);
  for (const Node& node : graph.nodes) {
    if (SchemaOf(node).kind != Schema::kView) continue;
    for (ValueId id : node.outputs) {
      if (id != kNoValue) owners[id] = owners[node.inputs[0]];
    }
  }
  return owners;
}

}  // namespace

std::unordered_map<ValueId, ValueId> FindStateUpdates(const Graph& graph) {
  std::unordered_map<ValueId, ValueId> updates;
  if (graph.states.empty()) return updates;
  std::vector<bool> read_before(graph.values.size());  // Before the commit.
  std::vector<bool> read_later(graph.values.size());   // In it, after the node at hand.
  std::unordered_map<ValueId, ValueId> assigned;
  for (const Graph::State& state : graph.states) {
    if (state.next == kNoValue) continue;
    if (!assigned.try_emplace(state.next, state.value).second) read_before[state.next] = true;
  }
  for (const Graph::Output& output : graph.outputs) read_before[output.value] = true;
  const std::vector<ValueId> owners = FindOwners(graph);
  for (const Node& node : std::views::reverse(graph.nodes)) {
    const auto found = assigned.find(node.outputs[0]);
    const auto is_a_view = [&](ValueId id) {
      return id != found->second && owners[id] == found->second;
    };
    const bool waits = found != assigned.end() && !read_before[found->first] &&
                       !read_later[found->second] && IsSafeAndElementwise(graph, node) &&
                       std::ranges::none_of(node.inputs, is_a_view);
    if (waits) updates.insert(*found);
    for (ValueId id : node.inputs) {
      if (id != kNoValue) (waits ? read_later[owners[id]] : read_before[id]) = true;
    }
  }
  return updates;
}

}  // namespace braid::engine
