#include "engine/training/weights.h"

#include <algorithm>
#include <memory>
#include <ranges>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "absl/strings/str_join.h"
#include "engine/core/deferred.h"
#include "engine/core/dtype.h"
#include "engine/core/nearest.h"
#include "engine/graph/print.h"

namespace braid::engine {
namespace {

ValueId FindCopy(const Graph& body, const Value& weight) {
  const auto found = std::ranges::find_if(body.values, [&](const Value& value) {
    return value.name == weight.name && value.facts.constant.has_value() &&
           IdentityOf(value.facts.constant) == IdentityOf(weight.facts.constant);
  });
  return found != body.values.end() ? static_cast<ValueId>(found - body.values.begin()) : kNoValue;
}

bool HoldsCopy(const Node& node, const Value& weight) {
  return std::ranges::any_of(node.bodies, [&](const auto& body) {
    return FindCopy(*body, weight) != kNoValue ||
           std::ranges::any_of(body->nodes, [&](const Node& n) { return HoldsCopy(n, weight); });
  });
}

// `id` is the weight in `graph`.
void Capture(Graph& graph, ValueId id, const Value& weight) {
  for (Node& node : graph.nodes) {
    const bool captures = std::ranges::count(std::span(node.inputs).last(node.captures), id) > 0;
    if (captures || !HoldsCopy(node, weight)) continue;
    for (std::shared_ptr<const Graph>& shared : node.bodies) {
      Graph body = *shared;
      ValueId own = FindCopy(body, weight);
      if (own == kNoValue) own = body.AddValue(weight.name);
      body.values[own].facts = {weight.facts.dtype, weight.facts.shape};
      body.inputs.push_back(own);
      Capture(body, own, weight);
      shared = std::make_shared<Graph>(std::move(body));
    }
    node.inputs.push_back(id);
    ++node.captures;
  }
}

}  // namespace

void CaptureWeights(Graph& graph, std::span<const ValueId> weights) {
  if (std::ranges::all_of(graph.nodes, [](const Node& node) { return node.bodies.empty(); }))
    return;
  for (ValueId id : weights) Capture(graph, id, graph.values[id]);
}

absl::StatusOr<ValueId> FindOutput(const Graph& graph, std::string_view name) {
  const auto found = std::ranges::find(graph.outputs, name, &Graph::Output::name);
  if (found != graph.outputs.end()) return found->value;
  const auto quote = [](std::string* out, const Graph::Output& output) {
    absl::StrAppend(out, "\"", output.name, "\"");
  };
  return Invalid("the graph has no output \"", name, "\": its outputs are [",
                 absl::StrJoin(graph.outputs, ", ", quote), "]",
                 DidYouMean(name, std::views::transform(graph.outputs, &Graph::Output::name)));
}

absl::StatusOr<ValueId> FindNumber(const Graph& graph, std::string_view name) {
  BRAID_ASSIGN_OR_RETURN(const ValueId id, FindOutput(graph, name));
  const Facts& facts = graph.facts(id);
  if (facts.shape && Product(*facts.shape) == 1) return id;
  return Invalid("output \"", name, "\" is ", FactsToString(facts),
                 ", but must be one number: reduce it");
}

absl::StatusOr<ValueId> FindLoss(const Graph& graph, std::string_view name) {
  BRAID_ASSIGN_OR_RETURN(const ValueId id, FindNumber(graph, name));
  if (IsFloat(graph.facts(id).dtype)) return id;
  return Invalid("output \"", name, "\" is ", DTypeName(graph.facts(id).dtype),
                 ", which has no gradient");
}

absl::StatusOr<std::vector<ValueId>> FindNamed(const Graph& graph,
                                               std::span<const ValueId> candidates,
                                               std::span<const std::string> names,
                                               std::string_view what) {
  std::unordered_map<std::string_view, ValueId> by_name;
  for (ValueId id : candidates) by_name.try_emplace(graph.values[id].name, id);
  std::unordered_set<ValueId> seen;
  std::vector<ValueId> ids;
  for (const std::string& name : names) {
    const auto found = by_name.find(name);
    if (found == by_name.end()) {
      const auto name_of = [&](ValueId id) { return graph.values[id].name; };
      return Invalid("the graph has no ", what, " \"", name, "\"",
                     DidYouMean(name, std::views::transform(candidates, name_of)));
    }
    if (const DType dtype = graph.facts(found->second).dtype; !IsFloat(dtype)) {
      return Invalid("\"", name, "\" is ", DTypeName(dtype), ", which has no gradient");
    }
    if (!seen.insert(found->second).second) return Invalid("\"", name, "\" is listed twice");
    ids.push_back(found->second);
  }
  return ids;
}

}  // namespace braid::engine
