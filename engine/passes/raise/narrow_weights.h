// Large weights that no integer kernel takes are not folded to floats. Each run dequantizes them
// into its arena, where they last only until their reader has finished.

#ifndef BRAID_ENGINE_PASSES_RAISE_NARROW_WEIGHTS_H_
#define BRAID_ENGINE_PASSES_RAISE_NARROW_WEIGHTS_H_

#include "engine/graph/graph.h"

namespace braid::engine {

class NewForms;

// Whether the node is a MatMulBnb4 that KeepWeightsNarrow rewrites.
bool HasLargeBnb4Weights(const Graph& graph, const Node& node);

// Makes a DequantizeWeights of each DequantizeLinear of large weights. It says whether it found
// any, and the graph must then be inferred again.
bool KeepWeightsNarrow(Graph& graph, NewForms& forms);

// Moves each DequantizeWeights to its first reader, and makes it wait for that one's other input.
// Otherwise a plan could compute them all at its start, and hold all their results at once.
void DequantizeWeightsLate(Graph& graph);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_RAISE_NARROW_WEIGHTS_H_
