#ifndef BRAID_ENGINE_PASSES_RAISE_LISTED_BAGS_H_
#define BRAID_ENGINE_PASSES_RAISE_LISTED_BAGS_H_

#include "engine/graph/graph.h"

namespace braid::engine {

// The same as RaiseEmbeddingBags, for a Loop that appends each bag to a sequence. That Loop is left
// to RemoveDead.
bool RaiseListedBags(Graph& graph);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_RAISE_LISTED_BAGS_H_
