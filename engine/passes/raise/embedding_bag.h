#ifndef BRAID_ENGINE_PASSES_RAISE_EMBEDDING_BAG_H_
#define BRAID_ENGINE_PASSES_RAISE_EMBEDDING_BAG_H_

#include "engine/graph/graph.h"

namespace braid::engine {

// Makes an EmbeddingBag of each Loop that reduces one bag of rows in each iteration, and says
// whether it found any. The bodies have been simplified. The new values have no facts until the
// graph is inferred again.
bool RaiseEmbeddingBags(Graph& graph);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_RAISE_EMBEDDING_BAG_H_
