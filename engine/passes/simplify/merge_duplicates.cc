// Exporters build the same mask, or the same positions, again in every layer.

#include <algorithm>
#include <numeric>
#include <string>
#include <unordered_map>
#include <vector>

#include "engine/core/dtype.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/passes.h"
#include "engine/passes/shapes/fact_classes.h"

namespace braid::engine {
namespace {

// Equal only for equal values. Each layer has its own copy of a small constant.
void AppendValue(const Graph& graph, ValueId id, std::string& key) {
  const Facts* facts = id != kNoValue ? &graph.facts(id) : nullptr;
  if (facts != nullptr && facts->constant.has_value()) {
    AppendKey({{"constant", facts->constant}}, key);
  } else if (facts != nullptr && facts->slot) {
    absl::StrAppend(&key, "slot", *facts->slot, ";");
  } else if (facts != nullptr && facts->elements) {
    absl::StrAppend(&key, DTypeName(facts->dtype), DimsToString(facts->shape.value()),
                    DimsToString(*facts->elements));
  } else {
    absl::StrAppend(&key, id, ";");
  }
}

}  // namespace

void MergeDuplicates(Graph& graph) {
  // Activations stay apart: a second reader would keep them from fusing, and alive for longer.
  std::vector<bool> is_activation(graph.values.size());
  for (ValueId id : graph.inputs) is_activation[id] = IsFloat(graph.facts(id).dtype);
  for (const Graph::State& state : graph.states) is_activation[state.value] = true;
  std::vector<ValueId> first(graph.values.size());
  std::iota(first.begin(), first.end(), 0);
  const auto is_data = [&](ValueId id) {
    if (id == kNoValue) return false;
    const Tensor& constant = graph.facts(id).constant;
    return is_activation[id] ||
           (constant.size() > kMaxFollowedElements && IsFloat(constant.dtype()));
  };
  std::unordered_map<std::string, ValueId> computed;
  bool has_merged = false;
  for (Node& node : graph.nodes) {
    for (ValueId& id : node.inputs) {
      if (id != kNoValue) id = first[id];
    }
    if (node.outputs.size() > 1 || node.custom != nullptr ||
        SchemaOf(node).kind == Schema::kCommunication ||
        std::ranges::any_of(node.inputs, is_data)) {
      for (ValueId id : node.outputs) {
        if (id != kNoValue) is_activation[id] = true;
      }
      continue;
    }
    std::string key = absl::StrCat(node.op, " ", node.inputs.size(), " ");
    for (ValueId id : node.inputs) AppendValue(graph, id, key);
    AppendKey(node.attributes, key);
    const auto [known, is_new] = computed.try_emplace(std::move(key), node.outputs[0]);
    first[node.outputs[0]] = known->second;
    has_merged |= !is_new;
  }
  if (has_merged) RemoveDead(graph);
}

}  // namespace braid::engine
