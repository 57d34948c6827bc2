#ifndef BRAID_ENGINE_PASSES_PRECISION_NARROW_PRODUCTS_H_
#define BRAID_ENGINE_PASSES_PRECISION_NARROW_PRODUCTS_H_

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "engine/passes/passes.h"

namespace braid::engine {

// What a session has found of its float32 constants, so that each is read and converted once.
struct NarrowWeights {
  struct Entry {
    Tensor source;      // Held, so that no other constant can come to have its address.
    float largest = 0;  // Magnitude. Infinite if there is a NaN.
    Tensor narrow = {};
  };

  std::map<std::pair<const void*, std::vector<int64_t>>, Entry> entries;  // By address and shape.
};

struct Narrowing {
  DType type;          // float16 or bfloat16.
  const Graph& model;  // Only its constants are remembered: the others go with their plans.
  NarrowWeights& weights;
  const Evaluator& evaluate;
  const Target& target;
  Guards& guards;
};

// Runs float32 products, convolutions and attention in 16 bits, and what lies between them as far
// as that is safe. Inputs, results and states keep their types. Epilogues must have been
// fused. docs/reference/cuda-precision.md has the rules.
absl::Status NarrowProducts(Graph& graph, const Narrowing& narrowing);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_PRECISION_NARROW_PRODUCTS_H_
