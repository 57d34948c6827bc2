#include "engine/passes/target.h"

#include <utility>

#include "engine/core/dtype.h"
#include "engine/core/floats.h"

namespace braid::engine {

Target::Target(const Device& device)
    : traits_(device.traits()), supports_(std::bind_front(&Device::Supports, &device)) {}

bool Target::SupportsAs(const Graph& graph, const Node& node, DType inputs, DType outputs) const {
  Graph alone;
  Node retyped = node;
  for (const auto& [ids, type] :
       {std::pair(&retyped.inputs, inputs), std::pair(&retyped.outputs, outputs)}) {
    for (ValueId& id : *ids) {
      if (id == kNoValue) continue;
      Facts facts = graph.facts(id);
      if (IsFloat(facts.dtype) && facts.dtype != type) {
        const bool widens_constant = facts.constant.has_value() && type == kFloat32;
        facts = widens_constant ? Facts::Of(ToFloat32(facts.constant)) : Facts{type, facts.shape};
      }
      id = alone.AddValue({}, std::move(facts));
    }
  }
  return Supports(alone, retyped);
}

bool Target::SupportsOnceWidened(const Graph& graph, const Node& node) const {
  const DType type = graph.facts(node.inputs.empty() ? node.outputs[0] : node.inputs[0]).dtype;
  return traits_.computes_halves_in_float32 && (type == kFloat16 || type == kBFloat16)
             ? SupportsAs(graph, node, kFloat32, kFloat32)
             : Supports(graph, node);
}

Target Target::Declining(NodePredicate declines) const {
  Target narrower = *this;
  narrower.supports_ = [declines = std::move(declines), supports = supports_](const Graph& graph,
                                                                              const Node& node) {
    return !declines(graph, node) && supports(graph, node);
  };
  return narrower;
}

}  // namespace braid::engine
