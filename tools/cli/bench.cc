#include "tools/cli/bench.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/match.h"
#include "tools/cli/builtin_graphs.h"
#include "tools/cli/compare.h"
#include "tools/cli/elements.h"
#include "tools/cli/errors.h"
#include "tools/cli/files.h"
#include "tools/cli/inputs.h"
#include "tools/cli/progress.h"
#include "tools/cli/text.h"
#include "tools/cli/timing.h"

namespace braid::cli {
namespace {

constexpr int kSeveralStreams = 4;
// What is timed without --runs.
constexpr Budget kDefaultBudget = {.runs = 10, .ms = 1000};
// Long enough for caches to fill and clocks to rise.
constexpr double kWarmUpMs = 100;
// The two sides of a comparison take turns, so that a drift in the machine's speed meets both.
constexpr int kRounds = 5;
// Kernels may add in another order when they have fewer cores to themselves.
constexpr Tolerance kAgreement = {.relative = 1e-4, .absolute = 1e-5};

constexpr int64_t kProfiledRuns = 20;
constexpr int kCollectiveRuns = 11;
constexpr int64_t kLargestCollectiveBytes = int64_t{64} << 20;

// Such sizes may differ between two runs on one input, if the model draws random numbers.
bool DataSettlesSizes(const Job& job) {
  return job.session.PlanForShapes(ShapesOf(job.inputs)).status().code() ==
         StatusCode::kFailedPrecondition;
}

// A warm job, which must outlive this, and the runs that have been timed on it.
class Trial {
 public:
  static StatusOr<Trial> WarmUp(const Job& job, int callers) {
    Trial trial(job);
    for (int caller = 0; caller < callers; ++caller) {
      const Stopwatch watch;
      BRAID_ASSIGN_OR_RETURN(TensorMap outputs, job.session.Run(job.inputs));
      if (caller == 0) trial.first_run_ms_ = watch.ms();
      trial.outputs_.push_back(std::move(outputs));
    }
    trial.outputs_vary_ = !job.draws.empty() || DataSettlesSizes(job);
    const Budget budget = {.runs = 2 * callers, .ms = kWarmUpMs};
    BRAID_RETURN_IF_ERROR(trial.Spend(budget, /*draws=*/false).status());
    return trial;
  }

  Status Time(Budget budget) {
    BRAID_ASSIGN_OR_RETURN(const Timings timings, Spend(budget, !job_.draws.empty()));
    timed_.run_ms.insert(timed_.run_ms.end(), timings.run_ms.begin(), timings.run_ms.end());
    // Drawing inputs is no part of a run.
    timed_.wall_ms += job_.draws.empty() ? timings.wall_ms : timings.busiest_ms;
    return {};
  }

  StatusOr<Measurement> Measure() const {
    BRAID_ASSIGN_OR_RETURN(const Plan plan, job_.session.PlanFor(job_.inputs));
    const double total_ms = std::reduce(timed_.run_ms.begin(), timed_.run_ms.end());
    return Measurement{.mean_ms = total_ms / static_cast<double>(timed_.run_ms.size()),
                       .median_ms = Percentile(timed_.run_ms, 50),
                       .p90_ms = Percentile(timed_.run_ms, 90),
                       .p99_ms = Percentile(timed_.run_ms, 99),
                       .min_ms = Percentile(timed_.run_ms, 0),
                       .runs = std::ssize(timed_.run_ms),
                       .streams = plan.compute_streams(),
                       .arena_bytes = plan.arena_bytes()};
  }

  // Tracing slows a run, so this one is not among the timed.
  Status Trace(const std::string& path) const {
    std::string trace;
    BRAID_RETURN_IF_ERROR(Run(job_.inputs, 0, {.trace = &trace}));
    return job_.processes.speaks() ? WriteFile(path, {trace}) : Status();
  }

  // Nor are these. Every process makes the same number.
  StatusOr<Profile> MakeProfile() const {
    Profile profile;
    while (profile.runs < std::min(kProfiledRuns, std::ssize(timed_.run_ms))) {
      BRAID_RETURN_IF_ERROR(Run(job_.inputs, 0, {.profile = &profile}));
    }
    return profile;
  }

  const std::string& device() const { return job_.session.devices(); }
  const TensorMap& outputs() const { return outputs_.front(); }
  double first_run_ms() const { return first_run_ms_; }
  double runs_per_second() const {
    return 1000 * static_cast<double>(timed_.run_ms.size()) / timed_.wall_ms;
  }

 private:
  explicit Trial(const Job& job) : job_(job) {}

  Status Run(const TensorMap& inputs, size_t caller, const RunOptions& options = {}) const {
    return outputs_vary_ ? job_.session.Run(inputs, options).status()
                         : job_.session.RunInto(inputs, outputs_[caller], options);
  }

  StatusOr<Timings> Spend(Budget budget, bool draws) const {
    const auto time = [this](const TensorMap& inputs, size_t caller) -> StatusOr<double> {
      const Stopwatch watch;
      BRAID_RETURN_IF_ERROR(Run(inputs, caller));
      return watch.ms();
    };
    const TimedRun repeated = [&](size_t caller, int /*run*/) { return time(job_.inputs, caller); };
    const TimedRun fresh = [&](size_t caller, int run) -> StatusOr<double> {
      BRAID_ASSIGN_OR_RETURN(const TensorMap inputs, job_.draws.ForRun(run, job_.inputs));
      return time(inputs, caller);
    };
    // Processes must make the same number of runs, so none can go by its own clock.
    if (job_.processes.several() && budget.ms > 0) {
      BRAID_ASSIGN_OR_RETURN(const Timings sample,
                             TimeCallers(outputs_.size(), {.runs = 3}, repeated));
      const double fit =
          std::min<double>(budget.ms / Percentile(sample.run_ms, 50), kMostRunsByTime);
      BRAID_ASSIGN_OR_RETURN(const int64_t runs, job_.processes.Largest(static_cast<int64_t>(fit)));
      budget = {.runs = std::max(budget.runs, static_cast<int>(runs))};
    }
    return TimeCallers(outputs_.size(), budget, draws ? fresh : repeated);
  }

  const Job& job_;
  std::vector<TensorMap> outputs_;  // A set for each caller.
  bool outputs_vary_ = false;       // In shape, so that each run must allocate them.
  double first_run_ms_ = 0;
  Timings timed_;
};

Budget TimedBudget(const Options& options) {
  return options.runs > 0 ? Budget{.runs = options.runs} : kDefaultBudget;
}

StatusOr<Job> JobOnStreams(const Graph& graph, const TensorMap& inputs, Options options,
                           int streams) {
  options.session.streams = streams;
  BRAID_ASSIGN_OR_RETURN(Session session,
                         Session::Create(graph, SessionOptionsFor(graph, options)));
  BRAID_RETURN_IF_ERROR(CheckTimeable(session.devices(), options));
  return Job{{}, std::move(session), inputs};
}

Status CheckAgreement(const TensorMap& several, const TensorMap& one) {
  for (const auto& [name, expected] : one) {
    const std::string label = absl::StrCat("output \"", name, "\"");
    if (Summarize(expected).nans > 0) return Invalid(label, " holds NaN");
    BRAID_RETURN_IF_ERROR(Annotate(label, Compare(several[name], expected, kAgreement)));
  }
  return {};
}

Status TimeInTurns(Trial& first, Trial& second, const Options& options) {
  const Budget total = TimedBudget(options);
  for (int round = 0; round < kRounds; ++round) {
    const Budget share = {.runs = (total.runs + round) / kRounds, .ms = total.ms / kRounds};
    BRAID_RETURN_IF_ERROR(first.Time(share));
    BRAID_RETURN_IF_ERROR(second.Time(share));
  }
  return {};
}

// Both sides share a run's kernels among the cores. Only one also gives each caller a stream.
Status CompareCallers(const Graph& graph, const TensorMap& inputs, Options options,
                      StreamComparison& comparison) {
  comparison.callers = kSeveralStreams;
  BRAID_ASSIGN_OR_RETURN(const Job serial, JobOnStreams(graph, inputs, options, 1));
  BRAID_ASSIGN_OR_RETURN(Trial in_turn, Trial::WarmUp(serial, comparison.callers));
  options.concurrency = comparison.callers;
  BRAID_ASSIGN_OR_RETURN(const Job concurrent, JobOnStreams(graph, inputs, options, 1));
  BRAID_ASSIGN_OR_RETURN(Trial side_by_side, Trial::WarmUp(concurrent, comparison.callers));
  BRAID_RETURN_IF_ERROR(TimeInTurns(in_turn, side_by_side, options));
  comparison.in_turn = in_turn.runs_per_second();
  comparison.side_by_side = side_by_side.runs_per_second();
  return {};
}

Status AddComparison(const BuiltinGraph& builtin, const Options& options, BuiltinBench& bench) {
  BRAID_ASSIGN_OR_RETURN(const Graph graph, builtin.build());
  BRAID_ASSIGN_OR_RETURN(const TensorMap inputs, MakeInputs(graph, {}));
  const int streams = options.session.streams > 0 ? options.session.streams : kSeveralStreams;
  BRAID_ASSIGN_OR_RETURN(const Job on_one, JobOnStreams(graph, inputs, options, 1));
  BRAID_ASSIGN_OR_RETURN(Trial one, Trial::WarmUp(on_one, 1));
  BRAID_ASSIGN_OR_RETURN(const Job on_several, JobOnStreams(graph, inputs, options, streams));
  BRAID_ASSIGN_OR_RETURN(Trial several, Trial::WarmUp(on_several, 1));
  BRAID_RETURN_IF_ERROR(TimeInTurns(one, several, options));
  StreamComparison comparison{.name = std::string(builtin.name),
                              .description = std::string(builtin.description),
                              .agreement = CheckAgreement(several.outputs(), one.outputs())};
  BRAID_ASSIGN_OR_RETURN(comparison.one, one.Measure());
  BRAID_ASSIGN_OR_RETURN(comparison.several, several.Measure());
  if (builtin.traced && !options.trace.empty()) BRAID_RETURN_IF_ERROR(several.Trace(options.trace));
  BRAID_RETURN_IF_ERROR(CompareCallers(graph, inputs, options, comparison));
  bench.device = one.device();
  bench.graphs.push_back(std::move(comparison));
  return {};
}

}  // namespace

Status CheckTimeable(std::string_view devices, const Options& options) {
  if (!options.modelled_gpus || !absl::StrContains(devices, "cuda")) return {};
  return Invalid("refusing to time ", devices,
                 ": it is modelled on the host, so its speed says nothing about a GPU's. Pass "
                 "--device cpu, or use //tools:braid on a GPU");
}

StatusOr<std::vector<CollectiveTiming>> BenchCollectives(const Options& options) {
  const std::string& devices = options.session.devices;
  BRAID_RETURN_IF_ERROR(CheckTimeable(devices.empty() ? "cuda" : devices, options));
  const Progress progress("timing collectives");
  std::vector<int64_t> sizes;
  for (int64_t bytes = 1024; bytes <= kLargestCollectiveBytes; bytes *= 4) sizes.push_back(bytes);
  return TimeCollectives(options.session, sizes, options.runs > 0 ? options.runs : kCollectiveRuns);
}

StatusOr<ModelBench> BenchModel(const Job& job, const Options& options) {
  BRAID_RETURN_IF_ERROR(CheckTimeable(job.session.devices(), options));
  if (job.processes.several() && options.concurrency > 1 && !job.draws.empty()) {
    return Invalid(
        "processes must make their runs in one order, which --concurrency does not keep "
        "for the inputs that --dim draws");
  }
  ModelBench bench{.device = job.session.devices(),
                   .ranks = job.session.ranks(),
                   .timed = {},
                   .load_ms = job.load_ms,
                   .callers = std::max(options.concurrency, 1),
                   .runs_per_second = {}};
  Progress progress("planning and warming up");
  BRAID_ASSIGN_OR_RETURN(Trial trial, Trial::WarmUp(job, bench.callers));
  progress.Set(options.runs > 0 ? "timing " + Counted(options.runs, "run") : "timing");
  BRAID_RETURN_IF_ERROR(trial.Time(TimedBudget(options)));
  bench.plans_built = job.session.plans_built();
  bench.memory = job.session.memory();
  BRAID_ASSIGN_OR_RETURN(bench.timed, trial.Measure());

  bench.first_run_ms = trial.first_run_ms();
  bench.peak_rss_bytes = PeakResidentBytes();
  if (options.concurrency > 0) bench.runs_per_second = trial.runs_per_second();
  if (!options.trace.empty()) BRAID_RETURN_IF_ERROR(trial.Trace(options.trace));
  if (options.profile) {
    progress.Set("profiling");
    BRAID_ASSIGN_OR_RETURN(bench.profile, trial.MakeProfile());
  }
  return bench;
}

StatusOr<BuiltinBench> BenchBuiltins(const Options& options) {
  BuiltinBench bench;
  Progress progress("timing");
  for (const BuiltinGraph& builtin : BuiltinGraphs()) {
    progress.Set(absl::StrCat("timing ", builtin.name));
    BRAID_RETURN_IF_ERROR(Annotate(builtin.name, AddComparison(builtin, options, bench)));
  }
  bench.peak_rss_bytes = PeakResidentBytes();
  return bench;
}

}  // namespace braid::cli
