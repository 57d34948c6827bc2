#include "engine/api/inliner.h"

#include <algorithm>
#include <memory>

#include "engine/core/deferred.h"

namespace braid::engine {
namespace {

// A body's copy of a weight is known by its name.
void AddPrefix(const std::string& prefix, Node& node) {
  node.name.insert(0, prefix);
  for (std::shared_ptr<const Graph>& shared : node.bodies) {
    auto body = std::make_shared<Graph>(*shared);
    for (Value& value : body->values) value.name.insert(0, prefix);
    for (Node& inner : body->nodes) AddPrefix(prefix, inner);
    shared = std::move(body);
  }
}

}  // namespace

void Inliner::Inline(const Graph& callee, const std::string& prefix, std::vector<ValueId>& ids,
                     Graph& graph) {
  const auto first_new = static_cast<ValueId>(graph.values.size());
  for (ValueId id = 0; id < std::ssize(ids); ++id) {
    if (ids[id] != kNoValue) continue;
    const Facts& facts = callee.facts(id);
    std::string name = prefix + callee.values[id].name;
    if (callee.IsConstant(id)) {
      const auto next = static_cast<ValueId>(graph.values.size());
      ids[id] = constants_.try_emplace({name, IdentityOf(facts.constant)}, next).first->second;
      if (ids[id] != next) continue;
    }
    ids[id] = graph.AddValue(std::move(name), facts);
  }
  const auto renumber = [&](ValueId& id) { id = id != kNoValue ? ids[id] : id; };
  for (const ValueId id : callee.defaulted_inputs) {
    if (ids[id] >= first_new) graph.defaulted_inputs.push_back(ids[id]);
  }
  for (Graph::State state : callee.states) {
    renumber(state.value);
    renumber(state.next);
    graph.states.push_back(std::move(state));
  }
  for (Node node : callee.nodes) {
    std::ranges::for_each(node.inputs, renumber);
    std::ranges::for_each(node.outputs, renumber);
    AddPrefix(prefix, node);
    graph.nodes.push_back(std::move(node));
  }
}

}  // namespace braid::engine
