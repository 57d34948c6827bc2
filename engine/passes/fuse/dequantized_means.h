#ifndef BRAID_ENGINE_PASSES_FUSE_DEQUANTIZED_MEANS_H_
#define BRAID_ENGINE_PASSES_FUSE_DEQUANTIZED_MEANS_H_

#include "engine/passes/target.h"

namespace braid::engine {

// A mean of a dequantized tensor, such as a global pool's, reads the bytes themselves.
void FuseDequantizedMeans(Graph& graph, const Target& target);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_FUSE_DEQUANTIZED_MEANS_H_
