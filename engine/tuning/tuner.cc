#include "engine/tuning/tuner.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "engine/compile/choices/keys.h"
#include "engine/compile/choices/tuning_file.h"
#include "engine/compile/warnings.h"
#include "engine/session/options.h"

namespace braid::engine {
namespace {

using Clock = std::chrono::steady_clock;

// The shares of the budget by which each stage ends. The rest is for the confirmation.
constexpr double kStreamsEnd = 0.25;
constexpr double kKernelsEnd = 0.8;
constexpr double kStreamsAgainEnd = 0.9;
// When the best kernels promise to save this share of a run, they become the reference: trials get
// shorter, and the streams are worth another look.
constexpr double kLargeGain = 0.15;
// If all the kernels' winners together lose, those with this much to show get a second chance.
constexpr double kSureGain = 0.1;
constexpr unsigned kMostGenerators = 16;

// All that tells one assignment of a trial's steps to streams from another.
absl::StatusOr<std::vector<int>> Assignment(const Trial& trial,
                                            std::optional<StreamChoice> choice) {
  std::vector<int> assignment;
  for (const auto& [key, arranged] : trial.arranged()) {
    PlannerOptions options = arranged.options;
    if (choice) {
      options.streams = choice->streams;
      options.heuristic = choice->heuristic;
    }
    BRAID_ASSIGN_OR_RETURN(const Arrangement arrangement, Arrange(arranged.workload, options));
    for (int task : arrangement.schedule.order) {
      assignment.insert(assignment.end(), {task, arrangement.schedule.stream_of[task]});
    }
  }
  return assignment;
}

std::vector<StreamChoice> StreamCandidates(const DeviceRates& rates) {
  std::vector<StreamChoice> candidates = {{}};
  // More streams than lanes can make up for a cost model that balances them badly.
  const int most = std::min(2 * std::max(rates.max_auto_streams, rates.lanes), kMaxStreams);
  for (size_t heuristic = 0; heuristic < kHeuristicNames.size(); ++heuristic) {
    for (int streams = 2; streams <= most; streams += std::max(streams / 2, 1)) {
      candidates.push_back({streams, static_cast<Heuristic>(heuristic)});
    }
  }
  return candidates;
}

class Tuner {
 public:
  Tuner(const TuningProblem& problem, const TuneOptions& options)
      : problem_(problem), options_(options), path_(problem.options.tuning_file) {}

  absl::StatusOr<Tuned> Run() {
    TuningEntries entries;
    if (!path_.empty()) {
      BRAID_ASSIGN_OR_RETURN(entries, ReadTuningToUpdate(path_));
    }
    BRAID_RETURN_IF_ERROR(Hold({}));
    const Subject subject =
        SubjectOf(problem_.source, problem_.options, holder_->device(), problem_.backends);
    BRAID_ASSIGN_OR_RETURN(report_.default_ms, holder_->RunMs());
    report_.tuned_ms = report_.default_ms;
    for (const auto& [key, asked] : holder_->asked()) kernel_keys_.insert(key);
    for (const auto& [key, arranged] : holder_->arranged()) plan_keys_.insert(key);
    KernelSearch search(
        holder_->asked(),
        static_cast<int>(std::clamp(std::thread::hardware_concurrency(), 2U, kMostGenerators)));
    later_trials_ = search.TrialsLeft() + 1;
    Count(0);

    BRAID_RETURN_IF_ERROR(SearchStreams(kStreamsEnd));
    const Choices streams_only = held_;
    later_trials_ = 1;
    // Winners may fail together, as by exceeding the memory limit. That only ends the search.
    if (SearchKernels(search).ok() && held_ != streams_only &&
        Hold({search.Best(), held_.plans}).ok()) {
      BRAID_RETURN_IF_ERROR(SearchStreams(kStreamsAgainEnd));
    }
    later_trials_ = 0;
    BRAID_ASSIGN_OR_RETURN(
        Choices winner,
        Confirm({{search.Best(), held_.plans}, {search.Best(kSureGain), held_.plans}, streams_only},
                Relevant(entries[subject])));
    if (!path_.empty()) {
      BRAID_RETURN_IF_ERROR(
          UpdateTuning(path_, [&](TuningEntries& now) { Merge(winner, now[subject]); }));
    }
    report_.planned_trials = report_.trials;
    return Tuned{report_, std::move(winner)};
  }

 private:
  bool IsBefore(double share) const { return Clock::now() - start_ < share * options_.budget; }

  // A trial has ended, and its stage knows of this many more.
  void Count(int64_t left) {
    ++report_.trials;
    report_.planned_trials = report_.trials + left + later_trials_;
    if (options_.on_progress) options_.on_progress(report_);
  }

  absl::Status Hold(Choices choices) {
    if (holder_ != nullptr && choices == held_) return absl::OkStatus();
    holder_ = nullptr;
    BRAID_ASSIGN_OR_RETURN(Trial trial, Trial::Create(problem_, choices));
    holder_ = std::make_unique<Trial>(std::move(trial));
    held_ = std::move(choices);
    return absl::OkStatus();
  }

  absl::Status SearchStreams(double end) {
    if (problem_.options.streams > 0 || !IsBefore(end)) return absl::OkStatus();
    BRAID_ASSIGN_OR_RETURN(std::vector<int> present, Assignment(*holder_, std::nullopt));
    std::set<std::vector<int>> seen = {std::move(present)};
    std::vector<StreamChoice> distinct;
    for (const StreamChoice& choice : StreamCandidates(holder_->device().rates())) {
      if (!IsBefore(end)) break;
      absl::StatusOr<std::vector<int>> assignment = Assignment(*holder_, choice);
      if (assignment.ok() && seen.insert(*std::move(assignment)).second) distinct.push_back(choice);
    }
    for (int64_t i = 0; i < std::ssize(distinct) && IsBefore(end); ++i) {
      Choices choices = held_;
      for (const auto& [key, arranged] : holder_->arranged()) {
        if (arranged.workload.tasks.size() > 1) choices.plans[key] = distinct[i];
      }
      // A candidate may exceed the memory limit or the timeout, and has then merely lost.
      absl::StatusOr<Trial> trial = Trial::Create(problem_, choices);
      const absl::StatusOr<RaceResult> race = trial.ok() ? Race(*holder_, *trial) : trial.status();
      if (race.ok() && race->challenger_wins) {
        holder_ = std::make_unique<Trial>(*std::move(trial));
        held_ = std::move(choices);
        report_.tuned_ms *= race->ratio;
        report_.changes = held_.Count();
      }
      Count(std::ssize(distinct) - i - 1);
    }
    return absl::OkStatus();
  }

  absl::Status SearchKernels(KernelSearch& search) {
    double reference_ms = report_.tuned_ms;
    while (IsBefore(kKernelsEnd)) {
      std::optional<ByName<KnobValues>> values = search.Propose();
      if (!values) break;
      TryKernels({*std::move(values), held_.plans}, search);
      Choices best{search.Best(), held_.plans};
      const double gain = all_steps_ms_ > 0 ? std::min(search.SavedMs() / all_steps_ms_, 1.0) : 0;
      report_.tuned_ms = reference_ms * (1 - gain);
      report_.changes = best.Count();
      if (gain > kLargeGain) {
        BRAID_RETURN_IF_ERROR(Hold(std::move(best)));
        search.Rebase();
        BRAID_ASSIGN_OR_RETURN(reference_ms, holder_->RunMs());
        report_.tuned_ms = reference_ms;
      }
      Count(search.TrialsLeft());
    }
    return absl::OkStatus();
  }

  void TryKernels(const Choices& choices, KernelSearch& search) {
    absl::StatusOr<Trial> trial = Trial::Create(problem_, choices);
    const absl::StatusOr<KernelTimes> times =
        trial.ok() ? RaceKernels(*holder_, *trial) : trial.status();
    if (times.ok()) {
      const auto all = times->reference.find(Trial::kAllSteps);
      all_steps_ms_ = all != times->reference.end() ? all->second : 0;
      search.Record(trial->asked(), times->candidate, times->reference);
    } else {
      search.RecordFailure();
    }
  }

  // The first finalist that clearly beats the defaults, unless what the file holds beats them by
  // more. Each meets them in sessions that are both new, since a search flatters its winners.
  absl::StatusOr<Choices> Confirm(const std::vector<Choices>& finalists, const Choices& earlier) {
    std::vector<Choices> raced = {{}};
    Choices winner;
    double best = 1;
    report_.tuned_ms = report_.default_ms;
    report_.changes = 0;
    const auto race = [&](const Choices& choices) -> absl::Status {
      if (std::ranges::count(raced, choices) > 0) return absl::OkStatus();
      raced.push_back(choices);
      holder_ = nullptr;
      BRAID_RETURN_IF_ERROR(Hold({}));
      absl::StatusOr<Trial> trial = Trial::Create(problem_, choices);
      const absl::StatusOr<RaceResult> result =
          trial.ok() ? Race(*holder_, *trial) : trial.status();
      const auto is_sound = [](const auto& entry) { return entry.second.refused.empty(); };
      if (result.ok() && result->challenger_wins && result->ratio < best &&
          std::ranges::all_of(trial->asked(), is_sound)) {
        winner = choices;
        best = result->ratio;
      }
      if (result.ok()) report_.default_ms = result->holder_ms;
      report_.tuned_ms = best * report_.default_ms;
      report_.changes = winner.Count();
      Count(0);
      return absl::OkStatus();
    };
    for (const Choices& finalist : finalists) {
      if (best == 1) BRAID_RETURN_IF_ERROR(race(finalist));
    }
    BRAID_RETURN_IF_ERROR(race(earlier));
    return winner;
  }

  // The part of an entry that is for these inputs' shapes.
  Choices Relevant(Choices entry) const {
    std::erase_if(entry.kernels, [&](const auto& e) { return !kernel_keys_.contains(e.first); });
    std::erase_if(entry.plans, [&](const auto& e) { return !plan_keys_.contains(e.first); });
    return entry;
  }

  void Merge(const Choices& winner, Choices& entry) const {
    for (const std::string& key : kernel_keys_) entry.kernels.erase(key);
    for (const std::string& key : plan_keys_) entry.plans.erase(key);
    for (const auto& [key, values] : winner.kernels) entry.kernels[key] = values;
    for (const auto& [key, plan] : winner.plans) entry.plans[key] = plan;
  }

  const TuningProblem& problem_;
  const TuneOptions& options_;
  const std::string& path_;
  const Clock::time_point start_ = Clock::now();
  std::set<std::string> kernel_keys_;
  std::set<std::string> plan_keys_;
  std::unique_ptr<Trial> holder_;  // What candidates are measured against.
  Choices held_;                   // Its choices.
  double all_steps_ms_ = 0;  // In its latest trace. On several streams, more than a run's time.
  TuneReport report_;
  int64_t later_trials_ = 0;  // Of the stages after this one.
};

}  // namespace

absl::StatusOr<Tuned> RunTuner(const TuningProblem& problem, const TuneOptions& options) {
  if (!(options.budget.count() >= 0)) {
    return Invalid("the budget is ", options.budget.count(), " seconds, but must be 0 or more");
  }
  BRAID_ASSIGN_OR_RETURN(const std::vector<Place> places, NamedPlaces(problem.options));
  if (places.size() > 1 || problem.options.parallel != Parallel::kNone ||
      problem.options.mpi_communicator != nullptr) {
    return Unsupported("tuning measures one device: name one, and do not split the model");
  }
  // Every trial is a session, which would repeat the first one's warnings.
  std::mutex mutex;
  std::set<std::string> given;
  TuningProblem quiet = problem;
  quiet.options.log = [&](LogLevel level, std::string_view text) {
    const std::scoped_lock lock(mutex);
    if (level != LogLevel::kWarning) {
      if (problem.options.log) problem.options.log(level, text);
    } else if (given.emplace(text).second) {
      WarningsOf(problem.options)(text);
    }
  };
  return Tuner(quiet, options).Run();
}

}  // namespace braid::engine
