// Estimates of the host memory that cached things hold, with what the allocator adds.

#ifndef BRAID_ENGINE_COMPILE_HELD_BYTES_H_
#define BRAID_ENGINE_COMPILE_HELD_BYTES_H_

#include <cstdint>

#include "engine/execute/executable.h"
#include "engine/graph/graph.h"
#include "engine/plan/workload.h"

namespace braid::engine {

// Without the elements of its constants.
int64_t HeldBytes(const Graph& graph);
int64_t HeldBytes(const Workload& workload);
int64_t HeldBytes(const Arrangement& arrangement);
// With its share of its kernels, and without an arrangement that is a bucket's.
int64_t HeldBytes(const Executable& executable);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_COMPILE_HELD_BYTES_H_
