// The rewrites that bring quantized models to QuantizedMatMul, QuantizedConv and FusedMatMulNBits.
// All take an inferred graph, and leave it so.

#ifndef BRAID_ENGINE_PASSES_RAISE_QUANTIZED_H_
#define BRAID_ENGINE_PASSES_RAISE_QUANTIZED_H_

#include "engine/passes/passes.h"

namespace braid::engine {

// Whether the node is part of what RaiseQuantized looks for, and so must not be folded or
// decomposed before.
bool AwaitsRaising(const Graph& graph, const Node& node);

// Matmuls and convolutions come to read the integers that were dequantized for them, and to take in
// the scales after their int32 sums. What only moves elements between them comes to move integers,
// and activations between them become tables. Other large weights stay narrow too.
absl::Status RaiseQuantized(Graph& graph, const Target& target);

// Rounds the weights of matmuls to `type`, which is int8 or int4.
absl::Status QuantizeWeights(Graph& graph, const Target& target, DType type);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_RAISE_QUANTIZED_H_
