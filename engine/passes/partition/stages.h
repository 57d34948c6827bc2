#ifndef BRAID_ENGINE_PASSES_PARTITION_STAGES_H_
#define BRAID_ENGINE_PASSES_PARTITION_STAGES_H_

#include "engine/graph/graph.h"

namespace braid::engine {

// Pins consecutive nodes of a sorted, inferred graph to each rank, in stages of about equal cost
// that hand few bytes to the next. What only prepares masks or weights stays unpinned.
void AssignStages(Graph& graph, int ranks);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_PARTITION_STAGES_H_
