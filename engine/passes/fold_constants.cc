#include <algorithm>
#include <vector>

#include "engine/ops/communication.h"
#include "engine/ops/infer.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/passes.h"

namespace braid::engine {

absl::Status FoldConstants(Graph& graph, const Evaluator& evaluate,
                           const std::function<bool(const Node&)>& wanted) {
  const auto known = [&](ValueId id) { return id == kNoValue || graph.IsConstant(id); };
  return InferGraph(graph, [&](const Node& node) -> absl::Status {
    if (!std::ranges::all_of(node.inputs, known) || std::ranges::all_of(node.outputs, known)) {
      return absl::OkStatus();
    }
    const bool composite = SchemaOf(node).kind == Schema::kComposite || node.Has("flatten");
    const bool opaque = !node.bodies.empty() || node.custom != nullptr;
    if (composite || opaque || Communicates(node) || !wanted(node)) return absl::OkStatus();
    BRAID_ASSIGN_OR_RETURN(const std::vector<Tensor> outputs, evaluate(graph, node));
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (node.HasOutput(i)) graph.values[node.outputs[i]].facts = Facts::Of(outputs[i]);
    }
    return absl::OkStatus();
  });
}

}  // namespace braid::engine
