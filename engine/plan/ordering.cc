#include "engine/plan/ordering.h"

#include <algorithm>

namespace braid::engine {

Ordering::Ordering(const Schedule& schedule, const Edges& edges)
    : schedule_(schedule),
      streams_(schedule.streams.size()),
      position_(edges.size()),
      seen_(edges.size() * streams_, -1),
      waits_(edges.size()) {
  const auto inherit = [&](int task, int from) {
    for (size_t stream = 0; stream < streams_; ++stream) {
      int& seen = seen_[task * streams_ + stream];
      seen = std::max(seen, seen_[from * streams_ + stream]);
    }
  };
  std::vector<int> last(streams_, -1);
  std::vector<int> needed;
  int position = 0;
  for (int task : schedule.order) {
    const int stream = schedule.stream_of[task];
    position_[task] = position++;
    if (last[stream] >= 0) inherit(task, last[stream]);
    last[stream] = task;
    seen_[task * streams_ + stream] = position_[task];
    // Latest first, since only a later wait can imply an earlier one.
    needed = edges[task];
    std::ranges::sort(needed, [&](int a, int b) { return position_[a] > position_[b]; });
    for (int before : needed) {
      if (Precedes(before, task)) continue;
      waits_[task].push_back(before);
      inherit(task, before);
    }
  }
}

}  // namespace braid::engine
