#include "engine/graph/name_hints.h"

#include <algorithm>
#include <optional>
#include <unordered_set>
#include <utility>

namespace braid::engine {
namespace {

bool IsName(const Dim& dim) { return dim.is_variable() && !dim.HasUnknown(); }

}  // namespace

NameHints::NameHints(const Graph& graph) {
  if (!graph.names_are_hints) return;
  std::unordered_map<std::string, std::pair<std::string, size_t>> firsts;
  for (ValueId id : graph.inputs) {
    const auto& [input, facts] = graph.values[id];
    for (size_t axis = 0; facts.shape && axis < facts.shape->size(); ++axis) {
      const Dim& dim = (*facts.shape)[axis];
      if (!IsName(dim)) continue;
      const auto [first, added] = firsts.try_emplace(dim.ToString(), input, axis);
      if (!added) repeats_[input].push_back({axis, first->second.first, first->second.second});
    }
  }
}

bool NameHints::HoldForOne(const std::string& input, Extents shape,
                           absl::FunctionRef<Extents(const std::string&)> shape_of) const {
  const auto repeats = repeats_.find(input);
  return repeats == repeats_.end() || std::ranges::all_of(repeats->second, [&](const Repeat& r) {
           const Extents first = shape_of(r.first_input);
           return r.axis >= shape.size() || r.first_axis >= first.size() ||
                  shape[r.axis] == first[r.first_axis];
         });
}

bool NameHints::HoldFor(const TensorMap& inputs) const {
  const auto shape_of = [&](const std::string& name) { return inputs[name].shape(); };
  return empty() || std::ranges::all_of(inputs, [&](const TensorMap::Entry& input) {
           return HoldForOne(input.name, input.tensor.shape(), shape_of);
         });
}

bool NameHints::HoldFor(const ShapeMap& shapes) const {
  const auto shape_of = [&](const std::string& name) {
    const auto found = shapes.find(name);
    return found != shapes.end() ? Extents(found->second) : Extents();
  };
  return std::ranges::all_of(
      shapes, [&](const auto& input) { return HoldForOne(input.first, input.second, shape_of); });
}

void DropNameHints(Graph& graph) {
  if (!std::exchange(graph.names_are_hints, false)) return;
  std::unordered_set<std::string> seen;
  int64_t unknowns = 0;
  for (ValueId id : graph.inputs) {
    std::optional<Dims>& shape = graph.values[id].facts.shape;
    if (!shape) continue;
    for (Dim& dim : *shape) {
      if (dim.is_number() || (IsName(dim) && seen.insert(dim.ToString()).second)) continue;
      dim = Dim::Unknown(unknowns++);
    }
  }
}

void RestoreNameHints(const Graph& model, Graph& graph) {
  if (!model.names_are_hints) return;
  graph.names_are_hints = true;
  for (ValueId id : model.inputs) graph.values[id].facts = model.facts(id);
}

}  // namespace braid::engine
