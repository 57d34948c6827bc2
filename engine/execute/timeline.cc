#include "engine/execute/timeline.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/plan/plan_json.h"

namespace braid::engine {

double Timeline::Now() {
  const auto now = std::chrono::steady_clock::now();
  if (!origin_) origin_ = now;
  return std::chrono::duration<double, std::micro>(now - *origin_).count();
}

absl::Status Timeline::Add(const Trace& trace, const Executable& executable, Place place,
                           double offset) {
  const Schedule& schedule = executable.arrangement->schedule;
  const Workload& workload = executable.program.workload;
  const size_t first = steps_.size();
  for (int task : schedule.order) {
    BRAID_ASSIGN_OR_RETURN(const double from, trace.MicrosecondsTo(trace.start(task)));
    BRAID_ASSIGN_OR_RETURN(const double to, trace.MicrosecondsTo(trace.end(task)));
    const int stream = schedule.stream_of[task];
    steps_.push_back({workload.tasks[task].op, workload.share.rank, stream, place,
                      schedule.streams[stream], offset + from, offset + to});
    if (profile_ == nullptr) continue;
    const Program::Step& step = executable.program.steps[task];
    nodes_.Add({workload.tasks[task].name, steps_.back().op, step.holds, step.label, 1, to - from});
  }
  if (json_ != nullptr) AddJson(executable, place, first);
  return absl::OkStatus();
}

void Timeline::AddJson(const Executable& executable, Place place, size_t first) {
  const Schedule& schedule = executable.arrangement->schedule;
  const auto [rank, ranks] = executable.program.workload.share;
  const int process = rank + 1;
  entries_.push_back(absl::StrFormat(
      R"({"ph": "M", "name": "process_name", "pid": %d, "args": {"name": "%s%s"}})", process,
      ranks > 1 ? absl::StrCat("rank ", rank, ", ") : "", place.ToString()));
  for (size_t stream = 0; stream < schedule.streams.size(); ++stream) {
    entries_.push_back(absl::StrFormat(
        R"({"ph": "M", "name": "thread_name", "pid": %d, "tid": %d, "args": {"name": "%s stream %d"}})",
        process, stream + 1, RoleName(schedule.streams[stream]), stream));
  }
  std::vector<double> middle(schedule.order.size());
  for (size_t index = 0; index < schedule.order.size(); ++index) {
    const int task = schedule.order[index];
    const TimedStep& step = steps_[first + index];
    const int lane = step.stream + 1;
    entries_.push_back(
        absl::StrFormat(R"({"ph": "X", "name": %s, "pid": %d, "tid": %d, "ts": %.3f, "dur": %.3f, )"
                        R"("args": {"step": %d, "node": %s}})",
                        JsonString(step.op), process, lane, step.from, step.to - step.from, index,
                        JsonString(executable.program.workload.tasks[task].name)));
    // An arrow belongs to the steps that enclose its ends.
    middle[task] = (step.from + step.to) / 2;
    for (int awaited : executable.arrangement->waits[task]) {
      static constexpr char kEnd[] =
          R"({"ph": "%c", "bp": "e", "name": "wait", "cat": "wait", "id": %d, "pid": %d, )"
          R"("tid": %d, "ts": %.3f})";
      const size_t arrow = entries_.size();
      entries_.push_back(absl::StrFormat(kEnd, 's', arrow, process, schedule.stream_of[awaited] + 1,
                                         middle[awaited]));
      entries_.push_back(absl::StrFormat(kEnd, 'f', arrow, process, lane, middle[task]));
    }
  }
}

void Timeline::Deliver() const {
  if (json_ != nullptr) {
    *json_ = absl::StrCat("{\"traceEvents\": [\n", absl::StrJoin(entries_, ",\n"), "\n]}\n");
  }
  if (profile_ == nullptr) return;
  AddRun(steps_, *profile_);
  nodes_.AddTo(*profile_);
}

}  // namespace braid::engine
