#ifndef BRAID_TUNE_H_
#define BRAID_TUNE_H_

#include <chrono>
#include <cstdint>
#include <functional>

#include "braid/graph.h"
#include "braid/session.h"
#include "braid/status.h"
#include "braid/tensor.h"

namespace braid {

struct TuneReport {
  int64_t trials = 0;          // Measured so far.
  int64_t planned_trials = 0;  // The budget may end the search sooner.
  int64_t changes = 0;         // Choices that differ from the defaults.
  double default_ms = 0;       // A run's time without tuning.
  double tuned_ms = 0;         // With the best choices so far.
};

struct TuneOptions {
  // No trial starts after this long.
  std::chrono::duration<double> budget = std::chrono::seconds(60);
  // Called on the caller's thread after each trial.
  std::function<void(const TuneReport&)> on_progress = {};
};

// Measures tile splits, kernel choices and stream assignments on these inputs, and adds the winners
// to `session.tuning_file`, which is written whole or not at all.
StatusOr<TuneReport> Tune(const Graph& graph, const TensorMap& inputs,
                          const SessionOptions& session, const TuneOptions& options = {});

}  // namespace braid

#endif  // BRAID_TUNE_H_
