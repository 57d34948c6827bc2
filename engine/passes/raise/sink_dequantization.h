// Brings a DequantizeLinear of constants next to the nodes that multiply by its result.

#ifndef BRAID_ENGINE_PASSES_RAISE_SINK_DEQUANTIZATION_H_
#define BRAID_ENGINE_PASSES_RAISE_SINK_DEQUANTIZATION_H_

#include "engine/graph/graph.h"

namespace braid::engine {

// Where views and Gathers rearrange dequantized weights for a matmul or a convolution, they come to
// rearrange the integers. It says whether it found any, and the graph must then be inferred again.
bool SinkDequantization(Graph& graph);

// Copies into each body the DequantizeLinear of weights that it captures. RewriteBodies must
// follow, and drops the capture.
void DequantizeInBodies(Graph& graph);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_RAISE_SINK_DEQUANTIZATION_H_
