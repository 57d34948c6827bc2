#ifndef BRAID_ENGINE_PLAN_SCHEDULER_H_
#define BRAID_ENGINE_PLAN_SCHEDULER_H_

#include "engine/device/device.h"
#include "engine/plan/workload.h"

namespace braid::engine {

// Critical-path list scheduling on at most `compute_streams` streams, and one for each other role
// in use. A task leaves its producer's stream only to start more than `rates.wait_ns` sooner. With
// one compute stream, the tasks keep the workload's order.
Schedule ScheduleTasks(const Workload& workload, const Edges& edges, int compute_streams,
                       const DeviceRates& rates);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PLAN_SCHEDULER_H_
