#include "engine/plan/workload.h"

#include <algorithm>

namespace braid::engine {

Edges DataEdges(const Workload& workload) {
  const int count = static_cast<int>(workload.tasks.size());
  Edges edges(count);
  std::vector<int> writer(workload.storages.size(), -1);
  std::vector<bool> followed(count);
  for (int task = 0; task < count; ++task) {
    const Task& current = workload.tasks[task];
    if (current.commits) continue;
    for (const Use& read : current.reads) {
      if (writer[read.storage] < 0) continue;
      edges[task].push_back(writer[read.storage]);
      followed[writer[read.storage]] = true;
    }
    std::ranges::sort(edges[task]);
    edges[task].erase(std::ranges::unique(edges[task]).begin(), edges[task].end());
    for (const Use& write : current.writes) writer[write.storage] = task;
  }
  std::vector<int> ends;
  for (int task = 0; task < count; ++task) {
    if (!workload.tasks[task].commits && !followed[task]) ends.push_back(task);
  }
  for (int task = 0; task < count; ++task) {
    if (workload.tasks[task].commits) edges[task] = ends;
  }
  return edges;
}

bool Covers(const Workload& bound, const Workload& actual) {
  const auto same_storages = [](const std::vector<Use>& a, const std::vector<Use>& b) {
    return std::ranges::equal(a, b, {}, &Use::storage, &Use::storage);
  };
  const auto holds = [](const Storage& big, const Storage& small) {
    return big.kind == small.kind &&
           (big.kind != BufferKind::kTemporary || big.bytes >= small.bytes);
  };
  const auto alike = [&](const Task& a, const Task& b) {
    return a.role == b.role && a.commits == b.commits && a.in_place == b.in_place &&
           same_storages(a.reads, b.reads) && same_storages(a.writes, b.writes);
  };
  return std::ranges::equal(bound.storages, actual.storages, holds) &&
         std::ranges::equal(bound.tasks, actual.tasks, alike);
}

}  // namespace braid::engine
