#include "engine/plan/plan_text.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace braid::engine {
namespace {

struct CriticalPath {
  std::vector<bool> has_step;
  double nanoseconds = 0;
};

CriticalPath FindCriticalPath(const Plan& plan) {
  std::vector<double> finish(plan.steps.size());
  std::vector<int> cause(plan.steps.size());
  std::vector<int> last_on_stream(plan.streams.size(), -1);
  const auto finish_of = [&](int step) { return step < 0 ? 0 : finish[step]; };
  int last = -1;
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    const Plan::Step& step = plan.steps[index];
    cause[index] = std::exchange(last_on_stream[step.stream], index);
    for (int awaited : step.waits) {
      if (finish[awaited] > finish_of(cause[index])) cause[index] = awaited;
    }
    finish[index] = finish_of(cause[index]) + step.predicted_ns;
    if (finish[index] > finish_of(last)) last = index;
  }
  CriticalPath path{std::vector<bool>(plan.steps.size()), finish_of(last)};
  for (; last >= 0; last = cause[last]) path.has_step[last] = true;
  return path;
}

std::string BytesText(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  const bool large = bytes >= 1 << 20;
  return absl::StrFormat("%.1f %s", static_cast<double>(bytes) / (large ? 1 << 20 : 1 << 10),
                         large ? "MiB" : "KiB");
}

std::string MemoryText(const Plan& plan) {
  std::array<int64_t, kBufferKindNames.size()> totals = {};
  for (const Plan::Buffer& buffer : plan.buffers) {
    totals[static_cast<int>(buffer.kind)] += buffer.bytes;
  }
  const int64_t arena = plan.ArenaBytes();
  std::string text = absl::StrCat("arena ", BytesText(arena), " (", arena, " bytes)");
  if (totals[0] > arena) absl::StrAppend(&text, ", host arena ", BytesText(totals[0] - arena));
  for (size_t kind = 1; kind < totals.size(); ++kind) {
    if (totals[kind] == 0) continue;
    absl::StrAppend(&text, ", ", kBufferKindNames[kind], " ", BytesText(totals[kind]));
  }
  return text;
}

std::string DotEscaped(std::string_view text) {
  return absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", " "}});
}

}  // namespace

std::string PlanToText(const Plan& plan) {
  const CriticalPath path = FindCriticalPath(plan);
  std::string text = absl::StrFormat("%6s  %6s  %-18s  %-10s  %s\n", "step", "stream", "operator",
                                     "waits for", "node");
  std::vector<int> steps_on(plan.streams.size());
  double total = 0;
  for (const Plan::Step& step : plan.steps) {
    absl::StrAppendFormat(&text, "%c%5d  %6d  %-18s  %-10s  %s\n",
                          path.has_step[step.id] ? '*' : ' ', step.id, step.stream, step.op,
                          absl::StrJoin(step.waits, ","), step.name);
    ++steps_on[step.stream];
    total += step.predicted_ns;
  }
  text += "\n";
  for (size_t stream = 0; stream < plan.streams.size(); ++stream) {
    absl::StrAppend(&text, "stream ", stream, ": ", plan.streams[stream].device, " ",
                    RoleName(plan.streams[stream].role), ", ", steps_on[stream], " steps\n");
  }
  absl::StrAppend(&text, "memory: ", MemoryText(plan), "\n");
  absl::StrAppendFormat(&text,
                        "critical path (*): %d of %d steps, predicted %.3f ms of %.3f ms of work\n",
                        std::ranges::count(path.has_step, true), plan.steps.size(),
                        path.nanoseconds / 1e6, total / 1e6);
  return text;
}

std::string PlanToDot(const Plan& plan) {
  const CriticalPath path = FindCriticalPath(plan);
  std::string dot = "digraph plan {\n  newrank=true;\n  node [shape=box];\n";
  for (int stream = 0; stream < std::ssize(plan.streams); ++stream) {
    absl::StrAppend(&dot, "  subgraph cluster_", stream, " {\n    label=\"stream ", stream, ": ",
                    plan.streams[stream].device, " ", RoleName(plan.streams[stream].role), "\";\n");
    int64_t previous = -1;
    for (const Plan::Step& step : plan.steps) {
      if (step.stream != stream) continue;
      absl::StrAppend(&dot, "    s", step.id, " [label=\"", step.id, " ", step.op, "\\n",
                      DotEscaped(step.name), "\"", path.has_step[step.id] ? ", penwidth=3" : "",
                      "];\n");
      if (previous >= 0) absl::StrAppend(&dot, "    s", previous, " -> s", step.id, ";\n");
      previous = step.id;
    }
    dot += "  }\n";
  }
  for (const Plan::Step& step : plan.steps) {
    for (int awaited : step.waits) {
      absl::StrAppend(&dot, "  s", awaited, " -> s", step.id, " [style=dashed];\n");
    }
  }
  return dot + "}\n";
}

}  // namespace braid::engine
