#ifndef BRAID_ENGINE_COMPILE_SHAPE_RANGE_H_
#define BRAID_ENGINE_COMPILE_SHAPE_RANGE_H_

#include <vector>

#include "engine/graph/graph.h"

namespace braid::engine {

// The corners of every bucket in a range of input shapes, from `largest` down to `smallest`.
// Dimensions with one name vary together, as do unnamed ones with the same axis and bounds.
absl::StatusOr<std::vector<ShapeMap>> SampleShapeRange(const Graph& model, const ShapeMap& smallest,
                                                       const ShapeMap& largest);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_COMPILE_SHAPE_RANGE_H_
