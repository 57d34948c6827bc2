#ifndef BRAID_ENGINE_PASSES_PARTITION_LOCALIZE_H_
#define BRAID_ENGINE_PASSES_PARTITION_LOCALIZE_H_

#include <span>

#include "engine/core/place.h"
#include "engine/core/status.h"
#include "engine/graph/graph.h"

namespace braid::engine {

// The first node that communicates or is pinned. Null if there is none.
const Node* FindRankedNode(const Graph& graph);

// Tells the collectives of a user's graph how many ranks there are, which settles their shapes.
void SetRankCount(Graph& graph, int ranks);

// Turns the inferred graph that all ranks share into the one that `rank` runs, and infers that.
// `places` has each rank's device. Values travel to the nodes that need them, and results to every
// rank, or else outputs only to the last, and the others give zeros. Other ranks' nodes stay only
// to give shapes, so Specialize finds them dead.
absl::Status Localize(Graph& graph, int rank, std::span<const Place> places,
                      bool ends_on_last_rank = false);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_PARTITION_LOCALIZE_H_
