#include "engine/plan/chain.h"

#include <algorithm>
#include <utility>

namespace braid::engine {
namespace {

// The chain's stream for each of a segment's. The n-th of a role is the same one in all segments.
std::vector<int> MatchStreams(const Plan& segment, Plan& chain) {
  std::vector<int> matches;
  for (const Plan::Stream& stream : segment.streams) {
    int match = 0;
    while (match < std::ssize(chain.streams) &&
           (chain.streams[match].role != stream.role || std::ranges::count(matches, match) > 0)) {
      ++match;
    }
    if (match == std::ssize(chain.streams)) chain.streams.push_back(stream);
    matches.push_back(match);
  }
  return matches;
}

}  // namespace

Plan ChainPlans(std::vector<Plan> plans) {
  if (plans.size() == 1) return std::move(plans[0]);
  Plan chain;
  chain.ranks = plans[0].ranks;
  chain.buffers = {plans[0].buffers[0]};
  std::vector<int> ends;  // The last step on each stream of the latest segment that has steps.
  for (Plan& segment : plans) {
    const std::vector<int> streams = MatchStreams(segment, chain);
    const int first_step = static_cast<int>(chain.steps.size());
    const int buffer_shift = static_cast<int>(chain.buffers.size()) - 1;
    chain.buffers[0].bytes = std::max(chain.ArenaBytes(), segment.ArenaBytes());
    for (size_t i = 1; i < segment.buffers.size(); ++i) {
      segment.buffers[i].id = std::ssize(chain.buffers);
      chain.buffers.push_back(std::move(segment.buffers[i]));
    }
    std::vector<int> last(streams.size(), -1);
    for (Plan::Step& step : segment.steps) {
      step.id = std::ssize(chain.steps);
      const bool opens = std::exchange(last[step.stream], static_cast<int>(step.id)) < 0;
      step.stream = streams[step.stream];
      for (int& awaited : step.waits) awaited += first_step;
      for (int end : ends) {
        if (opens && chain.steps[end].stream != step.stream) step.waits.push_back(end);
      }
      for (auto* ranges : {&step.reads, &step.writes}) {
        for (Plan::Range& range : *ranges) range.buffer += range.buffer > 0 ? buffer_shift : 0;
      }
      chain.steps.push_back(std::move(step));
    }
    std::erase(last, -1);
    if (!last.empty()) ends = std::move(last);
  }
  return chain;
}

}  // namespace braid::engine
