#ifndef BRAID_ENGINE_PLAN_ORDERING_H_
#define BRAID_ENGINE_PLAN_ORDERING_H_

#include <vector>

#include "engine/plan/workload.h"

namespace braid::engine {

// Which tasks complete before which others start, once a schedule has waits for some edges.
class Ordering {
 public:
  // Every edge must point backward in the schedule's order. The schedule must outlive this.
  Ordering(const Schedule& schedule, const Edges& edges);

  // The fewest waits that keep every edge.
  const Edges& waits() const { return waits_; }
  // Where a task is in the schedule's order.
  int position(int task) const { return position_[task]; }

  // Whether `before` is `after`, or completes before it starts.
  bool Precedes(int before, int after) const {
    return seen_[after * streams_ + schedule_.stream_of[before]] >= position_[before];
  }

 private:
  const Schedule& schedule_;
  const size_t streams_;
  std::vector<int> position_;
  // For each task and stream, the position of the last task there that precedes it, or -1.
  std::vector<int> seen_;
  Edges waits_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PLAN_ORDERING_H_
