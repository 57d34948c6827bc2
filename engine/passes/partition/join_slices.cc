#include "engine/passes/partition/join_slices.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "engine/core/host_tensor.h"
#include "engine/passes/rewrite/fixed_slice.h"

namespace braid::engine {
namespace {

struct Tile : FixedSlice {
  size_t node = 0;
};

}  // namespace

void JoinSlices(Graph& graph) {
  std::map<std::pair<ValueId, int64_t>, std::vector<Tile>> groups;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    if (const std::optional<FixedSlice> slice = AsFixedSlice(graph, graph.nodes[index])) {
      groups[{graph.nodes[index].inputs[0], slice->axis}].push_back({*slice, index});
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
