#include "engine/plan/planner.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "engine/core/prefetch.h"
#include "engine/plan/cost_model.h"
#include "engine/plan/memory_planner.h"
#include "engine/plan/ordering.h"
#include "engine/plan/scheduler.h"
#include "engine/plan/task_graph.h"

namespace braid::engine {
namespace {

// Streams seldom drift this many tasks apart, so the waits that it allows cost nothing.
constexpr int kWidestWindow = 256;
// The cost model is rough, so more streams must promise this share of the time or less.
constexpr double kWorthwhile = 0.9;

// The schedules to try, best first. The last has one compute stream.
std::vector<Schedule> Candidates(const TaskGraph& graph, const PlannerOptions& options) {
  std::vector<Schedule> schedules = {ScheduleTasks(graph, 1, options.rates)};
  if (options.streams > 0) {
    for (int streams = options.streams; streams > 1; streams = (streams + 1) / 2) {
      schedules.insert(schedules.end() - 1,
                       ScheduleTasks(graph, streams, options.rates, options.heuristic));
    }
    return schedules;
  }
  const auto predict = [&](const Schedule& schedule) {
    const FlatLists waits(graph.size(), Ordering(schedule, graph.edges).waits());
    return RunNanoseconds(graph.costs, schedule, waits, options.rates);
  };
  double best = predict(schedules[0]);
  for (int streams = 1; streams < options.rates.max_auto_streams;) {
    streams = std::min(2 * streams, options.rates.max_auto_streams);
    Schedule schedule = ScheduleTasks(graph, streams, options.rates);
    if (const double time = predict(schedule); time < kWorthwhile * best) {
      best = time;
      schedules.insert(schedules.begin(), std::move(schedule));
    }
  }
  return schedules;
}

// A schedule visits tasks, and they their storages, in an order that the processor cannot predict.
// Each level of pointers is fetched a few steps before the one that it leads to.
[[gnu::always_inline]] inline void PrefetchTasks(const Workload& workload,
                                                 const Arrangement& arrangement, size_t position) {
  constexpr size_t kAhead = 4;
  const std::vector<int>& order = arrangement.schedule.order;
  if (position + 3 * kAhead >= order.size()) return;
  const int farthest = order[position + 3 * kAhead];
  Prefetch(workload.tasks[farthest]);
  Prefetch(arrangement.waits[farthest]);
  const int next = order[position + 2 * kAhead];
  __builtin_prefetch(workload.tasks[next].reads.data());
  __builtin_prefetch(workload.tasks[next].writes.data());
  __builtin_prefetch(arrangement.waits[next].data());
  const Task& nearest = workload.tasks[order[position + kAhead]];
  for (const std::vector<Use>* uses : {&nearest.reads, &nearest.writes}) {
    for (const Use& use : *uses) Prefetch(workload.storages[use.storage]);
  }
}

}  // namespace

absl::StatusOr<Arrangement> Arrange(const Workload& workload, const PlannerOptions& options) {
  const TaskGraph graph(workload, options.rates);
  const int64_t limit = options.memory_limit.value_or(std::numeric_limits<int64_t>::max());
  int64_t smallest = std::numeric_limits<int64_t>::max();
  for (const Schedule& schedule : Candidates(graph, options)) {
    Arrangement widest = PlaceTemporaries(graph, schedule, kWidestWindow);
    if (widest.placement.arena_bytes <= limit) return widest;
    Arrangement tightest = PlaceTemporaries(graph, schedule, 0);
    smallest = std::min({smallest, widest.placement.arena_bytes, tightest.placement.arena_bytes});
    if (tightest.placement.arena_bytes > limit) continue;
    for (int window = kWidestWindow / 2; window > 0; window /= 2) {
      Arrangement between = PlaceTemporaries(graph, schedule, window);
      if (between.placement.arena_bytes <= limit) return between;
    }
    return tightest;
  }
  return absl::ResourceExhaustedError(
      absl::StrCat("the memory limit is too small for these inputs: the smallest limit that works "
                   "is ",
                   smallest, " bytes"));
}

Plan DescribePlan(const Workload& workload, const Arrangement& arrangement, Place place,
                  const DeviceRates& rates) {
  const std::string device = place.ToString();
  const std::string host = place.kind == DeviceKind::kCpu ? device : Place().ToString();
  Plan plan;
  for (Role role : arrangement.schedule.streams) {
    plan.streams.push_back(role == Role::kFallback ? Plan::Stream{host}
                                                   : Plan::Stream{device, role});
  }
  plan.buffers.push_back({0, device, BufferKind::kTemporary, arrangement.placement.arena_bytes});
  if (const int64_t bytes = arrangement.placement.host_arena_bytes; bytes > 0) {
    plan.buffers.push_back({1, host, BufferKind::kTemporary, bytes});
  }
  std::vector<int> buffer_of;
  for (const Storage& storage : workload.storages) {
    if (storage.kind == BufferKind::kTemporary) {
      buffer_of.push_back(storage.on_host ? 1 : 0);
      continue;
    }
    buffer_of.push_back(static_cast<int>(plan.buffers.size()));
    const bool callers = storage.kind == BufferKind::kInput || storage.kind == BufferKind::kOutput;
    plan.buffers.push_back({buffer_of.back(), callers || storage.on_host ? host : device,
                            storage.kind, storage.bytes});
  }
  const auto ranges = [&](const std::vector<Use>& uses) {
    std::vector<Plan::Range> result;
    result.reserve(uses.size());
    for (const Use& use : uses) {
      result.push_back({workload.storages[use.storage].name, buffer_of[use.storage],
                        arrangement.placement.offsets[use.storage] + use.offset, use.bytes});
      if (use.count > 1) result.back().repeat = {{use.count, use.stride}};
    }
    return result;
  };
  const Schedule& schedule = arrangement.schedule;
  std::vector<int> step_of(workload.tasks.size());
  for (int step = 0; step < std::ssize(step_of); ++step) step_of[schedule.order[step]] = step;
  plan.steps.reserve(step_of.size());
  for (int index : schedule.order) {
    PrefetchTasks(workload, arrangement, plan.steps.size());
    const Task& task = workload.tasks[index];
    Plan::Step& step = plan.steps.emplace_back();
    step.id = step_of[index];
    step.stream = schedule.stream_of[index];
    step.op = task.op;
    step.waits = arrangement.waits[index];
    step.reads = ranges(task.reads);
    step.writes = ranges(task.writes);
    step.name = task.name;
    step.predicted_ns = TaskCost(task, rates).Nanoseconds(rates, rates.lanes);
    step.collective = task.collective;
    for (int& awaited : step.waits) awaited = step_of[awaited];
    std::ranges::sort(step.waits);
  }
  plan.ranks = workload.share.ranks;
  for (Plan::Stream& stream : plan.streams) stream.rank = workload.share.rank;
  for (Plan::Buffer& buffer : plan.buffers) buffer.rank = workload.share.rank;
  return plan;
}

}  // namespace braid::engine
