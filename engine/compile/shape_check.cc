#include "engine/compile/shape_check.h"

#include <utility>

#include "engine/ops/infer.h"
#include "engine/passes/pipeline.h"

namespace braid::engine {
namespace {

void DropWeights(Graph& graph) {
  for (Value& value : graph.values) {
    if (value.facts.constant.size() > kMaxFollowedElements) value.facts.constant = {};
  }
  for (Graph::State& state : graph.states) state.initial = {};
  for (Node& node : graph.nodes) {
    for (std::shared_ptr<const Graph>& body : node.bodies) {
      Graph light = *body;
      DropWeights(light);
      body = std::make_shared<Graph>(std::move(light));
    }
  }
}

}  // namespace

ShapeCheck::ShapeCheck(Graph graph) : graph_(std::move(graph)) { DropWeights(graph_); }

absl::Status ShapeCheck::Run(const ShapeMap& shapes, const TensorMap& elements,
                             Graph* workspace) const {
  if (graph_.values.empty()) return absl::OkStatus();
  Graph own;
  Graph& graph = workspace != nullptr ? *workspace : own;
  graph = graph_;
  BRAID_RETURN_IF_ERROR(BindInputs(graph, shapes, elements));
  BRAID_RETURN_IF_ERROR(InferGraph(graph));
  // Algebra on symbols takes n / n for 1, and a Reshape to [n] to give that extent. Neither holds
  // for 0, and the model has been folded on both.
  for (const Node& node : graph.nodes) {
    const ValueId id = node.outputs[0];
    if (graph_.IsConstant(id) && graph.facts(id).elements != graph_.facts(id).elements) {
      return Unsupported(node.Label(), ": its value was worked out for extents that are not 0");
    }
  }
  return absl::OkStatus();
}

}  // namespace braid::engine
