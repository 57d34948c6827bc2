#include "engine/generation/token_independence.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "engine/graph/print.h"
#include "engine/ops/schema.h"
#include "engine/ops/sharding.h"

namespace braid::engine {
namespace {

// kNoAxis for a value of a fixed shape. Nothing unless there is one plain count among numbers.
std::optional<int> CountedAxis(const Facts& facts) {
  if (!facts.shape) return std::nullopt;
  int found = kNoAxis;
  for (int axis = 0; axis < std::ssize(*facts.shape); ++axis) {
    const Dim& extent = (*facts.shape)[axis];
    if (extent.is_number()) continue;
    if (found != kNoAxis || !extent.is_variable() || extent.HasUnknown()) return std::nullopt;
    found = axis;
  }
  return found;
}

bool KeepsApart(const Graph& graph, const Node& node, const std::vector<int>& inputs,
                const std::vector<int>& outputs) {
  if (OnlyReshapes(node)) {
    const auto before = [&](ValueId id, int axis) {
      return Product(std::span(DimsOf(graph, id)).first(axis));
    };
    return inputs[0] != kNoAxis && outputs[0] != kNoAxis &&
           before(node.inputs[0], inputs[0]) == before(node.outputs[0], outputs[0]);
  }
  const ShardingRule rule = FindShardingRule(graph, node).value_or(ShardingRule());
  return std::ranges::any_of(rule.found, [&](const ShardedAxis& sharded) {
    bool fits = sharded.proven && sharded.output != kNoAxis;
    for (size_t i = 0; i < inputs.size(); ++i)
      fits &= inputs[i] == kNoAxis || sharded.inputs[i] == inputs[i];
    for (size_t i = 0; i < outputs.size(); ++i)
      fits &= !node.HasOutput(i) || sharded.OutputAxis(i) == outputs[i];
    return fits;
  });
}

}  // namespace

absl::Status CheckTokensStayApart(const Graph& graph, std::span<const size_t> nodes) {
  for (const size_t index : nodes) {
    const Node& node = graph.nodes[index];
    std::vector<int> axes[2];
    for (const int side : {0, 1}) {
      for (const ValueId id : side == 0 ? node.inputs : node.outputs) {
        const std::optional<int> axis = id != kNoValue ? CountedAxis(graph.facts(id)) : kNoAxis;
        if (!axis) {
          return Unsupported(node.Label(), ": did not recognize an axis of tokens in ",
                             FactsToString(graph.facts(id)));
        }
        axes[side].push_back(*axis);
      }
    }
    if (!KeepsApart(graph, node, axes[0], axes[1])) {
      return Unsupported(
          node.Label(),
          ": cannot prove that it treats each token by itself, as all but attention must");
    }
  }
  return absl::OkStatus();
}

}  // namespace braid::engine
