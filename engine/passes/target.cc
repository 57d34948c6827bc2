#include "engine/passes/target.h"

#include <utility>

#include "engine/core/dtype.h"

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
      if (IsFloat(facts.dtype) && facts.dtype != type) facts = {type, facts.shape};
      id = alone.AddValue({}, std::move(facts));
    }
  }
  return Supports(alone, retyped);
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
