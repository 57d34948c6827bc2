// The operators of kind Schema::kCommunication. Those of kCollectiveNames have these attributes:
//
//   AllReduce       reduction
//   AllGather       axis, ranks, extents
//   ReduceScatter   axis, ranks, reduction
//   AllToAll        axis, ranks
//   Broadcast       root
//   Send            from, to
//   Recv            from
//
// A session sets `ranks`. `extents` lists each rank's extent along the axis, where they differ.

#ifndef BRAID_ENGINE_OPS_COMMUNICATION_H_
#define BRAID_ENGINE_OPS_COMMUNICATION_H_

#include <string_view>

#include "engine/graph/graph.h"

namespace braid::engine {

// The rank's number, as an int64 scalar.
inline constexpr std::string_view kRankOp = "Rank";
// Stands for a value that only another rank holds. It takes the shape and has the attribute
// "dtype", and only Recv and Broadcast may read it. Only rewrites may create it.
inline constexpr std::string_view kElsewhereOp = "Elsewhere";

// Such a node is never folded, and never dead: other ranks count on it.
bool Communicates(const Node& node);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_COMMUNICATION_H_
