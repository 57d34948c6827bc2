#ifndef BRAID_ENGINE_PASSES_RAISE_UNSIGNED_ACTIVATIONS_H_
#define BRAID_ENGINE_PASSES_RAISE_UNSIGNED_ACTIVATIONS_H_

#include "engine/graph/graph.h"

namespace braid::engine {

// An int8 activation that is only dequantized becomes uint8, with zero points that are 128 higher.
// It says whether it found any, and the graph must then be inferred again.
bool MakeActivationsUnsigned(Graph& graph);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_RAISE_UNSIGNED_ACTIVATIONS_H_
