#include "engine/passes/rewrite/splicer.h"

#include <string>
#include <utility>

#include "engine/core/host_tensor.h"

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

ValueId Splicer::Add(Node node, const Dims& shape) {
  const Value& first = graph_.values[node.inputs[0]];
  const ValueId id =
      graph_.AddValue(absl::StrCat(first.name, "/", node.op), {first.facts.dtype, shape});
  node.outputs = {id};
  Keep(std::move(node));
  return id;
}

Node Splicer::ReshapeNode(ValueId id, const Dims& shape) {
  const std::string name = graph_.values[id].name;
  const ValueId extents = AddExtents(graph_, name + "/extents", shape);
  return {name, "Reshape", {id, extents}, {}, {{"allowzero", int64_t{1}}}};
}

ValueId Splicer::Reshape(ValueId id, const Dims& shape) {
  return graph_.facts(id).shape == shape ? id : Add(ReshapeNode(id, shape), shape);
}

void Splicer::ReshapeInto(ValueId id, ValueId output) {
  const Dims shape = graph_.facts(output).shape.value();
  Keep(ReshapeNode(id, shape));
  added_.back().outputs = {output};
}

bool SpliceNodes(Graph& graph, absl::FunctionRef<std::vector<Node>(const Node&)> rewrite) {
  Splicer splicer(graph);
  bool has_changed = false;
  splicer.Run([&](const Node& node) {
    for (Node& part : rewrite(node)) {
      splicer.Keep(std::move(part));
      has_changed = true;
    }
  });
  return has_changed;
}

ValueId AddExtents(Graph& graph, std::string name, const Dims& extents) {
  if (const std::optional<Shape> numbers = ToNumbers(extents)) {
    return graph.AddConstant(std::move(name), IntsTensor(*numbers));
  }
  return graph.AddValue(std::move(name), {kInt64, Dims{std::ssize(extents)}, extents});
}

}  // namespace braid::engine
