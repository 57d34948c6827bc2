#ifndef BRAID_ENGINE_PLAN_PLANNER_H_
#define BRAID_ENGINE_PLAN_PLANNER_H_

#include <cstdint>
#include <optional>

#include "engine/core/status.h"
#include "engine/device/device.h"
#include "engine/plan/plan.h"
#include "engine/plan/scheduler.h"
#include "engine/plan/workload.h"

namespace braid::engine {

struct PlannerOptions {
  int streams = 0;  // Compute streams. With 0, the cost model decides.
  std::optional<int64_t> memory_limit = {};
  DeviceRates rates = {};
  Heuristic heuristic = Heuristic::kEager;  // For a given number of streams.
};

// Schedules the tasks and places their temporaries. Under a limit it adds waits, and then gives up
// streams, until the arena fits. If nothing does, the error names the smallest limit that would.
absl::StatusOr<Arrangement> Arrange(const Workload& workload, const PlannerOptions& options);

// Step `i` of the result is task `arrangement.schedule.order[i]`. Buffer 0 is the arena.
Plan DescribePlan(const Workload& workload, const Arrangement& arrangement, Place place,
                  const DeviceRates& rates);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PLAN_PLANNER_H_
