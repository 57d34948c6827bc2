#include "engine/plan/merge.h"

#include <algorithm>
#include <utility>

namespace braid::engine {
namespace {

// One rank's plan, on its way into the merged one.
struct Part {
  bool done() const { return positions.size() == plan.steps.size(); }
  const Plan::Step& head() const { return plan.steps[positions.size()]; }

  void MoveHeadTo(Plan& merged) {
    Plan::Step step = std::move(plan.steps[positions.size()]);
    positions.push_back(static_cast<int>(merged.steps.size()));
    step.id = positions.back();
    step.stream += first_stream;
    for (int& awaited : step.waits) awaited = positions.at(awaited);
    for (auto* ranges : {&step.reads, &step.writes}) {
      for (Plan::Range& range : *ranges) range.buffer += first_buffer;
    }
    merged.steps.push_back(std::move(step));
  }

  Plan plan;
  int first_stream = 0;
  int first_buffer = 0;
  std::vector<int> positions = {};  // Of the steps that have been moved.
};

// The parts whose next steps are one collective that all its ranks have reached. If there is none
// the plans do not match, and any part will do.
std::vector<Part*> NextMeeting(std::vector<Part>& parts) {
  std::vector<Part*> waiting;
  for (Part& part : parts) {
    if (!part.done()) waiting.push_back(&part);
  }
  for (const Part* part : waiting) {
    std::vector<Part*> meeting = waiting;
    std::erase_if(meeting,
                  [&](const Part* other) { return other->head().name != part->head().name; });
    const bool pairwise = part->head().collective->is_pairwise();
    if (meeting.size() == (pairwise ? 2 : parts.size())) return meeting;
  }
  waiting.resize(std::min<size_t>(waiting.size(), 1));
  return waiting;
}

}  // namespace

Plan MergePlans(std::vector<Plan> plans) {
  if (plans.size() == 1) return std::move(plans[0]);
  Plan merged;
  merged.ranks = plans[0].ranks;
  merged.splits = std::move(plans[0].splits);
  std::vector<Part> parts;
  for (Plan& plan : plans) {
    const Part& part = parts.emplace_back(std::move(plan), static_cast<int>(merged.streams.size()),
                                          static_cast<int>(merged.buffers.size()));
    merged.streams.insert(merged.streams.end(), part.plan.streams.begin(), part.plan.streams.end());
    for (Plan::Buffer buffer : part.plan.buffers) {
      buffer.id = std::ssize(merged.buffers);
      merged.buffers.push_back(std::move(buffer));
    }
  }
  for (;;) {
    for (Part& part : parts) {
      while (!part.done() && !part.head().collective) part.MoveHeadTo(merged);
    }
    const std::vector<Part*> meeting = NextMeeting(parts);
    if (meeting.empty()) return merged;
    for (Part* part : meeting) part->MoveHeadTo(merged);
  }
}

}  // namespace braid::engine
