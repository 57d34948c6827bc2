#ifndef BRAID_TOOLS_CLI_TIMING_H_
#define BRAID_TOOLS_CLI_TIMING_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <vector>

#include "braid/braid.h"

namespace braid::cli {

class Stopwatch {
 public:
  double ms() const {
    return std::chrono::duration<double, std::milli>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_ = Clock::now();
};

// Bounds the samples that a time budget collects from a tiny graph.
inline constexpr int kMostRunsByTime = 10'000;

// Runs go on until both minimums are met.
struct Budget {
  int runs = 1;
  double ms = 0;
};

struct Timings {
  std::vector<double> run_ms;
  double wall_ms = 0;
  double busiest_ms = 0;  // The most that one caller's runs add up to.
};

// Makes one caller's run of that number, and gives the milliseconds that count.
using TimedRun = std::function<StatusOr<double>(size_t caller, int run)>;

// Spends the budget on several callers, all calling at once.
StatusOr<Timings> TimeCallers(size_t callers, Budget budget, const TimedRun& timed_run);

// Times runs by one caller for each set of output buffers, all calling at once.
StatusOr<Timings> TimeRuns(const Session& session, const TensorMap& inputs,
                           const std::vector<TensorMap>& outputs, Budget budget);

// The least sample that `percent` of the samples do not exceed. There must be one.
double Percentile(std::vector<double> samples, int percent);

// The most memory that this process has had resident, or 0 if the system does not say.
int64_t PeakResidentBytes();

}  // namespace braid::cli

#endif  // BRAID_TOOLS_CLI_TIMING_H_
