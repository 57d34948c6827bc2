#include "engine/plan/cost_model.h"

#include <algorithm>

namespace braid::engine {
namespace {

double FlopsPerNanosecond(const Task& task, const DeviceRates& rates) {
  const double own = task.matmul_bits == 16   ? rates.matmul16_flops_per_ns
                     : task.matmul_bits == 32 ? rates.matmul32_flops_per_ns
                     : task.matmul_bits == 64 ? rates.matmul64_flops_per_ns
                                              : 0;
  return own > 0 ? own : rates.flops_per_ns;
}

}  // namespace

TaskCost::TaskCost(const Task& task, const DeviceRates& rates)
    : work_ns_(task.collective ? task.bytes_moved / rates.link_bytes_per_ns
                               : 1 + std::max(task.flops / FlopsPerNanosecond(task, rates),
                                              task.bytes_moved / rates.bytes_per_ns)),
      is_collective_(task.collective.has_value()) {}

double TaskCost::Nanoseconds(const DeviceRates& rates, double lanes) const {
  if (is_collective_) return rates.link_latency_ns + work_ns_;
  if (lanes <= 1) return (rates.launch_ns + work_ns_) / lanes;
  const double useful = std::clamp(work_ns_ / rates.grain_ns, 1.0, lanes);
  return rates.launch_ns + std::min(work_ns_, work_ns_ / useful + rates.fork_ns);
}

double RunNanoseconds(std::span<const TaskCost> costs, const Schedule& schedule,
                      const FlatLists& waits, const DeviceRates& rates) {
  struct Queue {
    std::vector<int> tasks;
    size_t next = 0;
    double left = 1;  // The share of the next task that is still to do.
    double duration = 0;
  };
  std::vector<Queue> queues(schedule.streams.size());
  for (int task : schedule.order) queues[schedule.stream_of[task]].tasks.push_back(task);
  std::vector<bool> done(costs.size());
  std::vector<Queue*> running;
  for (double now = 0;;) {
    running.clear();
    for (Queue& queue : queues) {
      if (queue.next < queue.tasks.size() &&
          std::ranges::all_of(waits[queue.tasks[queue.next]], [&](int t) { return done[t]; })) {
        running.push_back(&queue);
      }
    }
    if (running.empty()) return now;
    const auto computing = std::ranges::count_if(running, [&](const Queue* queue) {
      return !costs[queue->tasks[queue->next]].is_collective();
    });
    const double share = rates.lanes / std::max(static_cast<double>(computing), 1.0);
    Queue* first = running[0];
    for (Queue* queue : running) {
      const int task = queue->tasks[queue->next];
      queue->duration = costs[task].Nanoseconds(rates, share) +
                        rates.wait_ns * static_cast<double>(waits[task].size());
      if (queue->left * queue->duration < first->left * first->duration) first = queue;
    }
    const double elapsed = first->left * first->duration;
    for (Queue* queue : running)
      queue->left = std::max(queue->left - elapsed / queue->duration, 0.0);
    now += elapsed;
    done[first->tasks[first->next++]] = true;
    first->left = 1;
  }
}

}  // namespace braid::engine
