#ifndef BRAID_ENGINE_PASSES_WIDEN_PRODUCTS_H_
#define BRAID_ENGINE_PASSES_WIDEN_PRODUCTS_H_

#include "engine/passes/passes.h"

namespace braid::engine {

// After Simplify, for a device that is fast only in float32: each MatMul and Conv of 16-bit floats
// computes in float32 and rounds its result. Constant weights are widened once.
absl::Status WidenProducts(Graph& graph, const Evaluator& evaluate);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_WIDEN_PRODUCTS_H_
