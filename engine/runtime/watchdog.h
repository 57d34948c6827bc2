#ifndef BRAID_ENGINE_RUNTIME_WATCHDOG_H_
#define BRAID_ENGINE_RUNTIME_WATCHDOG_H_

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/core/status.h"
#include "engine/device/fault.h"

namespace braid::engine {

// Reports Fault::kOutOfTime to runs that last too long. Any thread may call it.
class Watchdog {
 public:
  // Up to `max_runs` can be watched at once, with no allocation.
  static absl::StatusOr<std::unique_ptr<Watchdog>> Create(std::chrono::duration<double> timeout,
                                                          int max_runs);
  ~Watchdog();

  void Watch(FaultSink run);
  // On return the run's error word is left alone.
  void Release(FaultSink run);

 private:
  using Clock = std::chrono::steady_clock;
  struct Watched {
    FaultSink run;
    Clock::time_point deadline;
  };

  explicit Watchdog(Clock::duration timeout) : timeout_(timeout) {}
  void Serve();

  const Clock::duration timeout_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Watched> watched_;  // By deadline.
  bool idle_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_RUNTIME_WATCHDOG_H_
