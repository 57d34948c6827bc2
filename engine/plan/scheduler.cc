#include "engine/plan/scheduler.h"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "engine/plan/sorted_by.h"
#include "engine/plan/task_graph.h"

namespace braid::engine {
namespace {

constexpr int kNone = -1;

std::vector<int> WorkloadOrder(const TaskGraph& graph) {
  std::vector<int> order(graph.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

class ListScheduler {
 public:
  ListScheduler(const TaskGraph& graph, int compute_streams, const DeviceRates& rates,
                Heuristic heuristic)
      : graph_(graph),
        edges_(graph.edges),
        compute_streams_(compute_streams),
        keeps_chains_(heuristic != Heuristic::kSteps),
        wait_ns_(heuristic == Heuristic::kEager       ? 0
                 : heuristic == Heuristic::kReluctant ? 10 * rates.wait_ns
                                                      : rates.wait_ns) {
    const double lanes = rates.lanes / (heuristic == Heuristic::kShared ? compute_streams : 1.0);
    duration_.reserve(graph.size());
    for (const TaskCost& cost : graph.costs) duration_.push_back(cost.Nanoseconds(rates, lanes));
    start_.resize(graph.size());
    schedule_.stream_of.assign(graph.size(), kNone);
    schedule_.order = WorkloadOrder(graph);
  }

  Schedule Run() && {
    const std::vector<double> rank = PathsToTheEnd();
    const std::vector<int> next = keeps_chains_ ? Chains() : std::vector(graph_.size(), kNone);
    // A task outranks its readers, and stable sorts settle ties, so both orders are topological.
    const std::vector<int> due = DueFor();
    const std::vector<int> by_rank =
        SortedBy(schedule_.order, [&](int task) { return std::pair(due[task], -rank[task]); });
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
      schedule_.order = SortedBy(assigned, [&](int task) { return start_[task]; });
    }
    return std::move(schedule_);
  }

 private:
  // The longest path from each task's start to the end of the run.
  std::vector<double> PathsToTheEnd() const {
    std::vector<double> rank(graph_.size());
    for (int task = graph_.size(); task-- > 0;) {
      rank[task] += duration_[task];
      for (int before : edges_[task]) rank[before] = std::max(rank[before], rank[task]);
    }
    return rank;
  }

  // A collective whose result no later one needs, such as a bucket of gradients, can run beside all
  // that is left. The link may be far slower than the rates say, so among several of those, each
  // task takes its turn by the first that waits for it.
  std::vector<int> DueFor() const {
    const int count = graph_.size();
    std::vector<int> due(count, count);
    std::vector<bool> feeds_one(count);
    int trailing = 0;
    for (int task = count; task-- > 0;) {
      const bool collects = graph_.costs[task].is_collective();
      if (collects && !feeds_one[task]) {
        due[task] = task;
        ++trailing;
      }
      for (int before : edges_[task]) {
        due[before] = std::min(due[before], due[task]);
        if (collects ? !graph_.costs[before].is_collective() : feeds_one[task])
          feeds_one[before] = true;
      }
    }
    if (trailing < 2) std::ranges::fill(due, 0);
    return due;
  }

  // Each task's only reader, where that needs nothing else. Such a chain gains nothing from a
  // second stream, and run back to back it finds its data in the cache.
  std::vector<int> Chains() const {
    std::vector<int> readers(graph_.size());
    for (int task = 0; task < graph_.size(); ++task) {
      for (int before : edges_[task]) ++readers[before];
    }
    std::vector<int> next(graph_.size(), kNone);
    for (int task = 0; task < graph_.size(); ++task) {
      if (edges_[task].size() != 1) continue;
      const int before = edges_[task][0];
      if (readers[before] == 1 && graph_.roles[before] == graph_.roles[task]) next[before] = task;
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
    const Role role = graph_.roles[task];
    const auto badness = [&](int stream) {
      const auto elsewhere = [&](int before) { return schedule_.stream_of[before] != stream; };
      return std::tuple(StartOn(task, stream), std::ranges::count_if(edges_[task], elsewhere));
    };
    const int fresh = static_cast<int>(schedule_.streams.size());
    int best = kNone;
    std::tuple<double, std::ptrdiff_t> least;
    int in_use = 0;
    for (int stream = 0; stream < fresh; ++stream) {
      if (schedule_.streams[stream] != role) continue;
      ++in_use;
      if (const auto own = badness(stream); best == kNone || own < least) {
        best = stream;
        least = own;
      }
    }
    const bool may_add = role == Role::kCompute && in_use < compute_streams_;
    if (best != kNone && !(may_add && badness(fresh) < least)) return best;
    schedule_.streams.push_back(role);
    free_at_.push_back(0);
    return fresh;
  }

  const TaskGraph& graph_;
  const FlatLists& edges_;
  const int compute_streams_;
  const bool keeps_chains_;
  const double wait_ns_;
  std::vector<double> duration_;
  std::vector<double> start_;
  std::vector<double> free_at_;  // By stream.
  Schedule schedule_;
};

}  // namespace

Schedule ScheduleTasks(const TaskGraph& graph, int compute_streams, const DeviceRates& rates,
                       Heuristic heuristic) {
  const auto computes = [](Role role) { return role == Role::kCompute; };
  if (compute_streams == 1 && graph.size() > 0 && std::ranges::all_of(graph.roles, computes)) {
    return {{Role::kCompute}, std::vector<int>(graph.size()), WorkloadOrder(graph)};
  }
  return ListScheduler(graph, compute_streams, rates, heuristic).Run();
}

}  // namespace braid::engine
