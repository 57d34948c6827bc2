#ifndef BRAID_ENGINE_PLAN_TASK_GRAPH_H_
#define BRAID_ENGINE_PLAN_TASK_GRAPH_H_

#include <cstdint>
#include <vector>

#include "engine/device/device.h"
#include "engine/plan/cost_model.h"
#include "engine/plan/flat_lists.h"
#include "engine/plan/workload.h"

namespace braid::engine {

// What the planner needs of a workload, in a few dense arrays. A schedule visits tasks and storages
// in no particular order, and in a large Workload each visit would miss the cache several times.
struct TaskGraph {
  // The arena that holds a storage.
  enum class Arena : uint8_t { kNone, kDevice, kHost };

  TaskGraph(const Workload& workload, const DeviceRates& rates);

  int size() const { return edges.size(); }

  // By task: those that must complete before it starts, because of reads, writes, phases and the
  // order of collectives.
  FlatLists edges;
  // By task: storages.
  FlatLists reads;
  FlatLists writes;
  FlatLists in_place;
  std::vector<Role> roles;
  std::vector<TaskCost> costs;

  // By storage.
  std::vector<Arena> arenas;
  std::vector<int64_t> bytes;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PLAN_TASK_GRAPH_H_
