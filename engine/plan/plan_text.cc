#include "engine/plan/plan_text.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "engine/core/printable.h"
#include "engine/plan/critical_path.h"

namespace braid::engine {
namespace {

// Beyond this many ranks, the text lists only the first one's steps.
constexpr int kMostRanksListed = 4;

std::string BytesText(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  const bool large = bytes >= 1 << 20;
  return absl::StrFormat("%.1f %s", static_cast<double>(bytes) / (large ? 1 << 20 : 1 << 10),
                         large ? "MiB" : "KiB");
}

// `first` is the rank's first buffer, which is its arena.
std::string MemoryText(const Plan& plan, const Plan::Buffer& first) {
  std::array<int64_t, kBufferKindNames.size()> totals = {};
  for (const Plan::Buffer& buffer : plan.buffers) {
    if (buffer.rank == first.rank) totals[static_cast<int>(buffer.kind)] += buffer.bytes;
  }
  const int64_t arena = first.bytes;
  std::string text = absl::StrCat("arena ", BytesText(arena), " (", arena, " bytes)");
  if (totals[0] > arena) absl::StrAppend(&text, ", host arena ", BytesText(totals[0] - arena));
  for (size_t kind = 1; kind < totals.size(); ++kind) {
    if (totals[kind] == 0) continue;
    absl::StrAppend(&text, ", ", kBufferKindNames[kind], " ", BytesText(totals[kind]));
  }
  return text;
}

std::string StreamText(const Plan& plan, size_t index) {
  const Plan::Stream& stream = plan.streams[index];
  return absl::StrCat("stream ", index, ": ",
                      plan.ranks > 1 ? absl::StrCat("rank ", stream.rank, ", ") : "", stream.device,
                      " ", RoleName(stream.role));
}

std::string DotEscaped(std::string_view text) {
  return absl::StrReplaceAll(PrintableLines(text), {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", " "}});
}

}  // namespace

std::string PlanToText(const Plan& plan) {
  const CriticalPath path = FindCriticalPath(plan);
  std::string text = absl::StrFormat("%6s  %6s  %-18s  %-10s  %s\n", "step", "stream", "operator",
                                     "waits for", "node");
  const auto listed = [&](size_t stream) {
    return plan.ranks <= kMostRanksListed || plan.streams[stream].rank == plan.buffers[0].rank;
  };
  std::vector<int> steps_on(plan.streams.size());
  double total = 0;
  for (const Plan::Step& step : plan.steps) {
    ++steps_on[step.stream];
    total += step.predicted_ns;
    if (!listed(step.stream)) continue;
    absl::StrAppendFormat(&text, "%c%5d  %6d  %-18s  %-10s  %s\n",
                          path.has_step[step.id] ? '*' : ' ', step.id, step.stream, step.op,
                          absl::StrJoin(step.waits, ","), Printable(step.name));
  }
  if (plan.ranks > kMostRanksListed)
    absl::StrAppend(&text, "(only the steps of rank ", plan.buffers[0].rank, " are listed)\n");
  text += "\n";
  for (const auto& [value, how] : plan.splits)
    absl::StrAppend(&text, "weight ", Printable(value), ": ", Printable(how), "\n");
  for (size_t stream = 0; stream < plan.streams.size(); ++stream) {
    if (listed(stream))
      absl::StrAppend(&text, StreamText(plan, stream), ", ", steps_on[stream], " steps\n");
  }
  for (size_t i = 0; i < plan.buffers.size(); ++i) {
    const Plan::Buffer& buffer = plan.buffers[i];
    if (i > 0 && buffer.rank == plan.buffers[i - 1].rank) continue;
    absl::StrAppend(&text, "memory", plan.ranks > 1 ? absl::StrCat(" of rank ", buffer.rank) : "",
                    ": ", MemoryText(plan, buffer), "\n");
  }
  absl::StrAppendFormat(&text,
                        "critical path (*): %d of %d steps, predicted %.3f ms of %.3f ms of work\n",
                        std::ranges::count(path.has_step, true), plan.steps.size(),
                        path.nanoseconds / 1e6, total / 1e6);
  if (plan.ranks > 1) {
    absl::StrAppendFormat(
        &text, "predicted time on %d ranks: %.3f ms (from the cost model, not measured)\n",
        plan.ranks, path.nanoseconds / 1e6);
  }
  return text;
}

std::string PlanToDot(const Plan& plan) {
  const CriticalPath path = FindCriticalPath(plan);
  std::string dot = "digraph plan {\n  newrank=true;\n  node [shape=box];\n";
  for (int stream = 0; stream < std::ssize(plan.streams); ++stream) {
    absl::StrAppend(&dot, "  subgraph cluster_", stream, " {\n    label=\"",
                    StreamText(plan, stream), "\";\n");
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
