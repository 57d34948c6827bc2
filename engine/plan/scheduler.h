#ifndef BRAID_ENGINE_PLAN_SCHEDULER_H_
#define BRAID_ENGINE_PLAN_SCHEDULER_H_

#include <array>
#include <string_view>

#include "engine/device/device.h"
#include "engine/plan/workload.h"

namespace braid::engine {

struct TaskGraph;

// Variants of the scheduler, among which tuning chooses.
enum class Heuristic {
  kChains,     // As described below.
  kEager,      // Takes waits to be free.
  kReluctant,  // Takes them to be ten times as dear.
  kShared,     // Takes each stream to have only its share of the device.
  kSteps,      // Places each task by itself, not a chain at a time.
};

// Tuning files hold these.
inline constexpr std::array<std::string_view, 5> kHeuristicNames = {"chains", "eager", "reluctant",
                                                                    "shared", "steps"};

// Critical-path list scheduling on at most `compute_streams` streams, and one for each other role
// in use. A task leaves its producer's stream only to start more than `rates.wait_ns` sooner. With
// one compute stream, the tasks keep the workload's order.
Schedule ScheduleTasks(const TaskGraph& graph, int compute_streams, const DeviceRates& rates,
                       Heuristic heuristic = Heuristic::kChains);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PLAN_SCHEDULER_H_
