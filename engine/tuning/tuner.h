#ifndef BRAID_ENGINE_TUNING_TUNER_H_
#define BRAID_ENGINE_TUNING_TUNER_H_

#include "braid/tune.h"
#include "engine/compile/choices/choices.h"
#include "engine/core/status.h"
#include "engine/tuning/trial.h"

namespace braid::engine {

struct Tuned {
  TuneReport report;
  Choices choices;  // Empty unless they have clearly beaten the defaults.
};

// What braid::Tune does, but with no tuning file in the options it writes none. At most two trials
// are alive at once. A failed allocation on the host may throw.
absl::StatusOr<Tuned> RunTuner(const TuningProblem& problem, const TuneOptions& options);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_TUNING_TUNER_H_
