// The table of what each operator does with each axis.

#ifndef BRAID_ENGINE_PASSES_PARTITION_LANES_H_
#define BRAID_ENGINE_PASSES_PARTITION_LANES_H_

#include <optional>
#include <utility>
#include <vector>

#include "engine/graph/graph.h"

namespace braid::engine {

inline constexpr int kNoAxis = -1;

// Axes that run side by side through a node, as a letter does through an einsum.
struct Lane {
  std::vector<int> inputs;
  int output = kNoAxis;  // Of every output. None where the node sums along the lane.
  bool proven = true;    // False if an input might turn out to be broadcast along it.
};

// A node mixes along every axis that is not listed here.
struct Lanes {
  std::vector<Lane> found = {};
  std::vector<std::pair<int, int>> undecided = {};  // Inputs' axes of which shapes say too little.
};

// Nothing if the operator has no rule, or the rank of one of the node's values is unknown.
std::optional<Lanes> FindLanes(const Graph& graph, const Node& node);

bool RanksAreKnown(const Graph& graph, const Node& node);

// Only for a value whose rank is known.
inline const Dims& DimsOf(const Graph& graph, ValueId id) { return graph.facts(id).shape.value(); }

// Whether input 1 is a list of the type in which shape arithmetic is written.
inline bool HasPlainTarget(const Graph& graph, const Node& node) {
  return graph.facts(node.inputs[1]).dtype == kInt64 && DimsOf(graph, node.inputs[1]).size() == 1;
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_PARTITION_LANES_H_
