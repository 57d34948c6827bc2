// A 16-bit model's values stay float32 between its nodes, so that none overflows on the way to a
// result that fits. They are rounded by the model's own Casts, in results, states and KV caches,
// and on a GPU as the factors of products. docs/reference/float16.md has the rules.
//
// A rounding that the model did not ask for is a Cast with the attribute `implicit`. Each of these
// rewrites reads through those that came before it. All keep the graph sorted and inferred.

#ifndef BRAID_ENGINE_PASSES_PRECISION_WIDEN_HALVES_H_
#define BRAID_ENGINE_PASSES_PRECISION_WIDEN_HALVES_H_

#include "engine/passes/passes.h"

namespace braid::engine {

// Before the ranks take their parts: collectives that add up float16 products do so in float32.
void WidenPartialSums(Graph& graph);

// Before constants are folded: only the float16 nodes that compute constants.
void WidenConstantHalves(Graph& graph);

// After Simplify, for a device that is fast only in float32: float16 and bfloat16, with products
// and bodies. Constant weights are converted once.
absl::Status WidenHalves(Graph& graph);

// After attention and epilogues are fused: what float16 is left. Products keep 16-bit factors if
// the device has a WideMatMul.
void WidenAroundProducts(Graph& graph, const Target& target);

// These make a float16 output or input of a segment float32, so that a cut rounds nothing.
void WidenOutput(Graph& graph, size_t index);
void WidenInput(Graph& graph, size_t index);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_PRECISION_WIDEN_HALVES_H_
