#ifndef BRAID_ENGINE_PLAN_COST_MODEL_H_
#define BRAID_ENGINE_PLAN_COST_MODEL_H_

#include "engine/device/device.h"
#include "engine/plan/workload.h"

namespace braid::engine {

// The predicted time of a task that may use this many lanes. Always positive.
double TaskNanoseconds(const Task& task, const DeviceRates& rates, double lanes);

// The predicted time of a whole run, in which the tasks that overlap share the device's lanes.
double RunNanoseconds(const Workload& workload, const Schedule& schedule, const Edges& waits,
                      const DeviceRates& rates);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PLAN_COST_MODEL_H_
