#include "engine/passes/partition/join_slices.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "engine/core/host_tensor.h"

namespace braid::engine {
namespace {

struct Tile {
  int64_t axis = 0;
  int64_t start = 0;
  int64_t count = 0;
  size_t node = 0;
};

// What a node takes, if it is a Slice of one fixed range of one axis.
std::optional<Tile> AsTile(const Graph& graph, size_t index) {
  const Node& node = graph.nodes[index];
  if (node.op != "Slice") return std::nullopt;
  const auto only = [&](int input, int64_t fallback) -> std::optional<int64_t> {
    if (!node.HasInput(input)) return fallback;
    const Tensor& list = graph.facts(node.inputs[input]).constant;
    return list.has_value() && list.size() == 1 ? std::optional(ReadInts(list)[0]) : std::nullopt;
  };
  const std::optional<int64_t> start = only(1, 0);
  const std::optional<int64_t> named = only(3, 0);
  const std::optional<Dims>& from = graph.facts(node.inputs[0]).shape;
  const std::optional<Dims>& to = graph.facts(node.outputs[0]).shape;
  if (!start || !named || only(4, 1) != 1 || !from || !to) return std::nullopt;
  const int64_t axis = *named < 0 ? *named + std::ssize(*from) : *named;
  if (!(*from)[axis].is_number() || !(*to)[axis].is_number()) return std::nullopt;
  const int64_t first = *start < 0 ? std::max<int64_t>(*start + (*from)[axis].number(), 0) : *start;
  return Tile{axis, first, (*to)[axis].number(), index};
}

}  // namespace

void JoinSlices(Graph& graph) {
  std::map<std::pair<ValueId, int64_t>, std::vector<Tile>> groups;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    if (const std::optional<Tile> tile = AsTile(graph, index)) {
      groups[{graph.nodes[index].inputs[0], tile->axis}].push_back(*tile);
    }
  }
  for (auto& [key, tiles] : groups) {
    const auto [source, axis] = key;
    const size_t earliest = tiles.front().node;
    std::ranges::sort(tiles, {}, &Tile::start);
    Node split{graph.nodes[earliest].name, "Split", {source}, {}, {{"axis", axis}}};
    Shape sizes;
    int64_t end = 0;
    for (const Tile& tile : tiles) {
      if (tile.start != end) break;
      end += tile.count;
      sizes.push_back(tile.count);
      split.outputs.push_back(graph.nodes[tile.node].outputs[0]);
    }
    if (tiles.size() < 2 || sizes.size() < tiles.size() ||
        graph.facts(source).shape.value()[axis] != end) {
      continue;
    }
    split.inputs.push_back(graph.AddConstant(split.name + "/constant", IntsTensor(sizes)));
    for (const Tile& tile : tiles) graph.nodes[tile.node].outputs.clear();
    graph.nodes[earliest] = std::move(split);
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.outputs.empty(); });
}

}  // namespace braid::engine
