#include "engine/plan/critical_path.h"

#include <utility>

namespace braid::engine {
namespace {

// The end of the steps from `first` on that are the ranks' parts of one collective.
int EndOfMeeting(const Plan& plan, int first) {
  const auto rank = [&](int step) { return plan.streams[plan.steps[step].stream].rank; };
  int end = first + 1;
  while (plan.steps[first].collective && end < std::ssize(plan.steps) &&
         plan.steps[end].collective && plan.steps[end].name == plan.steps[first].name &&
         rank(end) > rank(end - 1)) {
    ++end;
  }
  return end;
}

}  // namespace

CriticalPath FindCriticalPath(const Plan& plan) {
  std::vector<double> finish(plan.steps.size());
  std::vector<int> cause(plan.steps.size());
  std::vector<int> last_on_stream(plan.streams.size(), -1);
  const auto finish_of = [&](int step) { return step < 0 ? 0 : finish[step]; };
  const auto later = [&](int a, int b) { return finish_of(b) > finish_of(a) ? b : a; };
  int last = -1;
  for (int first = 0, end = 0; first < std::ssize(plan.steps); first = end) {
    end = EndOfMeeting(plan, first);
    int latest = -1;
    for (int index = first; index < end; ++index) {
      const Plan::Step& step = plan.steps[index];
      latest = later(latest, std::exchange(last_on_stream[step.stream], index));
      for (int awaited : step.waits) latest = later(latest, awaited);
    }
    for (int index = first; index < end; ++index) {
      cause[index] = latest;
      finish[index] = finish_of(latest) + plan.steps[index].predicted_ns;
      last = later(last, index);
    }
  }
  CriticalPath path{std::vector<bool>(plan.steps.size()), finish_of(last), finish};
  for (; last >= 0; last = cause[last]) path.has_step[last] = true;
  return path;
}

}  // namespace braid::engine
