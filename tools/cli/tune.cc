#include "tools/cli/tune.h"

#include <chrono>
#include <cstdio>
#include <optional>
#include <string>

#include "absl/strings/str_format.h"
#include "tools/cli/inputs.h"
#include "tools/cli/progress.h"
#include "tools/cli/text.h"
#include "tools/cli/timing.h"

namespace braid::cli {

StatusOr<ModelTuning> TuneModel(const Options& given) {
  Progress progress("loading " + given.model);
  BRAID_ASSIGN_OR_RETURN(const Graph graph, LoadOnnx(given.model));
  BRAID_ASSIGN_OR_RETURN(const Options options, ResolveInputs(graph, given));
  BRAID_ASSIGN_OR_RETURN(const TensorMap inputs, MakeInputs(graph, options.inputs));
  if (options.modelled_gpus && !options.session.devices.starts_with("cpu")) {
    Note("warning: the GPU is modelled on the host, so these times say nothing about a real one");
  }
  progress.Set("timing the defaults");
  std::optional<Stopwatch> since_logged;
  const auto show = [&](const TuneReport& report) {
    const std::string line = absl::StrFormat(
        "tuning: trial %d of %d, %s, %.3f ms from %.3f ms", report.trials, report.planned_trials,
        Counted(report.changes, "change"), report.tuned_ms, report.default_ms);
    progress.Set(line);
    // A log gets a line a second.
    if (progress.on_terminal() || (since_logged && since_logged->ms() < 1000)) return;
    since_logged.emplace();
    absl::FPrintF(stderr, "%s\n", line);
  };
  const Stopwatch watch;
  BRAID_ASSIGN_OR_RETURN(const TuneReport report,
                         Tune(graph, inputs, SessionOptionsFor(graph, options),
                              {std::chrono::duration<double>(options.budget_seconds), show}));
  return ModelTuning{report, options.session.tuning_file, watch.ms() / 1000};
}

}  // namespace braid::cli
