#ifndef BRAID_ENGINE_TUNING_TRIAL_H_
#define BRAID_ENGINE_TUNING_TRIAL_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "braid/session.h"
#include "engine/compile/choices/choices.h"
#include "engine/plan/planner.h"
#include "engine/session/rank_session.h"
#include "engine/tuning/kernel_search.h"

namespace braid::engine {

// Takes the place of the shipped defaults, to show what tuning makes of bad ones.
struct OtherDefaults {
  std::function<int64_t(const Knob&)> knob = {};  // The answer lies within the knob's bounds.
  std::optional<StreamChoice> streams = {};
};

// A model to tune. What it refers to must outlive it, and its trials.
struct TuningProblem {
  const Graph& source;
  const TensorMap& inputs;
  SessionOptions options;
  std::span<const Backend> backends;
  OtherDefaults defaults = {};
};

// A session that follows some choices, and has run once. It has state and packed weights of its
// own, which go with it.
class Trial {
 public:
  struct Arranged {
    Workload workload;
    PlannerOptions options;
  };

  // Not the key of any kernel.
  static constexpr char kAllSteps[] = "";

  static absl::StatusOr<Trial> Create(const TuningProblem& problem, const Choices& choices);

  const Device& device() const { return session_->device(); }
  // By KernelKey, for the kernels that have knobs.
  const ByName<Asked>& asked() const;
  // By WorkloadKey: what the planner was given.
  const ByName<Arranged>& arranged() const;

  // The median of a few warm runs.
  absl::StatusOr<double> RunMs();
  // By KernelKey: the time in one warm run, with that of the copies that the kernel needs. The
  // sum over the whole run is under kAllSteps.
  absl::StatusOr<ByName<double>> KernelMs();

 private:
  class Recorder;

  Trial(const TensorMap& inputs, std::shared_ptr<Recorder> recorder,
        std::unique_ptr<RankSession> session);

  absl::StatusOr<double> Run(const RunOptions& options = {});
  absl::Status WarmUp();

  const TensorMap* inputs_;
  std::shared_ptr<Recorder> recorder_;
  std::unique_ptr<RankSession> session_;
  double last_ms_ = 0;
};

struct RaceResult {
  double holder_ms = 0;
  double ratio = 1;  // The median, over rounds, of the challenger's time over the holder's.
  bool challenger_wins = false;  // By a margin, and in most rounds.
};

// Times whole runs of both in turn, so that a drift in the machine's speed meets both. With
// `to_the_end`, it goes on when the challenger can no longer win.
absl::StatusOr<RaceResult> Race(Trial& holder, Trial& challenger, bool to_the_end = false);

struct KernelTimes {
  ByName<double> reference;
  ByName<double> candidate;
};

// The same for each kernel's time.
absl::StatusOr<KernelTimes> RaceKernels(Trial& reference, Trial& candidate);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_TUNING_TRIAL_H_
