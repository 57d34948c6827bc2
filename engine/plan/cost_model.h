#ifndef BRAID_ENGINE_PLAN_COST_MODEL_H_
#define BRAID_ENGINE_PLAN_COST_MODEL_H_

#include <span>

#include "engine/device/device.h"
#include "engine/plan/flat_lists.h"
#include "engine/plan/workload.h"

namespace braid::engine {

class TaskCost {
 public:
  TaskCost(const Task& task, const DeviceRates& rates);

  bool is_collective() const { return is_collective_; }
  // The predicted time if the task may use this many lanes. Always positive.
  double Nanoseconds(const DeviceRates& rates, double lanes) const;

 private:
  double work_ns_;  // On one lane, or on the link.
  bool is_collective_;
};

// The predicted time of a whole run, in which the tasks that overlap share the device's lanes.
double RunNanoseconds(std::span<const TaskCost> costs, const Schedule& schedule,
                      const FlatLists& waits, const DeviceRates& rates);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PLAN_COST_MODEL_H_
