#include "engine/compile/envelope.h"

#include <algorithm>
#include <utility>

#include "engine/compile/held_bytes.h"
#include "engine/core/prefetch.h"
#include "engine/plan/planner.h"
#include "engine/plan/verifier.h"
#include "engine/plan/verify_ranks.h"

namespace braid::engine {
namespace {

// By storage.
std::vector<bool> FindWindowed(const Workload& workload) {
  std::vector<bool> written(workload.storages.size());
  std::vector<bool> windowed(workload.storages.size());
  for (const Task& task : workload.tasks) {
    for (const Use& write : task.writes) {
      if (written[write.storage] || write.count > 1) windowed[write.storage] = true;
      written[write.storage] = true;
    }
  }
  return windowed;
}

int64_t FirstRun(const std::vector<Use>& uses) {
  return !uses.empty() && uses[0].count == 1 ? uses[0].bytes : 0;
}

}  // namespace

Envelope::Envelope(Workload bound, std::shared_ptr<const Arrangement> arrangement,
                   const Device& device)
    : arrangement_(std::move(arrangement)) {
  for (const Storage& storage : bound.storages) {
    rooms_.push_back({storage.kind, storage.on_host, storage.bytes});
  }
  const auto coincide = [&](const Use& a, const Use& b) {
    const std::vector<int64_t>& offsets = arrangement_->placement.offsets;
    return a.storage != b.storage && rooms_[a.storage].kind == BufferKind::kTemporary &&
           rooms_[b.storage].kind == BufferKind::kTemporary &&
           rooms_[a.storage].on_host == rooms_[b.storage].on_host &&
           offsets[a.storage] == offsets[b.storage];
  };
  const std::vector<bool> windowed = FindWindowed(bound);
  const auto widen = [&](Use& use, Rule rule, bool donates) {
    accesses_.push_back({use.storage, windowed[use.storage] ? Rule::kExact : rule, donates});
    if (windowed[use.storage]) {
      exact_.push_back(use);
    } else {
      use = {use.storage, 0, rooms_[use.storage].bytes};
    }
  };
  for (Task& task : bound.tasks) {
    steps_.push_back({task.role, task.phase, static_cast<uint32_t>(task.reads.size()),
                      static_cast<uint32_t>(task.writes.size()), task.collective.has_value()});
    // Holds checks each collective's size, and the ranks compare theirs before a run.
    if (task.collective) {
      task.collective->count = 0;
      std::ranges::fill(task.collective->counts, 0);
    }
    for (Use& read : task.reads) {
      const auto takes = [&](const Use& write) { return coincide(read, write); };
      widen(read, Rule::kWithin, std::ranges::any_of(task.writes, takes));
    }
    for (Use& write : task.writes) {
      widen(write, rooms_[write.storage].kind == BufferKind::kState ? Rule::kWithin : Rule::kFills,
            false);
    }
  }
  verified_ =
      VerifyOwnRanks(DescribePlan(bound, *arrangement_, device.place(), device.rates())).ok();
}

bool Envelope::Holds(const Workload& actual) const {
  const auto fits = [](const Storage& storage, const Room& room) {
    return storage.kind == room.kind && storage.on_host == room.on_host &&
           (room.kind != BufferKind::kTemporary || storage.bytes <= room.bytes);
  };
  if (!verified_ || actual.tasks.size() != steps_.size() ||
      !std::ranges::equal(actual.storages, rooms_, fits)) {
    return false;
  }
  auto access = accesses_.begin();
  auto exact = exact_.begin();
  for (size_t index = 0; index < steps_.size(); ++index) {
    const Task& task = actual.tasks[index];
    const TaskBounds& step = steps_[index];
    // After a large model's run, none of the lists is in the cache.
    const Task& soon = actual.tasks[std::min(index + 8, steps_.size() - 1)];
    PrefetchHeap(soon.reads, soon.writes, soon.in_place);
    const auto obeys = [&](const Use& use) {
      const auto [storage, rule, donates] = *access++;
      if (use.storage != storage) return false;
      if (donates && (use.offset != 0 || std::ranges::count(task.in_place, storage) == 0)) {
        return false;
      }
      const int64_t bytes = actual.storages[storage].bytes;
      if (rule == Rule::kExact) return bytes == rooms_[storage].bytes && use == *exact++;
      return use.count == 1 && use.offset >= 0 && use.bytes <= bytes - use.offset &&
             (rule != Rule::kFills || use.bytes == bytes);
    };
    if (task.role != step.role || task.phase != step.phase ||
        task.collective.has_value() != step.communicates || task.reads.size() != step.reads ||
        task.writes.size() != step.writes || !std::ranges::all_of(task.reads, obeys) ||
        !std::ranges::all_of(task.writes, obeys)) {
      return false;
    }
    if (task.collective && !DeclaresItsBytes(*task.collective, actual.share, FirstRun(task.reads),
                                             FirstRun(task.writes))) {
      return false;
    }
  }
  return true;
}

int64_t Envelope::bytes() const {
  return HeldBytes(*arrangement_) + static_cast<int64_t>(rooms_.capacity() * sizeof(Room) +
                                                         steps_.capacity() * sizeof(TaskBounds) +
                                                         accesses_.capacity() * sizeof(Access) +
                                                         exact_.capacity() * sizeof(Use));
}

}  // namespace braid::engine
