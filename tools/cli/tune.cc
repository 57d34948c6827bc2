#include "tools/cli/tune.h"

#include <unistd.h>

#include <chrono>
#include <cstdio>

#include "absl/strings/str_format.h"
#include "tools/cli/inputs.h"
#include "tools/cli/text.h"
#include "tools/cli/timing.h"

namespace braid::cli {
namespace {

// A terminal gets one line, which is rewritten. A log gets a line a second.
class Progress {
 public:
  ~Progress() {
    if (on_terminal_ && shown_) std::fputs("\r\033[K", stderr);
  }

  void Show(const TuneReport& report) {
    if (!on_terminal_ && shown_ && since_shown_.ms() < 1000) return;
    shown_ = true;
    since_shown_ = {};
    absl::FPrintF(stderr, "%stuning: trial %d of %d, %s, %.3f ms from %.3f ms%s",
                  on_terminal_ ? "\r\033[K" : "", report.trials, report.planned_trials,
                  Counted(report.changes, "change"), report.tuned_ms, report.default_ms,
                  on_terminal_ ? "" : "\n");
  }

 private:
  const bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  bool shown_ = false;
  Stopwatch since_shown_;
};

}  // namespace

StatusOr<ModelTuning> TuneModel(const Options& options) {
  BRAID_ASSIGN_OR_RETURN(const Graph graph, LoadOnnx(options.model));
  BRAID_ASSIGN_OR_RETURN(const TensorMap inputs, MakeInputs(graph, options.inputs));
  if (options.modelled_gpus && !options.session.devices.starts_with("cpu")) {
    std::fputs(
        "braid: warning: the GPU is modelled on the host, so these times say nothing about "
        "a real one\n",
        stderr);
  }
  Progress progress;
  const Stopwatch watch;
  BRAID_ASSIGN_OR_RETURN(const TuneReport report,
                         Tune(graph, inputs, SessionOptionsFor(graph, options),
                              {std::chrono::duration<double>(options.budget_seconds),
                               [&](const TuneReport& so_far) { progress.Show(so_far); }}));
  return ModelTuning{report, options.session.tuning_file, watch.ms() / 1000};
}

}  // namespace braid::cli
