#include "engine/passes/partition/region.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "engine/ops/registry.h"
#include "engine/ops/schema.h"

namespace braid::engine {
namespace {

// The greatest divisor of `units` that divides every part, or 0 if some part is no positive number.
int64_t CommonUnits(int64_t units, const Passage& passage) {
  for (const std::optional<Sharding>& cut : passage.inputs) {
    if (!cut) continue;
    for (const Dim& part : cut->parts) {
      if (!part.is_number() || part.number() <= 0) return 0;
      units = std::gcd(units, part.number());
    }
  }
  return units;
}

}  // namespace

RegionFinder::RegionFinder(const Graph& graph)
    : graph_(graph),
      producers_(graph.values.size()),
      uses_(graph.values.size()),
      is_result_(graph.values.size()) {
  for (ValueId id : graph.Results()) is_result_[id] = true;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    for (ValueId id : node.outputs) {
      if (id != kNoValue && !graph.IsConstant(id)) producers_[id] = index;
    }
    if (SchemaOf(node).kind == Schema::kShapeOnly) continue;
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      if (node.HasInput(input)) uses_[node.inputs[input]].push_back({index, input});
    }
  }
}

std::optional<int> RegionFinder::Producer(ValueId id) const { return producers_[id]; }

std::optional<Shardings> RegionFinder::Wanted(const ShardedRegion& region, const Node& node) const {
  Shardings wanted(node.outputs.size());
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (!node.HasOutput(i)) continue;
    if (is_result_[node.outputs[i]]) return std::nullopt;
    for (const Use& use : uses_[node.outputs[i]]) {
      const auto reader = region.passages.find(use.node);
      if (reader == region.passages.end()) return std::nullopt;
      const std::optional<Sharding>& cut = reader->second.inputs[use.input];
      if (!cut || (wanted[i] && wanted[i] != cut)) return std::nullopt;
      wanted[i] = cut;
    }
  }
  return wanted;
}

std::optional<ShardedRegion> RegionFinder::Grow(int last, const Passage& passage, int64_t most,
                                                int64_t least) const {
  std::optional<ShardedRegion> region = GrowWhile(last, passage, [&](const Passage& through) {
    const int64_t units = CommonUnits(most, through);
    if (units >= least) most = units;
    return units >= least;
  });
  if (region) region->units = most;
  return region;
}

std::optional<ShardedRegion> RegionFinder::Grow(int last, const Passage& passage,
                                                const Dim& units) const {
  const auto is_multiple = [&](const Dim& part) { return Quotient(part, units).has_value(); };
  return GrowWhile(last, passage, [&](const Passage& through) {
    return std::ranges::all_of(through.inputs, [&](const std::optional<Sharding>& cut) {
      return !cut || std::ranges::all_of(cut->parts, is_multiple);
    });
  });
}

std::optional<ShardedRegion> RegionFinder::GrowWhile(
    int last, const Passage& passage, absl::FunctionRef<bool(const Passage&)> admits) const {
  ShardedRegion region;
  std::set<int> pending;
  const auto admit = [&](int index, const Passage& through) {
    if (!admits(through)) return;
    region.passages.emplace(index, through);
    for (size_t i = 0; i < through.inputs.size(); ++i) {
      if (!through.inputs[i]) continue;
      if (const auto producer = Producer(graph_.nodes[index].inputs[i])) pending.insert(*producer);
    }
  };
  admit(last, passage);
  if (region.passages.empty()) return std::nullopt;
  // The latest first, so that all of a node's readers are settled before it is.
  while (!pending.empty()) {
    const int index = pending.extract(std::prev(pending.end())).value();
    const Node& node = graph_.nodes[index];
    const std::optional<Shardings> wanted = Wanted(region, node);
    if (!wanted) continue;
    if (const auto through = Backward(graph_, node, *wanted)) admit(index, *through);
  }
  return region;
}

}  // namespace braid::engine
