#ifndef BRAID_ENGINE_OPS_SCALES_H_
#define BRAID_ENGINE_OPS_SCALES_H_

#include "engine/core/status.h"
#include "engine/graph/graph.h"

namespace braid::engine {

// Checks the constant scales of an inferred graph and its bodies: the operands whose names in their
// schemas end in "_scale" or are "scales". All must be finite, and a "y_scale", which is a divisor,
// must not be 0. It reads every element, so it is for when a graph is made, not for each inference.
absl::Status CheckConstantScales(const Graph& graph);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_SCALES_H_
