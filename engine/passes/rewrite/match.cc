#include "engine/passes/rewrite/match.h"

namespace braid::engine {

GraphIndex::GraphIndex(const Graph& graph)
    : graph_(graph), producers_(graph.values.size()), uses_(graph.values.size()) {
  for (const Node& node : graph.nodes) {
    if (node.HasOutput(0)) producers_[node.outputs[0]] = &node;
    for (ValueId id : node.inputs) {
      if (id != kNoValue) ++uses_[id];
    }
  }
  for (ValueId id : graph.Results()) ++uses_[id];
}

const Node* GraphIndex::Producer(ValueId id, std::string_view op) const {
  const Node* node = Producer(id);
  return node != nullptr && node->op == op ? node : nullptr;
}

const Node* GraphIndex::PrivateProducer(ValueId id, std::string_view op) const {
  const Node* node = Producer(id, op);
  return node != nullptr && IsPrivate(*node) ? node : nullptr;
}

bool GraphIndex::IsPrivate(const Node& node) const {
  int uses = 0;
  for (ValueId output : node.outputs) uses += output != kNoValue ? uses_[output] : 0;
  return uses == 1;
}

Node ActivationOf(const Node& product, ValueId input, ValueId output) {
  const std::string& activation = product.String("activation");
  if (!activation.starts_with("Gelu")) return {product.name, activation, {input}, {output}};
  const std::string form = activation == "Gelu" ? "none" : "tanh";
  return {product.name, "Gelu", {input}, {output}, {{"approximate", form}}};
}

std::optional<float> ScalarBeside(const Graph& graph, ValueId id, ValueId beside) {
  const Tensor& constant = graph.facts(id).constant;
  if (!constant.has_value() || constant.dtype() != kFloat32 || constant.size() != 1) {
    return std::nullopt;
  }
  const std::optional<Dims>& shape = graph.facts(beside).shape;
  if (constant.shape().size() > (shape ? shape->size() : 0)) return std::nullopt;
  return constant.values<float>()[0];
}

bool VariesOnlyAlong(const Graph& graph, ValueId id, const Dims& whole, size_t first, size_t end) {
  const std::optional<Dims>& part = graph.facts(id).shape;
  if (!part || part->size() > whole.size()) return false;
  size_t axis = whole.size() - part->size();
  for (const Dim& dim : *part) {
    if (dim != 1 && (axis < first || axis >= end || dim != whole[axis])) return false;
    ++axis;
  }
  return true;
}

}  // namespace braid::engine
