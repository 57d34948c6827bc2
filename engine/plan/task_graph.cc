#include "engine/plan/task_graph.h"

#include <algorithm>
#include <iterator>
#include <span>

#include "absl/container/inlined_vector.h"

namespace braid::engine {
namespace {

FlatLists DataEdges(const Workload& workload) {
  // The tasks that have accessed a storage so far. Only a state's readers matter.
  struct Accesses {
    absl::InlinedVector<int, 1> writers;
    int state = -1;  // Its index in `readers`.
  };
  std::vector<Accesses> storages(workload.storages.size());
  Edges readers;
  for (size_t storage = 0; storage < storages.size(); ++storage) {
    if (workload.storages[storage].kind != BufferKind::kState) continue;
    storages[storage].state = static_cast<int>(readers.size());
    readers.emplace_back();
  }

  const int count = static_cast<int>(workload.tasks.size());
  FlatLists edges;
  std::vector<bool> followed(count);  // By a task of the same phase.
  std::vector<int> barrier;           // The tasks that end the phase before.
  std::vector<int> before;
  int last_collective = -1;
  for (int task = 0, phase_start = 0; task < count; ++task) {
    const Task& current = workload.tasks[task];
    if (current.phase != workload.tasks[phase_start].phase) {
      barrier.clear();
      for (; phase_start < task; ++phase_start) {
        if (!followed[phase_start]) barrier.push_back(phase_start);
      }
    }
    const auto follow = [&](std::span<const int> earlier) {
      std::ranges::copy_if(earlier, std::back_inserter(before),
                           [&](int other) { return other >= phase_start; });
    };
    before.clear();
    if (current.phase != Phase::kBody && task > phase_start) before.push_back(task - 1);
    for (const Use& write : current.writes) {
      if (const int state = storages[write.storage].state; state >= 0) follow(readers[state]);
    }
    for (const Use& read : current.reads) {
      follow(storages[read.storage].writers);
      if (const int state = storages[read.storage].state; state >= 0)
        readers[state].push_back(task);
    }
    if (current.collective) {
      if (last_collective >= 0) before.push_back(last_collective);
      last_collective = task;
    }
    std::ranges::sort(before);
    before.erase(std::ranges::unique(before).begin(), before.end());
    for (int earlier : before) followed[earlier] = true;
    edges.AddList();
    for (int earlier : before.empty() ? barrier : before) edges.Append(earlier);
    for (const Use& write : current.writes) storages[write.storage].writers.push_back(task);
  }
  return edges;
}

}  // namespace

TaskGraph::TaskGraph(const Workload& workload, const DeviceRates& rates)
    : edges(DataEdges(workload)) {
  roles.reserve(workload.tasks.size());
  costs.reserve(workload.tasks.size());
  for (const Task& task : workload.tasks) {
    for (FlatLists* lists : {&reads, &writes, &in_place}) lists->AddList();
    for (const Use& use : task.reads) reads.Append(use.storage);
    for (const Use& use : task.writes) writes.Append(use.storage);
    for (int storage : task.in_place) in_place.Append(storage);
    roles.push_back(task.role);
    costs.emplace_back(task, rates);
  }
  arenas.reserve(workload.storages.size());
  bytes.reserve(workload.storages.size());
  for (const Storage& storage : workload.storages) {
    arenas.push_back(storage.kind != BufferKind::kTemporary ? Arena::kNone
                     : storage.on_host                      ? Arena::kHost
                                                            : Arena::kDevice);
    bytes.push_back(storage.bytes);
  }
}

}  // namespace braid::engine
