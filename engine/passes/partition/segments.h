#ifndef BRAID_ENGINE_PASSES_PARTITION_SEGMENTS_H_
#define BRAID_ENGINE_PASSES_PARTITION_SEGMENTS_H_

#include <optional>
#include <vector>

#include "engine/graph/graph.h"
#include "engine/passes/partition/segment_role.h"

namespace braid::engine {

// Part of a graph. A segment's shapes all follow from those of its inputs and from the elements of
// a few small ones, so it has a plan. Between two segments the host runs an If, a Loop, or a Slice
// whose start is data.
struct Piece {
  std::vector<ValueId> inputs = {};  // These two name values of the whole graph.
  std::vector<ValueId> outputs = {};
  std::optional<Node> on_host = {};
  Graph segment = {};  // Unless it is `on_host`.
  SegmentRole role = {};
};

// These take a graph that has been through Fuse.
bool IsOneSegment(const Graph& graph);

// The pieces in the order in which they run. With `closed`, the last is a segment that gives every
// output and assigns the states, and lists no `outputs`. Only the first reads states.
std::vector<Piece> CutIntoPieces(const Graph& graph, bool closed);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_PARTITION_SEGMENTS_H_
