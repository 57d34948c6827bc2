#ifndef BRAID_ENGINE_PLAN_ORDERING_H_
#define BRAID_ENGINE_PLAN_ORDERING_H_

#include <span>
#include <vector>

#include "engine/plan/flat_lists.h"
#include "engine/plan/workload.h"

namespace braid::engine {

// Which tasks complete before which others start, once a schedule has waits for some edges.
class Ordering {
 public:
  // Every edge must point backward in the schedule's order.
  Ordering(const Schedule& schedule, const FlatLists& edges,
           std::span<const FlatLists::Entry> more_edges = {});

  // The fewest waits that keep every edge: pairs of a task and one that it waits for.
  std::span<const FlatLists::Entry> waits() const { return waits_; }
  // Where a task is in the schedule's order.
  int position(int task) const { return slots_[task].position; }

  // Whether `before` is `after`, or completes before it starts.
  bool Precedes(int before, int after) const {
    return seen_[position(after) * streams_ + slots_[before].stream] >= position(before);
  }

 private:
  struct Slot {
    int position = 0;
    int stream = 0;
  };

  const size_t streams_;
  std::vector<Slot> slots_;  // By task.
  // For each position and stream, the position of the last task there that precedes it, or -1.
  std::vector<int> seen_;
  std::vector<FlatLists::Entry> waits_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PLAN_ORDERING_H_
