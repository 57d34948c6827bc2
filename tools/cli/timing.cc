#include "tools/cli/timing.h"

#include <algorithm>
#include <atomic>
#include <string>
#include <thread>

#include "absl/strings/numbers.h"
#include "tools/cli/files.h"

namespace braid::cli {

StatusOr<Timings> TimeCallers(size_t callers, Budget budget, const TimedRun& timed_run) {
  const int most = std::max(budget.runs, kMostRunsByTime);
  std::vector<double> samples(most, -1);
  std::vector<Status> statuses(callers);
  std::vector<double> busy_ms(callers);
  std::atomic<int> next = 0;
  const Stopwatch wall;
  const auto call = [&](size_t caller) {
    for (int run = next++; run < budget.runs || (run < most && wall.ms() < budget.ms);
         run = next++) {
      const StatusOr<double> ms = timed_run(caller, run);
      if (!ms.ok()) {
        statuses[caller] = ms.status();
        return;
      }
      samples[run] = *ms;
      busy_ms[caller] += *ms;
    }
  };
  {
    std::vector<std::jthread> others;
    for (size_t caller = 1; caller < callers; ++caller) others.emplace_back(call, caller);
    call(0);
  }
  const double wall_ms = wall.ms();
  for (const Status& status : statuses) BRAID_RETURN_IF_ERROR(status);
  std::erase(samples, -1);
  return Timings{std::move(samples), wall_ms, std::ranges::max(busy_ms)};
}

StatusOr<Timings> TimeRuns(const Session& session, const TensorMap& inputs,
                           const std::vector<TensorMap>& outputs, Budget budget) {
  return TimeCallers(outputs.size(), budget, [&](size_t caller, int /*run*/) -> StatusOr<double> {
    const Stopwatch watch;
    BRAID_RETURN_IF_ERROR(session.RunInto(inputs, outputs[caller]));
    return watch.ms();
  });
}

double Percentile(std::vector<double> samples, int percent) {
  const int64_t rank = (std::ssize(samples) * percent + 99) / 100;
  const auto chosen = samples.begin() + std::max<int64_t>(rank - 1, 0);
  std::ranges::nth_element(samples, chosen);
  return *chosen;
}

int64_t PeakResidentBytes() {
  // getrusage would also count the process that this one was forked from.
  constexpr std::string_view kKey = "VmHWM:";
  const StatusOr<std::string> text = ReadFile("/proc/self/status");
  const size_t found = text.ok() ? text->find(kKey) : std::string::npos;
  if (found == std::string::npos) return 0;
  const std::string_view rest = std::string_view(*text).substr(found + kKey.size());
  int64_t kibibytes = 0;
  return absl::SimpleAtoi(rest.substr(0, rest.find("kB")), &kibibytes) ? kibibytes * 1024 : 0;
}

}  // namespace braid::cli
