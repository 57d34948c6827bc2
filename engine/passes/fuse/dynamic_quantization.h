#ifndef BRAID_ENGINE_PASSES_FUSE_DYNAMIC_QUANTIZATION_H_
#define BRAID_ENGINE_PASSES_FUSE_DYNAMIC_QUANTIZATION_H_

#include "engine/passes/target.h"

namespace braid::engine {

// A quantized matmul or convolution takes in the DynamicQuantizeLinear that serves it alone. The
// graph must have no dead node.
void FuseDynamicQuantization(Graph& graph, const Target& target);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_FUSE_DYNAMIC_QUANTIZATION_H_
