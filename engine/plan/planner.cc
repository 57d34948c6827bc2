#include "engine/plan/planner.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "engine/plan/cost_model.h"
#include "engine/plan/memory_planner.h"
#include "engine/plan/ordering.h"
#include "engine/plan/scheduler.h"

namespace braid::engine {
namespace {

// Streams seldom drift this many tasks apart, so the waits that it allows cost nothing.
constexpr int kWidestWindow = 256;
// The cost model is rough, so more streams must promise this share of the time or less.
constexpr double kWorthwhile = 0.9;

// The schedules to try, best first. The last has one compute stream.
std::vector<Schedule> Candidates(const Workload& workload, const Edges& edges,
                                 const PlannerOptions& options) {
  std::vector<Schedule> schedules = {ScheduleTasks(workload, edges, 1, options.rates)};
  if (options.streams > 0) {
    for (int streams = options.streams; streams > 1; streams = (streams + 1) / 2) {
      schedules.insert(schedules.end() - 1,
                       ScheduleTasks(workload, edges, streams, options.rates, options.heuristic));
    }
    return schedules;
  }
  const auto predict = [&](const Schedule& schedule) {
    return RunNanoseconds(workload, schedule, Ordering(schedule, edges).waits(), options.rates);
  };
  double best = predict(schedules[0]);
  for (int streams = 1; streams < options.rates.max_auto_streams;) {
    streams = std::min(2 * streams, options.rates.max_auto_streams);
    Schedule schedule = ScheduleTasks(workload, edges, streams, options.rates);
    if (const double time = predict(schedule); time < kWorthwhile * best) {
      best = time;
      schedules.insert(schedules.begin(), std::move(schedule));
    }
  }
  return schedules;
}

}  // namespace

absl::StatusOr<Arrangement> Arrange(const Workload& workload, const PlannerOptions& options) {
  const Edges edges = DataEdges(workload);
  const int64_t limit = options.memory_limit.value_or(std::numeric_limits<int64_t>::max());
  int64_t smallest = std::numeric_limits<int64_t>::max();
  for (const Schedule& schedule : Candidates(workload, edges, options)) {
    Arrangement widest = PlaceTemporaries(workload, edges, schedule, kWidestWindow);
    if (widest.placement.arena_bytes <= limit) return widest;
    Arrangement tightest = PlaceTemporaries(workload, edges, schedule, 0);
    smallest = std::min({smallest, widest.placement.arena_bytes, tightest.placement.arena_bytes});
    if (tightest.placement.arena_bytes > limit) continue;
    for (int window = kWidestWindow / 2; window > 0; window /= 2) {
      Arrangement between = PlaceTemporaries(workload, edges, schedule, window);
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
  std::vector<int> step_of(workload.tasks.size());
  for (int index : arrangement.schedule.order) {
    const Task& task = workload.tasks[index];
    step_of[index] = static_cast<int>(plan.steps.size());
    Plan::Step step{.id = step_of[index],
                    .stream = arrangement.schedule.stream_of[index],
                    .op = task.op,
                    .reads = ranges(task.reads),
                    .writes = ranges(task.writes),
                    .name = task.name,
                    .predicted_ns = TaskNanoseconds(task, rates, rates.lanes),
                    .collective = task.collective};
    for (int before : arrangement.waits[index]) step.waits.push_back(step_of[before]);
    std::ranges::sort(step.waits);
    plan.steps.push_back(std::move(step));
  }
  plan.ranks = workload.share.ranks;
  for (Plan::Stream& stream : plan.streams) stream.rank = workload.share.rank;
  for (Plan::Buffer& buffer : plan.buffers) buffer.rank = workload.share.rank;
  return plan;
}

}  // namespace braid::engine
