#include "engine/passes/fuse/dynamic_quantization.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "engine/ops/fused_operands.h"
#include "engine/ops/schema.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewrite/match.h"

namespace braid::engine {

void FuseDynamicQuantization(Graph& graph, const Target& target) {
  using Q = QuantizedOperand;
  const GraphIndex index(graph);
  bool has_fused = false;
  for (Node& node : graph.nodes) {
    if (OperandOf(node, "a_zero") == kNoValue || !HasTrait(node, Schema::kQuantized)) continue;
    const Node* const source = index.Producer(node.inputs[Q::kA], "DynamicQuantizeLinear");
    const std::vector read = {node.inputs[Q::kA], node.inputs[Q::kAScale], node.inputs[Q::kAZero]};
    if (source == nullptr || source->outputs != read || !std::ranges::all_of(read, [&](ValueId id) {
          return id != kNoValue && index.Uses(id) == 1;
        })) {
      continue;
    }
    Node fused = node;
    fused.inputs[Q::kA] = source->inputs[0];
    fused.inputs[Q::kAScale] = fused.inputs[Q::kAZero] = kNoValue;
    fused.attributes["dynamic"] = 1;
    DropOmittedInputs(fused);
    if (!target.Supports(graph, fused)) continue;
    node = std::move(fused);
    has_fused = true;
  }
  if (has_fused) RemoveDead(graph);
}

}  // namespace braid::engine
