#include "engine/plan/ordering.h"

#include <algorithm>
#include <functional>

namespace braid::engine {

Ordering::Ordering(const Schedule& schedule, const FlatLists& edges,
                   std::span<const FlatLists::Entry> more_edges)
    : streams_(schedule.streams.size()), slots_(edges.size()), seen_(edges.size() * streams_, -1) {
  for (int position = 0; position < edges.size(); ++position) {
    const int task = schedule.order[position];
    slots_[task] = {position, schedule.stream_of[task]};
  }
  const auto inherit = [&](int position, int from) {
    for (size_t stream = 0; stream < streams_; ++stream) {
      int& seen = seen_[position * streams_ + stream];
      seen = std::max(seen, seen_[from * streams_ + stream]);
    }
  };
  const FlatLists more(edges.size(), more_edges);
  std::vector<int> last(streams_, -1);
  std::vector<int> needed;  // Positions.
  for (int task : schedule.order) {
    const auto [position, stream] = slots_[task];
    if (last[stream] >= 0) inherit(position, last[stream]);
    last[stream] = seen_[position * streams_ + stream] = position;
    needed.clear();
    for (const FlatLists* lists : {&edges, &more}) {
      for (int before : (*lists)[task]) {
        if (!Precedes(before, task)) needed.push_back(slots_[before].position);
      }
    }
    // Latest first, since only a later wait can imply an earlier one.
    std::ranges::sort(needed, std::greater());
    for (int from : needed) {
      if (Precedes(schedule.order[from], task)) continue;
      waits_.emplace_back(task, schedule.order[from]);
      inherit(position, from);
    }
  }
}

}  // namespace braid::engine
