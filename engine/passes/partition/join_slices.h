#ifndef BRAID_ENGINE_PASSES_PARTITION_JOIN_SLICES_H_
#define BRAID_ENGINE_PASSES_PARTITION_JOIN_SLICES_H_

#include "engine/graph/graph.h"

namespace braid::engine {

// Makes one Split of the Slices that tile an axis of a value, which is how exporters often take
// fused projections apart. A cut can pass through the one node, but not through the several.
void JoinSlices(Graph& graph);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_PARTITION_JOIN_SLICES_H_
