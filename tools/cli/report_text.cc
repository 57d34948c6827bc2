#include <algorithm>
#include <cstdint>
#include <ranges>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "engine/core/printable.h"
#include "tools/cli/elements.h"
#include "tools/cli/report.h"
#include "tools/cli/text.h"

namespace braid::cli {
namespace {

// Outputs up to this size are printed in full.
constexpr int64_t kMostListedElements = 8;

using Row = std::vector<std::string>;

// `alignment` has an `l` or an `r` for each column.
std::string Table(std::string_view alignment, std::vector<Row> rows) {
  // A longer cell pushes its own row aside instead of widening all the others.
  constexpr size_t kWidest = 72;
  std::vector<size_t> widths(alignment.size());
  for (Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = engine::Printable(row[i]);
      if (row[i].size() <= kWidest) widths[i] = std::max(widths[i], row[i].size());
    }
  }
  std::string text;
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const int width = static_cast<int>(widths[i]);
      absl::StrAppendFormat(&line, "%*s  ", alignment[i] == 'l' ? -width : width, row[i]);
    }
    absl::StrAppend(&text, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return text;
}

std::string MsText(double ms) { return absl::StrFormat("%.*f ms", ms < 1 ? 3 : 2, ms); }

std::string SummaryText(const Tensor& tensor) {
  if (tensor.size() == 0) return "empty";
  std::string text;
  if (tensor.size() <= kMostListedElements) {
    for (int64_t i = 0; i < tensor.size(); ++i) {
      absl::StrAppend(&text, i > 0 ? ", " : "", ElementText(tensor, i));
    }
    return text;
  }
  const Summary summary = Summarize(tensor);
  text = absl::StrFormat("min %g, max %g, mean %g", summary.min, summary.max, summary.mean);
  if (summary.nans > 0) absl::StrAppend(&text, ", ", summary.nans, " NaN");
  return text;
}

std::string PercentText(double share) { return absl::StrFormat("%.1f%%", 100 * share); }

std::string ProfileText(const Profile& profile) {
  const auto per_run = [&](double microseconds) {
    return MsText(microseconds / 1000 / static_cast<double>(profile.runs));
  };
  double total = 0;
  for (const Profile::Operator& op : profile.operators) total += op.microseconds;
  const auto share = [&](double microseconds) {
    return PercentText(total > 0 ? microseconds / total : 0);
  };
  std::vector<Row> operators = {{"operator", "steps", "time", "share"}};
  for (const Profile::Operator& op : profile.operators) {
    operators.push_back({op.op, absl::StrCat(op.steps / profile.runs), per_run(op.microseconds),
                         share(op.microseconds)});
  }
  constexpr int kSlowestNodes = 20;
  std::vector<Row> nodes = {{"steps", "time", "share", "slowest nodes"}};
  for (const Profile::Node& node : profile.nodes | std::views::take(kSlowestNodes)) {
    nodes.push_back({absl::StrCat(node.steps / profile.runs), per_run(node.microseconds),
                     share(node.microseconds),
                     absl::StrCat(node.description, node.holds.empty() ? "" : ": ", node.holds)});
  }
  std::vector<Row> streams = {{"rank", "stream", "device", "role", "busy"}};
  for (const Profile::Stream& stream : profile.streams) {
    streams.push_back({absl::StrCat(stream.rank), absl::StrCat(stream.index), stream.device,
                       stream.role, PercentText(profile.busy_share(stream))});
  }
  return absl::StrCat(
      "\nMeans of ", Counted(profile.runs, "profiled run"), ", of ", per_run(profile.microseconds),
      " each\n\n", Table("lrrr", operators), "\n", Table("rrrl", nodes), "\n",
      Table("rrllr", streams), "\ncommunication: ",
      profile.communication_microseconds > 0
          ? absl::StrCat(per_run(profile.communication_microseconds), ", of which ",
                         PercentText(profile.hidden_share()), " was hidden behind compute\n")
          : "none\n");
}

}  // namespace

std::string ToText(const TensorMap& outputs) {
  std::vector<Row> rows;
  for (const auto& [name, tensor] : outputs) {
    rows.push_back({name, std::string(DTypeName(tensor.dtype())), ShapeText(tensor.shape()),
                    SummaryText(tensor)});
  }
  return Table("llll", rows);
}

std::string ToText(const ModelBench& bench) {
  const Measurement& timed = bench.timed;
  std::vector<Row> rows = {
      {"median", MsText(timed.median_ms)},
      {"p90", MsText(timed.p90_ms)},
      {"p99", MsText(timed.p99_ms)},
      {"min", MsText(timed.min_ms)},
      {"mean", MsText(timed.mean_ms)},
      {"load", MsText(bench.load_ms)},
      {"first run", MsText(bench.first_run_ms)},
      {"plans built", absl::StrCat(bench.plans_built)},
      {"arena", BytesText(timed.arena_bytes)},
      {"caches", BytesText(bench.memory.caches)},
      {"peak resident", BytesText(bench.peak_rss_bytes)},
  };
  std::string title = absl::StrCat(Counted(timed.runs, "run"), " on ", bench.device, ", ",
                                   Counted(timed.streams, "stream"));
  if (bench.ranks > 1) absl::StrAppend(&title, ", ", bench.ranks, " ranks");
  if (bench.runs_per_second) {
    absl::StrAppend(&title, ", ", Counted(bench.callers, "caller"));
    rows.push_back({"runs a second", absl::StrFormat("%.1f", *bench.runs_per_second)});
  }
  return absl::StrCat(title, "\n", Table("lr", rows),
                      bench.profile ? ProfileText(*bench.profile) : "");
}

std::string ToText(const Generation& generation) {
  return absl::StrJoin(generation.tokens, ",") + "\n";
}

std::string ToText(const GenerationBench& bench) {
  const std::vector<Row> rows = {
      {"prompt tokens a second", absl::StrFormat("%.1f", bench.prompt_tokens_per_second)},
      {"tokens a second", absl::StrFormat("%.1f", bench.tokens_per_second)},
      {"first token", MsText(bench.first_token_ms)},
      {"load", MsText(bench.load_ms)},
      {"plans built", absl::StrCat(bench.stats.plans_built)},
      {"KV cache", BytesText(bench.stats.memory.state)},
      {"peak resident", BytesText(bench.peak_rss_bytes)},
  };
  return absl::StrCat(Counted(bench.conversations, "conversation"), " on ", bench.device, ", with ",
                      Counted(bench.tokens, "token"), " after ", bench.prompt, "\n",
                      Table("lr", rows));
}

std::string ToText(const ModelTuning& tuning) {
  const TuneReport& report = tuning.report;
  const std::string title =
      absl::StrFormat("%s in %.1f s: ", Counted(report.trials, "trial"), tuning.seconds);
  if (report.changes == 0) {
    return absl::StrCat(title, "nothing clearly beat the defaults' ", MsText(report.default_ms),
                        ", so ", tuning.file, " keeps them\n");
  }
  return absl::StrCat(title, Counted(report.changes, "change"), " saved to ", tuning.file, "\n",
                      Table("lr", {{"defaults", MsText(report.default_ms)},
                                   {"tuned", MsText(report.tuned_ms)},
                                   {"speed-up", absl::StrFormat("%.2fx", tuning.speedup())}}));
}

std::string ToText(const BuiltinBench& bench) {
  std::vector<Row> rows = {{"graph", "streams", "median", "speed-up", "arena", "results"}};
  std::vector<Row> rates = {
      {"graph", "callers", "runs/s on one stream", "on one each", "speed-up"}};
  std::vector<Row> legend;
  for (const StreamComparison& graph : bench.graphs) {
    rows.push_back({graph.name, absl::StrCat(graph.one.streams), MsText(graph.one.median_ms), "",
                    BytesText(graph.one.arena_bytes)});
    rows.push_back({"", absl::StrCat(graph.several.streams), MsText(graph.several.median_ms),
                    absl::StrFormat("%.2fx", graph.speedup()), BytesText(graph.several.arena_bytes),
                    graph.agreement.ok() ? "agree" : "DIFFER"});
    rates.push_back({graph.name, absl::StrCat(graph.callers),
                     absl::StrFormat("%.0f", graph.in_turn),
                     absl::StrFormat("%.0f", graph.side_by_side),
                     absl::StrFormat("%.2fx", graph.side_by_side / graph.in_turn)});
    legend.push_back({graph.name, graph.description});
  }
  return absl::StrCat("Built-in graphs on ", bench.device, "\n\n", Table("lrrrrl", rows), "\n",
                      Table("lrrrr", rates), "\n", Table("ll", legend),
                      "\nPeak resident memory: ", BytesText(bench.peak_rss_bytes), "\n");
}

std::string ToText(const std::vector<CollectiveTiming>& timings) {
  std::vector<Row> rows = {{"collective", "size", "time (us)", "algbw (GB/s)", "busbw (GB/s)"}};
  for (const CollectiveTiming& timing : timings) {
    rows.push_back({timing.collective, BytesText(timing.bytes),
                    absl::StrFormat("%.1f", timing.seconds * 1e6),
                    absl::StrFormat("%.3f", timing.algorithm_bandwidth / 1e9),
                    absl::StrFormat("%.3f", timing.bus_bandwidth / 1e9)});
  }
  return absl::StrCat("float32 between ", timings.front().ranks, " ranks, median times\n",
                      Table("lrrrr", rows));
}

std::string ToText(const CheckResult& result) {
  if (result.status.ok()) return absl::StrCat("PASS ", engine::Printable(result.name), "\n");
  // Scripts count on one line for each folder.
  const std::string reason = absl::StrReplaceAll(result.status.message(), {{"\n", " "}});
  return engine::Printable(absl::StrCat("FAIL ", result.name, ": ", reason)) + "\n";
}

std::string ToText(const std::vector<CheckResult>& results) {
  const auto passed = std::ranges::count_if(results, &Status::ok, &CheckResult::status);
  return absl::StrCat(passed, " passed, ", std::ssize(results) - passed, " failed\n");
}

std::string ToText(const Inference& inference) {
  std::vector<Row> rows;
  rows.reserve(inference.values.size());
  for (const ValueInfo& value : inference.values) {
    rows.push_back({value.name, std::string(DTypeName(value.dtype)), value.ShapeText()});
  }
  return Table("lll", rows);
}

std::string ToText(const std::vector<DeviceInfo>& devices) {
  std::vector<Row> rows;
  rows.reserve(devices.size());
  for (const DeviceInfo& device : devices) {
    rows.push_back({device.name, (device.available ? "" : "unavailable: ") + device.description});
  }
  return Table("ll", rows);
}

}  // namespace braid::cli
