#ifndef BRAID_TOOLS_CLI_BENCH_H_
#define BRAID_TOOLS_CLI_BENCH_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "braid/braid.h"
#include "tools/cli/job.h"
#include "tools/cli/options.h"

namespace braid::cli {

// Fails for a GPU that is only modelled.
Status CheckTimeable(std::string_view devices, const Options& options);

// One session's timed runs.
struct Measurement {
  double mean_ms = 0;
  double median_ms = 0;
  double p90_ms = 0;
  double p99_ms = 0;
  double min_ms = 0;
  int64_t runs = 0;
  int streams = 0;  // The compute streams of the plan.
  int64_t arena_bytes = 0;
};

struct ModelBench {
  std::string device;
  int ranks = 1;
  Measurement timed;
  double load_ms = 0;       // Reading the model and creating the session.
  double first_run_ms = 0;  // This includes planning.
  int64_t peak_rss_bytes = 0;
  int64_t plans_built = 0;  // By all runs, the warm-up included.
  MemoryUsage memory = {};
  int callers = 1;
  std::optional<double> runs_per_second;  // Only under --concurrency.
  std::optional<Profile> profile = {};    // Only under --profile.
};

StatusOr<ModelBench> BenchModel(const Job& job, const Options& options);

StatusOr<std::vector<CollectiveTiming>> BenchCollectives(const Options& options);

struct StreamComparison {
  std::string name;
  std::string description;
  Measurement one;
  Measurement several;
  Status agreement;  // Of the outputs of the last run on each side.
  // Runs a second from several callers, with one run in flight and with a stream for each caller.
  int callers = 0;
  double in_turn = 0;
  double side_by_side = 0;

  double speedup() const { return one.median_ms / several.median_ms; }
};

struct BuiltinBench {
  std::string device;
  std::vector<StreamComparison> graphs;
  int64_t peak_rss_bytes = 0;
};

// Times each built-in graph on one stream and on several.
StatusOr<BuiltinBench> BenchBuiltins(const Options& options);

}  // namespace braid::cli

#endif  // BRAID_TOOLS_CLI_BENCH_H_
