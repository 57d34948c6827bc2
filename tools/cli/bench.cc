#include "tools/cli/bench.h"

#include <algorithm>
#include <utility>

#include "tools/cli/builtin_graphs.h"
#include "tools/cli/compare.h"
#include "tools/cli/elements.h"
#include "tools/cli/errors.h"
#include "tools/cli/files.h"
#include "tools/cli/inputs.h"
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

// A warm session, and the runs that have been timed on it.
class Trial {
 public:
  static StatusOr<Trial> WarmUp(Session session, TensorMap inputs, int callers) {
    Trial trial(std::move(session), std::move(inputs));
    for (int caller = 0; caller < callers; ++caller) {
      const Stopwatch watch;
      BRAID_ASSIGN_OR_RETURN(TensorMap outputs, trial.session_.Run(trial.inputs_));
      if (caller == 0) trial.first_run_ms_ = watch.ms();
      trial.outputs_.push_back(std::move(outputs));
    }
    const Budget budget = {.runs = 2 * callers, .ms = kWarmUpMs};
    BRAID_RETURN_IF_ERROR(TimeRuns(trial.session_, trial.inputs_, trial.outputs_, budget).status());
    return trial;
  }

  Status Time(Budget budget) {
    BRAID_ASSIGN_OR_RETURN(const Timings timings, TimeRuns(session_, inputs_, outputs_, budget));
    timed_.run_ms.insert(timed_.run_ms.end(), timings.run_ms.begin(), timings.run_ms.end());
    timed_.wall_ms += timings.wall_ms;
    return {};
  }

  StatusOr<Measurement> Measure() const {
    BRAID_ASSIGN_OR_RETURN(const Plan plan, session_.PlanFor(inputs_));
    return Measurement{.median_ms = Percentile(timed_.run_ms, 50),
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
    BRAID_RETURN_IF_ERROR(session_.RunInto(inputs_, outputs(), {.trace = &trace}));
    return WriteFile(path, {trace});
  }

  const std::string& device() const { return session_.devices(); }
  const TensorMap& outputs() const { return outputs_.front(); }
  double first_run_ms() const { return first_run_ms_; }
  double runs_per_second() const {
    return 1000 * static_cast<double>(timed_.run_ms.size()) / timed_.wall_ms;
  }

 private:
  Trial(Session session, TensorMap inputs)
      : session_(std::move(session)), inputs_(std::move(inputs)) {}

  Session session_;
  TensorMap inputs_;
  std::vector<TensorMap> outputs_;  // A set for each caller.
  double first_run_ms_ = 0;
  Timings timed_;
};

Budget TimedBudget(const Options& options) {
  return options.runs > 0 ? Budget{.runs = options.runs} : kDefaultBudget;
}

StatusOr<Session> CreateSessionToTime(const Graph& graph, const Options& options) {
  BRAID_ASSIGN_OR_RETURN(Session session, CreateSession(graph, options));
  if (options.modelled_gpus && IsGpu(session.devices())) {
    return Invalid("refusing to time ", session.devices(),
                   ": it is modelled on the host, so its speed says nothing about a GPU's. Pass "
                   "--device cpu, or use //tools:braid on a GPU");
  }
  return session;
}

StatusOr<Trial> WarmUpOnStreams(const Graph& graph, const TensorMap& inputs, Options options,
                                int streams) {
  options.session.streams = streams;
  BRAID_ASSIGN_OR_RETURN(Session session, CreateSessionToTime(graph, options));
  return Trial::WarmUp(std::move(session), inputs, 1);
}

Status CheckAgreement(const TensorMap& several, const TensorMap& one) {
  for (const auto& [name, expected] : one) {
    const std::string label = absl::StrCat("output \"", name, "\"");
    if (Summarize(expected).nans > 0) return Invalid(label, " holds NaN");
    BRAID_RETURN_IF_ERROR(Annotate(label, Compare(several[name], expected, kAgreement)));
  }
  return {};
}

Status AddComparison(const BuiltinGraph& builtin, const Options& options, BuiltinBench& bench) {
  BRAID_ASSIGN_OR_RETURN(const Graph graph, builtin.build());
  BRAID_ASSIGN_OR_RETURN(const TensorMap inputs, MakeInputs(graph, {}));
  const int streams = options.session.streams > 0 ? options.session.streams : kSeveralStreams;
  BRAID_ASSIGN_OR_RETURN(Trial one, WarmUpOnStreams(graph, inputs, options, 1));
  BRAID_ASSIGN_OR_RETURN(Trial several, WarmUpOnStreams(graph, inputs, options, streams));
  const Budget total = TimedBudget(options);
  for (int round = 0; round < kRounds; ++round) {
    const Budget share = {.runs = (total.runs + round) / kRounds, .ms = total.ms / kRounds};
    BRAID_RETURN_IF_ERROR(one.Time(share));
    BRAID_RETURN_IF_ERROR(several.Time(share));
  }
  StreamComparison comparison{.name = std::string(builtin.name),
                              .description = std::string(builtin.description),
                              .agreement = CheckAgreement(several.outputs(), one.outputs())};
  BRAID_ASSIGN_OR_RETURN(comparison.one, one.Measure());
  BRAID_ASSIGN_OR_RETURN(comparison.several, several.Measure());
  if (builtin.traced && !options.trace.empty()) BRAID_RETURN_IF_ERROR(several.Trace(options.trace));
  bench.device = one.device();
  bench.graphs.push_back(std::move(comparison));
  return {};
}

}  // namespace

StatusOr<ModelBench> BenchModel(const Options& options) {
  ModelBench bench{.callers = std::max(options.concurrency, 1)};
  const Stopwatch reading;
  BRAID_ASSIGN_OR_RETURN(const Graph graph, LoadOnnx(options.model));
  bench.load_ms = reading.ms();
  BRAID_ASSIGN_OR_RETURN(TensorMap inputs, MakeInputs(graph, options.inputs));
  const Stopwatch creating;
  BRAID_ASSIGN_OR_RETURN(Session session, CreateSessionToTime(graph, options));
  bench.load_ms += creating.ms();

  BRAID_ASSIGN_OR_RETURN(Trial trial,
                         Trial::WarmUp(std::move(session), std::move(inputs), bench.callers));
  BRAID_RETURN_IF_ERROR(trial.Time(TimedBudget(options)));
  BRAID_ASSIGN_OR_RETURN(bench.timed, trial.Measure());
  bench.device = trial.device();
  bench.first_run_ms = trial.first_run_ms();
  bench.peak_rss_bytes = PeakResidentBytes();
  if (options.concurrency > 0) bench.runs_per_second = trial.runs_per_second();
  if (!options.trace.empty()) BRAID_RETURN_IF_ERROR(trial.Trace(options.trace));
  return bench;
}

StatusOr<BuiltinBench> BenchBuiltins(const Options& options) {
  BuiltinBench bench;
  for (const BuiltinGraph& builtin : BuiltinGraphs()) {
    BRAID_RETURN_IF_ERROR(Annotate(builtin.name, AddComparison(builtin, options, bench)));
  }
  bench.peak_rss_bytes = PeakResidentBytes();
  return bench;
}

}  // namespace braid::cli
