#ifndef BRAID_ENGINE_PASSES_RAISE_HOIST_QUANTIZATION_H_
#define BRAID_ENGINE_PASSES_RAISE_HOIST_QUANTIZATION_H_

#include "engine/graph/graph.h"

namespace braid::engine {

// A Split of dequantized integers, whose parts are all quantized again, comes to split the
// integers. It says whether it found any, and the graph must then be inferred again.
bool SplitIntegers(Graph& graph);

// Moves each QuantizeLinear back through what only moves or picks its elements, if it then undoes a
// DequantizeLinear or can join a quantized matmul or convolution. The graph must be inferred again.
void HoistQuantization(Graph& graph);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_RAISE_HOIST_QUANTIZATION_H_
