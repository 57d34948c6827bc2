#include <algorithm>
#include <vector>

#include "engine/core/floats.h"
#include "engine/core/reshaped.h"
#include "engine/ops/communication.h"
#include "engine/ops/fused_operands.h"
#include "engine/ops/infer.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/decompose/kernel_forms.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewrite/weights.h"

namespace braid::engine {
namespace {

// As for a Gemm. Computed now, the result would stay resident beside its packed copy.
bool TurnsWeights(const Graph& graph, const Node& node) {
  constexpr int64_t kLeastBytes = int64_t{64} << 10;
  return node.op == "Transpose" && node.Ints("perm") == std::vector<int64_t>{1, 0} &&
         graph.facts(node.inputs[0]).constant.bytes() >= kLeastBytes;
}

}  // namespace

absl::Status FoldNode(Graph& graph, const Node& node, const Evaluator& evaluate,
                      absl::FunctionRef<bool(const Node&)> wanted) {
  const auto known = [&](ValueId id) { return id == kNoValue || graph.IsConstant(id); };
  if (!std::ranges::all_of(node.inputs, known) || std::ranges::all_of(node.outputs, known)) {
    return absl::OkStatus();
  }
  const bool composite = SchemaOf(node).kind == Schema::kComposite ||
                         LacksKernel(node, graph.facts(node.outputs[0]).dtype);
  const bool opaque = SchemaOf(node).kind == Schema::kControl || node.custom != nullptr ||
                      node.op == kDequantizeWeightsOp;
  if (composite || opaque || Communicates(node) || !wanted(node)) return absl::OkStatus();
  if (TurnsWeights(graph, node)) {
    graph.values[node.outputs[0]].facts =
        Facts::Of(TransposedMatrix(graph.facts(node.inputs[0]).constant));
    return absl::OkStatus();
  }
  if (OnlyReshapes(node)) {
    // Weights in two shapes, as a tied embedding table is, are still resident once at most.
    const Tensor& weights = graph.facts(node.inputs[0]).constant;
    if (weights.size() > kMaxFollowedElements && weights.is_row_major()) {
      graph.values[node.outputs[0]].facts =
          Facts::Of(ReshapeTensor(weights, ConcreteShape(graph, node.outputs[0])));
      return absl::OkStatus();
    }
  }
  BRAID_ASSIGN_OR_RETURN(const std::vector<Tensor> outputs, evaluate(graph, node));
  if (node.Has("implicit")) {
    // If this rounding overflows, its readers will take the value from before it.
    BRAID_ASSIGN_OR_RETURN(const bool was_finite, AllFinite(graph.facts(node.inputs[0]).constant));
    BRAID_ASSIGN_OR_RETURN(const bool is_finite, AllFinite(outputs[0]));
    if (was_finite && !is_finite) return absl::OkStatus();
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (node.HasOutput(i)) graph.values[node.outputs[i]].facts = Facts::Of(outputs[i]);
  }
  return absl::OkStatus();
}

absl::Status FoldConstants(Graph& graph, const Evaluator& evaluate,
                           absl::FunctionRef<bool(const Node&)> wanted) {
  return InferGraph(graph,
                    [&](const Node& node) { return FoldNode(graph, node, evaluate, wanted); });
}

}  // namespace braid::engine
