#include "engine/plan/scheduler.h"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "engine/plan/cost_model.h"

namespace braid::engine {
namespace {

constexpr int kNone = -1;

class ListScheduler {
 public:
  ListScheduler(const Workload& workload, const Edges& edges, int compute_streams,
                const DeviceRates& rates, Heuristic heuristic)
      : tasks_(workload.tasks),
        edges_(edges),
        compute_streams_(compute_streams),
        keeps_chains_(heuristic != Heuristic::kSteps),
        wait_ns_(heuristic == Heuristic::kEager       ? 0
                 : heuristic == Heuristic::kReluctant ? 10 * rates.wait_ns
                                                      : rates.wait_ns) {
    const double lanes = rates.lanes / (heuristic == Heuristic::kShared ? compute_streams : 1.0);
    for (const Task& task : tasks_) duration_.push_back(TaskNanoseconds(task, rates, lanes));
    start_.resize(tasks_.size());
    schedule_.stream_of.assign(tasks_.size(), kNone);
    schedule_.order.resize(tasks_.size());
    std::iota(schedule_.order.begin(), schedule_.order.end(), 0);
  }

  Schedule Run() && {
    const std::vector<double> rank = PathsToTheEnd();
    const std::vector<int> next = keeps_chains_ ? Chains() : std::vector(tasks_.size(), kNone);
    // A task outranks its readers, and stable sorts settle ties, so both orders are topological.
    std::vector<int> by_rank = schedule_.order;
    const std::vector<int> due = DueFor();
    std::ranges::stable_sort(by_rank, {},
                             [&](int task) { return std::pair(due[task], -rank[task]); });
    std::vector<int> assigned;
    for (int head : by_rank) {
      if (schedule_.stream_of[head] != kNone) continue;
      const int stream = ChooseStream(head);
      for (int task = head; task != kNone; task = next[task]) {
        start_[task] = StartOn(task, stream);
        free_at_[stream] = start_[task] + duration_[task];
        schedule_.stream_of[task] = stream;
        assigned.push_back(task);
      }
    }
    if (std::ranges::count(schedule_.streams, Role::kCompute) > 1 ||
        std::ranges::count(schedule_.streams, Role::kCommunication) > 0) {
      std::ranges::stable_sort(assigned, [&](int a, int b) { return start_[a] < start_[b]; });
      schedule_.order = std::move(assigned);
    }
    return std::move(schedule_);
  }

 private:
  // The longest path from each task's start to the end of the run.
  std::vector<double> PathsToTheEnd() const {
    std::vector<double> rank(tasks_.size());
    for (size_t task = tasks_.size(); task-- > 0;) {
      rank[task] += duration_[task];
      for (int before : edges_[task]) rank[before] = std::max(rank[before], rank[task]);
    }
    return rank;
  }

  // A collective whose result no later one needs, such as a bucket of gradients, can run beside all
  // that is left. The link may be far slower than the rates say, so among several of those, each
  // task takes its turn by the first that waits for it.
  std::vector<int> DueFor() const {
    const int count = static_cast<int>(tasks_.size());
    std::vector<int> due(count, count);
    std::vector<bool> feeds_one(count);
    int trailing = 0;
    for (int task = count; task-- > 0;) {
      const bool collects = tasks_[task].collective.has_value();
      if (collects && !feeds_one[task]) {
        due[task] = task;
        ++trailing;
      }
      for (int before : edges_[task]) {
        due[before] = std::min(due[before], due[task]);
        if (collects ? !tasks_[before].collective : feeds_one[task]) feeds_one[before] = true;
      }
    }
    if (trailing < 2) std::ranges::fill(due, 0);
    return due;
  }

  // Each task's only reader, where that needs nothing else. Such a chain gains nothing from a
  // second stream, and run back to back it finds its data in the cache.
  std::vector<int> Chains() const {
    std::vector<int> readers(tasks_.size());
    for (const std::vector<int>& before : edges_) {
      for (int task : before) ++readers[task];
    }
    std::vector<int> next(tasks_.size(), kNone);
    for (int task = 0; task < std::ssize(tasks_); ++task) {
      if (edges_[task].size() != 1) continue;
      const int before = edges_[task][0];
      if (readers[before] == 1 && tasks_[before].role == tasks_[task].role) next[before] = task;
    }
    return next;
  }

  // `stream` may be one that does not exist yet.
  double StartOn(int task, int stream) const {
    double start = stream < std::ssize(free_at_) ? free_at_[stream] : 0;
    for (int before : edges_[task]) {
      const double wait = schedule_.stream_of[before] == stream ? 0 : wait_ns_;
      start = std::max(start, start_[before] + duration_[before] + wait);
    }
    return start;
  }

  int ChooseStream(int task) {
    const Role role = tasks_[task].role;
    const auto badness = [&](int stream) {
      const auto elsewhere = [&](int before) { return schedule_.stream_of[before] != stream; };
      return std::tuple(StartOn(task, stream), std::ranges::count_if(edges_[task], elsewhere));
    };
    const int fresh = static_cast<int>(schedule_.streams.size());
    int best = kNone;
    int in_use = 0;
    for (int stream = 0; stream < fresh; ++stream) {
      if (schedule_.streams[stream] != role) continue;
      ++in_use;
      if (best == kNone || badness(stream) < badness(best)) best = stream;
    }
    const bool may_add = role == Role::kCompute && in_use < compute_streams_;
    if (best != kNone && !(may_add && badness(fresh) < badness(best))) return best;
    schedule_.streams.push_back(role);
    free_at_.push_back(0);
    return fresh;
  }

  const std::vector<Task>& tasks_;
  const Edges& edges_;
  const int compute_streams_;
  const bool keeps_chains_;
  const double wait_ns_;
  std::vector<double> duration_;
  std::vector<double> start_;
  std::vector<double> free_at_;  // By stream.
  Schedule schedule_;
};

}  // namespace

Schedule ScheduleTasks(const Workload& workload, const Edges& edges, int compute_streams,
                       const DeviceRates& rates, Heuristic heuristic) {
  return ListScheduler(workload, edges, compute_streams, rates, heuristic).Run();
}

}  // namespace braid::engine
