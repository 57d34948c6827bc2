#include "engine/plan/workload.h"

#include <algorithm>

namespace braid::engine {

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
