#ifndef BRAID_TOOLS_BENCHMARKS_MEASURE_H_
#define BRAID_TOOLS_BENCHMARKS_MEASURE_H_

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <utility>
#include <vector>

namespace braid::benchmarks {

// For a status of either kind. A failure ends the program.
template <class Status>
void Check(const Status& status) {
  if (status.ok()) return;
  std::cerr << "error: " << status.message() << "\n";
  std::exit(2);
}

template <class Result>
auto Must(Result result) {
  Check(result.status());
  return *std::move(result);
}

inline double Median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

// The median milliseconds of each contender. They take turns, so that a drift of the machine
// favours none, and `line_up` brings the ranks together before each.
inline std::vector<double> Race(const std::vector<std::function<void()>>& contenders, int rounds,
                                const std::function<void()>& line_up) {
  using Clock = std::chrono::steady_clock;
  constexpr int kWarmUpRounds = 2;
  std::vector<std::vector<double>> times(contenders.size());
  for (int round = -kWarmUpRounds; round < rounds; ++round) {
    for (size_t i = 0; i < contenders.size(); ++i) {
      line_up();
      const Clock::time_point start = Clock::now();
      contenders[i]();
      const std::chrono::duration<double, std::milli> time = Clock::now() - start;
      if (round >= 0) times[i].push_back(time.count());
    }
  }
  std::vector<double> medians(times.size());
  std::ranges::transform(times, medians.begin(), Median);
  return medians;
}

}  // namespace braid::benchmarks

#endif  // BRAID_TOOLS_BENCHMARKS_MEASURE_H_
