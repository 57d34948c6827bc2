#ifndef BRAID_ENGINE_PASSES_SIMPLIFY_DRAW_COUNTER_H_
#define BRAID_ENGINE_PASSES_SIMPLIFY_DRAW_COUNTER_H_

#include <cstdint>
#include <optional>

#include "engine/core/status.h"
#include "engine/graph/graph.h"

namespace braid::engine {

// What sets one session's random numbers apart from another's.
struct Seeds {
  std::optional<uint64_t> seed;  // The user's.
  uint64_t entropy = 0;          // Stands in for it, for nodes that have no seed of their own.
  int rank = 0;                  // Where ranks draw apart.
};

// Gives every random node of an inferred graph a key of its own, and the counter of its run and
// loop iteration. If there is such a node, the graph gains the input kDrawCounter. It comes before
// any folding, which would take a draw for a constant.
absl::Status AttachDrawCounter(Graph& graph, const Seeds& seeds);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_SIMPLIFY_DRAW_COUNTER_H_
