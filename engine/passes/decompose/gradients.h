// What the gradient operators share with the rules of autodiff.

#ifndef BRAID_ENGINE_PASSES_DECOMPOSE_GRADIENTS_H_
#define BRAID_ENGINE_PASSES_DECOMPOSE_GRADIENTS_H_

#include <cstdint>
#include <vector>

#include "engine/passes/decompose/term.h"

namespace braid::engine {

// Sums `gradient`, of shape `from`, to the shape of `operand`, which is `to` and broadcasts to
// that.
Term SumTo(Term gradient, const Dims& from, const Term& operand, const Dims& to);
// The axes from `begin` up to `end`.
std::vector<int64_t> AxesBetween(int64_t begin, int64_t end);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_DECOMPOSE_GRADIENTS_H_
