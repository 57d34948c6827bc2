// What settles a graph's shapes, and what must be pinned before a graph can be legalized.

#include <algorithm>
#include <ranges>

#include "engine/ops/infer.h"
#include "engine/ops/infer_context.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/passes.h"
#include "engine/passes/shapes/guards.h"

namespace braid::engine {
namespace {

bool HasSettledShape(const Graph& graph, ValueId id) {
  if (id == kNoValue) return true;
  const std::optional<Dims>& shape = graph.facts(id).shape;
  return shape && std::ranges::none_of(*shape, &Dim::HasUnknown);
}

void PinElements(Facts& facts, Guards& guards) {
  if (const Tensor constant = guards.PinConstant(facts); constant.has_value()) {
    facts = Facts::Of(constant);
  }
}

}  // namespace

bool IsSmall(const Facts& facts) {
  const std::optional<Shape> shape = facts.shape ? ToNumbers(*facts.shape) : std::nullopt;
  return shape && ElementCount(*shape) <= kMaxFollowedElements;
}

std::vector<bool> FindShapeSources(const Graph& graph) {
  std::vector<bool> sources(graph.values.size());
  const auto is_source = [&](ValueId id) { return id != kNoValue && sources[id]; };
  for (const Node& node : std::views::reverse(graph.nodes)) {
    const Schema& schema = SchemaOf(node);
    for (int index : schema.shape_inputs) {
      if (node.HasInput(index)) sources[node.inputs[index]] = true;
    }
    if (schema.kind == Schema::kShapeOnly || std::ranges::none_of(node.outputs, is_source))
      continue;
    for (ValueId id : node.inputs) {
      if (id != kNoValue) sources[id] = true;
    }
  }
  return sources;
}

absl::Status CheckShapesAreSettled(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    const auto is_known = [&](int index) {
      return !node.HasInput(index) || IsKnownFromShapes(graph.facts(node.inputs[index]));
    };
    if (std::ranges::all_of(node.outputs, [&](ValueId id) { return HasSettledShape(graph, id); }) &&
        std::ranges::all_of(SchemaOf(node).shape_inputs, is_known)) {
      continue;
    }
    return Unsupported(node.Label(), ": its shape depends on data that only a run computes");
  }
  return absl::OkStatus();
}

void PinConditions(Graph& graph, Guards& guards) {
  for (const Node& node : graph.nodes) {
    if (node.op == "If") PinElements(graph.values[node.inputs[0]].facts, guards);
  }
}

absl::StatusOr<bool> PinComposites(Graph& graph, const NodePredicate& stays_whole, Guards& guards) {
  bool found = false;
  Constraints constraints;
  for (Node& node : graph.nodes) {
    const Schema& schema = SchemaOf(node);
    if (schema.kind != Schema::kComposite || stays_whole(graph, node) ||
        !std::ranges::all_of(node.inputs, [&](ValueId id) { return HasSettledShape(graph, id); })) {
      continue;
    }
    found = true;
    for (ValueId id : node.inputs) {
      if (id == kNoValue) continue;
      std::optional<Dims>& shape = graph.values[id].facts.shape;
      shape = ToDims(guards.Pin(shape.value()));
    }
    for (int index : schema.shape_inputs) {
      if (node.HasInput(index)) PinElements(graph.values[node.inputs[index]].facts, guards);
    }
    BRAID_RETURN_IF_ERROR(InferNode(graph, node, constraints));
  }
  return found;
}

}  // namespace braid::engine
