#include "engine/runtime/trace.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/plan/plan_json.h"

namespace braid::engine {

absl::StatusOr<Trace> Trace::Create(Device& device, const Executable& executable) {
  Trace trace;
  trace.events_.resize(2 * executable.program.steps.size() + 1);
  for (std::unique_ptr<Event>& event : trace.events_) {
    BRAID_ASSIGN_OR_RETURN(event, device.CreateEvent(/*timed=*/true));
  }
  return trace;
}

absl::Status Trace::Begin(std::span<Context* const> contexts) const {
  for (Context* context : contexts) {
    BRAID_RETURN_IF_ERROR(context == contexts[0] ? context->Record(origin())
                                                 : context->Wait(origin()));
  }
  return absl::OkStatus();
}

absl::Status Trace::AddEvents(const Executable& executable, Place place,
                              std::vector<std::string>& entries, double offset) const {
  const Schedule& schedule = executable.arrangement->schedule;
  const auto [rank, ranks] = executable.program.workload.share;
  const int process = rank + 1;
  entries.push_back(absl::StrFormat(
      R"({"ph": "M", "name": "process_name", "pid": %d, "args": {"name": "%s%s"}})", process,
      ranks > 1 ? absl::StrCat("rank ", rank, ", ") : "", place.ToString()));
  for (size_t stream = 0; stream < schedule.streams.size(); ++stream) {
    entries.push_back(absl::StrFormat(
        R"({"ph": "M", "name": "thread_name", "pid": %d, "tid": %d, "args": {"name": "%s stream %d"}})",
        process, stream + 1, RoleName(schedule.streams[stream]), stream));
  }
  std::vector<double> middle(schedule.order.size());
  int step = 0;

  for (int task : schedule.order) {
    BRAID_ASSIGN_OR_RETURN(const double from, start(task).MicrosecondsSince(origin()));
    BRAID_ASSIGN_OR_RETURN(const double to, end(task).MicrosecondsSince(origin()));
    const Task& what = executable.program.workload.tasks[task];
    const int lane = schedule.stream_of[task] + 1;
    entries.push_back(
        absl::StrFormat(R"({"ph": "X", "name": %s, "pid": %d, "tid": %d, "ts": %.3f, "dur": %.3f, )"
                        R"("args": {"step": %d, "node": %s}})",
                        JsonString(what.op), process, lane, offset + from, to - from, step++,
                        JsonString(what.name)));
    // An arrow belongs to the steps that enclose its ends.
    middle[task] = offset + (from + to) / 2;
    for (int awaited : executable.arrangement->waits[task]) {
      static constexpr char kEnd[] =
          R"({"ph": "%c", "bp": "e", "name": "wait", "cat": "wait", "id": %d, "pid": %d, )"
          R"("tid": %d, "ts": %.3f})";
      const size_t arrow = entries.size();
      entries.push_back(absl::StrFormat(kEnd, 's', arrow, process, schedule.stream_of[awaited] + 1,
                                        middle[awaited]));
      entries.push_back(absl::StrFormat(kEnd, 'f', arrow, process, lane, middle[task]));
    }
  }
  return absl::OkStatus();
}

std::string Trace::ToJson(const std::vector<std::string>& entries) {
  return absl::StrCat("{\"traceEvents\": [\n", absl::StrJoin(entries, ",\n"), "\n]}\n");
}

}  // namespace braid::engine
