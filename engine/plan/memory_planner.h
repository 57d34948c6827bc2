#ifndef BRAID_ENGINE_PLAN_MEMORY_PLANNER_H_
#define BRAID_ENGINE_PLAN_MEMORY_PLANNER_H_

#include "engine/plan/task_graph.h"
#include "engine/plan/workload.h"

namespace braid::engine {

// Gives every temporary an offset, and returns the schedule with the waits that data and reuse
// need. Bytes are reused at no cost when every earlier access already precedes the new write. They
// are also reused, behind a new wait, once the earlier accesses are more than `window` tasks back
// in the schedule's order. So a window of 0 needs no more memory than one stream would.
Arrangement PlaceTemporaries(const TaskGraph& graph, const Schedule& schedule, int window);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PLAN_MEMORY_PLANNER_H_
