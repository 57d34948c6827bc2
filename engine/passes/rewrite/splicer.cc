#include "engine/passes/rewrite/splicer.h"

#include <string>
#include <utility>

#include "engine/core/host_tensor.h"
#include "engine/ops/schema.h"

namespace braid::engine {

void Splicer::Run(absl::FunctionRef<void(const Node&)> rewrite) {
  std::vector<std::pair<size_t, std::vector<Node>>> longer;
  std::vector<std::pair<size_t, Node>> single;
  for (size_t i = 0; i < graph_.nodes.size(); ++i) {
    rewrite(graph_.nodes[i]);
    if (added_.size() == 1) single.emplace_back(i, std::move(added_[0]));
    if (added_.size() > 1) longer.emplace_back(i, std::move(added_));
    added_.clear();
  }
  for (auto& [index, node] : single) graph_.nodes[index] = std::move(node);
  if (longer.empty()) return;
  std::vector<Node> nodes;
  nodes.reserve(2 * graph_.nodes.size());
  auto next = longer.begin();
  for (size_t i = 0; i < graph_.nodes.size(); ++i) {
    if (next == longer.end() || next->first != i) {
      nodes.push_back(std::move(graph_.nodes[i]));
      continue;
    }
    for (Node& node : (next++)->second) nodes.push_back(std::move(node));
  }
  graph_.nodes = std::move(nodes);
}

ValueId Splicer::Add(Node node, const Shape& shape) {
  const Value& first = graph_.values[node.inputs[0]];
  const ValueId id =
      graph_.AddValue(absl::StrCat(first.name, "/", node.op), {first.facts.dtype, ToDims(shape)});
  node.outputs = {id};
  Keep(std::move(node));
  return id;
}

Node Splicer::ReshapeNode(ValueId id, const Shape& shape) {
  const std::string name = graph_.values[id].name;
  const ValueId extents = graph_.AddConstant(name + "/extents", IntsTensor(shape));
  return {name, "Reshape", {id, extents}, {}, {{"allowzero", int64_t{1}}}};
}

ValueId Splicer::Reshape(ValueId id, const Shape& shape) {
  return ConcreteShape(graph_, id) == shape ? id : Add(ReshapeNode(id, shape), shape);
}

void Splicer::ReshapeInto(ValueId id, ValueId output) {
  Keep(ReshapeNode(id, ConcreteShape(graph_, output)));
  added_.back().outputs = {output};
}

}  // namespace braid::engine
