#include "engine/graph/bodies.h"

#include <algorithm>
#include <memory>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>

namespace braid::engine {

std::vector<ValueId> FreeValues(const Draft& draft) {
  std::unordered_set<ValueId> seen(draft.inputs.begin(), draft.inputs.end());
  seen.insert(kNoValue);
  for (const Node& node : draft.nodes) seen.insert(node.outputs.begin(), node.outputs.end());
  std::vector<ValueId> free;
  const auto use = [&](ValueId id) {
    if (seen.insert(id).second) free.push_back(id);
  };
  for (const Node& node : draft.nodes) std::ranges::for_each(node.inputs, use);
  std::ranges::for_each(draft.outputs, use);
  return free;
}

Graph Extract(const Graph& whole, Draft draft) {
  Graph part;
  std::unordered_map<ValueId, ValueId> new_id = {{kNoValue, kNoValue}};
  const auto renumber = [&](ValueId& id) {
    const auto [entry, added] = new_id.try_emplace(id);
    if (added) entry->second = part.AddValue(whole.values[id].name, whole.facts(id));
    id = entry->second;
  };
  std::ranges::for_each(draft.inputs, renumber);
  for (Node& node : draft.nodes) {
    std::ranges::for_each(node.inputs, renumber);
    std::ranges::for_each(node.outputs, renumber);
  }
  for (ValueId id : draft.outputs) {
    renumber(id);
    part.outputs.push_back({part.values[id].name, id});
  }
  part.inputs = std::move(draft.inputs);
  part.nodes = std::move(draft.nodes);
  return part;
}

absl::Status AttachBodies(const Graph& outer, std::vector<Draft> drafts, Node& node) {
  const std::unordered_set<ValueId> defaulted(outer.defaulted_inputs.begin(),
                                              outer.defaulted_inputs.end());
  std::vector<ValueId> captures;
  std::unordered_set<ValueId> captured;
  for (const Draft& draft : drafts) {
    if (std::ranges::count(draft.outputs, kNoValue) > 0) {
      return Invalid("an output of a body is missing");
    }
    for (ValueId id : FreeValues(draft)) {
      const bool fixed = outer.IsConstant(id) && !defaulted.contains(id);
      if (!fixed && captured.insert(id).second) captures.push_back(id);
    }
  }
  for (Draft& draft : drafts) {
    draft.inputs.insert(draft.inputs.end(), captures.begin(), captures.end());
    Graph body = Extract(outer, std::move(draft));
    BRAID_RETURN_IF_ERROR(SortNodes(body));
    node.bodies.push_back(std::make_shared<Graph>(std::move(body)));
  }
  node.inputs.insert(node.inputs.end(), captures.begin(), captures.end());
  node.captures = static_cast<int>(captures.size());
  return absl::OkStatus();
}

Graph InputsOf(const Graph& graph) {
  Graph result;
  for (const auto list : {&Graph::inputs, &Graph::defaulted_inputs}) {
    for (ValueId id : graph.*list) {
      (result.*list).push_back(result.AddValue(graph.values[id].name, graph.facts(id)));
    }
  }
  result.ignored_inputs = graph.ignored_inputs;
  result.names_are_hints = graph.names_are_hints;
  return result;
}

Graph Isolate(const Graph& graph, Node node) {
  Graph alone;
  for (auto* ids : {&node.inputs, &node.outputs}) {
    for (ValueId& id : *ids) {
      if (id != kNoValue) id = alone.AddValue(graph.values[id].name, graph.facts(id));
    }
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.HasOutput(i)) alone.outputs.push_back({absl::StrCat(i), node.outputs[i]});
  }
  alone.nodes.push_back(std::move(node));
  return alone;
}

void EditWithBodies(Graph& graph, void (*edit)(Graph&)) {
  edit(graph);
  for (Node& node : graph.nodes) {
    for (std::shared_ptr<const Graph>& body : node.bodies) {
      Graph copy = *body;
      EditWithBodies(copy, edit);
      body = std::make_shared<Graph>(std::move(copy));
    }
  }
}

void DropWeights(Graph& graph) {
  EditWithBodies(graph, [](Graph& each) {
    for (Value& value : each.values) {
      if (value.facts.constant.size() > kMaxFollowedElements) value.facts.constant = {};
    }
    for (Graph::State& state : each.states) state.initial = {};
  });
}

void DetachInputs(Graph& graph) {
  std::unordered_map<std::string, int64_t> ids;
  for (ValueId id : graph.inputs) {
    Facts& facts = graph.values[id].facts;
    if (facts.constant.has_value()) continue;
    facts.elements.reset();
    if (!facts.shape) continue;
    for (Dim& dim : *facts.shape) {
      if (dim.is_number() || (dim.is_variable() && !dim.HasUnknown())) continue;
      dim = Dim::Unknown(ids.try_emplace(dim.ToString(), std::ssize(ids)).first->second);
    }
  }
}

}  // namespace braid::engine
