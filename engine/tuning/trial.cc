#include "engine/tuning/trial.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "engine/compile/choices/keys.h"
#include "engine/compile/choices/tuned_chooser.h"
#include "nlohmann/json.hpp"

namespace braid::engine {
namespace {

using Clock = std::chrono::steady_clock;

// Time for the caches to fill, and for another session's workers to fall asleep. A run that is long
// hardly notices either.
constexpr double kWarmUpMs = 1.5;
constexpr double kLongRunMs = 30;
constexpr double kBlockMs = 5;

constexpr int kRounds = 15;
constexpr int kMostLostRounds = 3;
constexpr double kClearWin = 0.985;

constexpr int kLeastKernelRounds = 3;
constexpr int kMostKernelRounds = 12;
constexpr double kKernelRaceMs = 100;

double MsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

// The sample that one in `parts` of them lies below.
double Quantile(std::vector<double> samples, size_t parts) {
  const auto chosen = samples.begin() + static_cast<ptrdiff_t>(samples.size() / parts);
  std::ranges::nth_element(samples, chosen);
  return *chosen;
}

}  // namespace

class Trial::Recorder final : public TunedChooser {
 public:
  Recorder(const Choices& choices, const OtherDefaults& defaults)
      : TunedChooser(choices), defaults_(defaults) {}

  int64_t Choose(const PrepareContext& kernel, const Knob& knob) override {
    const std::string key = KernelKey(kernel);
    keys_of_step[{kernel.node().op, kernel.node().name}].insert(key);
    const int64_t preferred = defaults_.knob ? defaults_.knob(knob) : knob.preferred;
    Asked& own = asked[key];
    if (std::ranges::count(own.knobs, knob.name, &KnobRange::name) == 0) {
      own.knobs.push_back({std::string(knob.name), preferred, knob.least, knob.most, knob.extent});
    }
    const std::optional<int64_t> value = Find(key, knob.name);
    if (!value) return preferred;
    if (*value >= knob.least && *value <= knob.most) return *value;
    own.refused.emplace(knob.name);
    return preferred;
  }

  PlannerOptions Adjust(const Workload& workload, PlannerOptions options) override {
    options = TunedChooser::Adjust(workload, options);
    if (options.streams == 0 && defaults_.streams) {
      options.streams = defaults_.streams->streams;
      options.heuristic = defaults_.streams->heuristic;
    }
    arranged.insert({WorkloadKey(workload), {workload, options}});
    return options;
  }

  ByName<Asked> asked;
  ByName<Arranged> arranged;
  // By operator and node. Nodes that share both are charged one another's time.
  std::map<std::pair<std::string, std::string>, std::set<std::string>> keys_of_step;

 private:
  const OtherDefaults& defaults_;
};

Trial::Trial(const TensorMap& inputs, std::shared_ptr<Recorder> recorder,
             std::unique_ptr<RankSession> session)
    : inputs_(&inputs), recorder_(std::move(recorder)), session_(std::move(session)) {}

absl::StatusOr<Trial> Trial::Create(const TuningProblem& problem, const Choices& choices) {
  return CatchOutOfMemory([&]() -> absl::StatusOr<Trial> {
    auto recorder = std::make_shared<Recorder>(choices, problem.defaults);
    BRAID_ASSIGN_OR_RETURN(std::unique_ptr<RankSession> session,
                           RankSession::Create(problem.source, problem.options, problem.backends,
                                               nullptr, {}, recorder));
    Trial trial(problem.inputs, std::move(recorder), std::move(session));
    BRAID_RETURN_IF_ERROR(trial.session_->Run(problem.inputs).status());
    return trial;
  });
}

const ByName<Asked>& Trial::asked() const { return recorder_->asked; }
const ByName<Trial::Arranged>& Trial::arranged() const { return recorder_->arranged; }

absl::StatusOr<double> Trial::Run(const RunOptions& options) {
  const Clock::time_point start = Clock::now();
  BRAID_RETURN_IF_ERROR(session_->Run(*inputs_, options).status());
  return last_ms_ = MsSince(start);
}

absl::Status Trial::WarmUp() {
  const Clock::time_point start = Clock::now();
  while (last_ms_ < kLongRunMs && MsSince(start) < kWarmUpMs) BRAID_RETURN_IF_ERROR(Run().status());
  return absl::OkStatus();
}

absl::StatusOr<double> Trial::RunMs() {
  BRAID_RETURN_IF_ERROR(WarmUp());
  std::vector<double> samples;
  for (const Clock::time_point start = Clock::now();
       samples.empty() || MsSince(start) < kBlockMs;) {
    BRAID_ASSIGN_OR_RETURN(samples.emplace_back(), Run());
  }
  return Quantile(std::move(samples), 2);
}

absl::StatusOr<ByName<double>> Trial::KernelMs() {
  BRAID_RETURN_IF_ERROR(WarmUp());
  std::string text;
  BRAID_RETURN_IF_ERROR(Run({.trace = &text}).status());
  const auto trace = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (trace.is_discarded()) return absl::InternalError("a run's trace is not JSON");
  ByName<double> times;
  std::map<int, double> copying;  // By stream. A copy comes just before the step that needs it.
  for (const nlohmann::json& event : trace.at("traceEvents")) {
    if (event.at("ph") != "X") continue;
    const auto op = event.at("name").get<std::string>();
    double& ms = copying[event.at("tid").get<int>()];
    const double own = event.at("dur").get<double>() / 1000;
    times[kAllSteps] += own;
    ms += own;
    if (op == kCopyOp) continue;
    const auto& steps = recorder_->keys_of_step;
    const auto step = steps.find({op, event.at("args").at("node").get<std::string>()});
    if (step != steps.end()) {
      for (const std::string& key : step->second) times[key] += ms;
    }
    ms = 0;
  }
  return times;
}

absl::StatusOr<RaceResult> Race(Trial& holder, Trial& challenger, bool to_the_end) {
  std::vector<double> times;
  std::vector<double> ratios;
  int lost = 0;
  for (int round = 0; round < kRounds && (to_the_end || lost <= kMostLostRounds); ++round) {
    double ms[2] = {};
    for (const int side : {round % 2, 1 - round % 2}) {
      BRAID_ASSIGN_OR_RETURN(ms[side], (side == 0 ? holder : challenger).RunMs());
    }
    times.push_back(ms[0]);
    ratios.push_back(ms[1] / ms[0]);
    if (ms[1] >= ms[0]) ++lost;
  }
  const double ratio = Quantile(std::move(ratios), 2);
  return RaceResult{Quantile(std::move(times), 2), ratio,
                    lost <= kMostLostRounds && ratio < kClearWin};
}

absl::StatusOr<KernelTimes> RaceKernels(Trial& reference, Trial& candidate) {
  ByName<std::vector<double>> samples[2];
  const Clock::time_point start = Clock::now();
  for (int round = 0; round < kMostKernelRounds; ++round) {
    if (round >= kLeastKernelRounds && MsSince(start) > kKernelRaceMs) break;
    for (const int side : {1, 0}) {
      BRAID_ASSIGN_OR_RETURN(const ByName<double> times,
                             (side == 0 ? reference : candidate).KernelMs());
      for (const auto& [key, ms] : times) samples[side][key].push_back(ms);
    }
  }
  // Other work on the machine only ever adds time.
  KernelTimes times;
  for (const auto& [key, ms] : samples[0]) times.reference[key] = Quantile(ms, 4);
  for (const auto& [key, ms] : samples[1]) times.candidate[key] = Quantile(ms, 4);
  return times;
}

}  // namespace braid::engine
