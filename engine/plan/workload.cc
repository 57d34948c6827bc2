#include "engine/plan/workload.h"

#include <algorithm>

namespace braid::engine {

Edges DataEdges(const Workload& workload) {
  const int count = static_cast<int>(workload.tasks.size());
  Edges edges(count);
  Edges writers(workload.storages.size());
  Edges readers(workload.storages.size());  // Of states.
  std::vector<bool> followed(count);        // By a task of the same phase.
  std::vector<int> barrier;                 // The tasks that end the phase before.
  int last_collective = -1;
  for (int task = 0, phase_start = 0; task < count; ++task) {
    const Task& current = workload.tasks[task];
    if (current.phase != workload.tasks[phase_start].phase) {
      barrier.clear();
      for (; phase_start < task; ++phase_start) {
        if (!followed[phase_start]) barrier.push_back(phase_start);
      }
    }
    std::vector<int>& before = edges[task];
    if (current.phase != Phase::kBody && task > phase_start) before.push_back(task - 1);
    for (const Use& read : current.reads) {
      for (int writer : writers[read.storage]) {
        if (writer >= phase_start) before.push_back(writer);
      }
    }
    for (const Use& write : current.writes) {
      for (int reader : readers[write.storage]) {
        if (reader >= phase_start) before.push_back(reader);
      }
    }
    for (const Use& read : current.reads) {
      if (workload.storages[read.storage].kind == BufferKind::kState) {
        readers[read.storage].push_back(task);
      }
    }
    if (current.collective) {
      if (last_collective >= 0) before.push_back(last_collective);
      last_collective = task;
    }
    std::ranges::sort(before);
    before.erase(std::ranges::unique(before).begin(), before.end());
    for (int earlier : before) followed[earlier] = true;
    if (before.empty()) before = barrier;
    for (const Use& write : current.writes) writers[write.storage].push_back(task);
  }
  return edges;
}

bool Covers(const Workload& bound, const Workload& actual) {
  const auto same_storages = [](const std::vector<Use>& a, const std::vector<Use>& b) {
    return std::ranges::equal(a, b, {}, &Use::storage, &Use::storage);
  };
  const auto holds = [](const Storage& big, const Storage& small) {
    return big.kind == small.kind && big.on_host == small.on_host &&
           (big.kind != BufferKind::kTemporary || big.bytes >= small.bytes);
  };
  const auto alike = [&](const Task& a, const Task& b) {
    return a.role == b.role && a.phase == b.phase && a.in_place == b.in_place &&
           a.collective.has_value() == b.collective.has_value() &&
           same_storages(a.reads, b.reads) && same_storages(a.writes, b.writes);
  };
  return std::ranges::equal(bound.storages, actual.storages, holds) &&
         std::ranges::equal(bound.tasks, actual.tasks, alike);
}

}  // namespace braid::engine
