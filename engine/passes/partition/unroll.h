#ifndef BRAID_ENGINE_PASSES_PARTITION_UNROLL_H_
#define BRAID_ENGINE_PASSES_PARTITION_UNROLL_H_

#include <optional>

#include "engine/graph/graph.h"

namespace braid::engine {

// A body that does `count` iterations of a Loop's, from the index that it gets. Its stacked outputs
// have a slice for each. There is one only if the body is small, never ends the loop, keeps the
// shapes of what it carries, and is one segment with one plan.
std::optional<Graph> UnrollBody(const Node& loop, int count);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_PARTITION_UNROLL_H_
