#ifndef BRAID_ENGINE_EXECUTE_WATCHDOG_H_
#define BRAID_ENGINE_EXECUTE_WATCHDOG_H_

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/core/status.h"
#include "engine/device/fault.h"

namespace braid::engine {

// Reports Fault::kOutOfTime to runs that last too long. Any thread may call it. The first Watch
// starts its thread.
class Watchdog {
 public:
  using Clock = std::chrono::steady_clock;

  // Up to `max_runs` can be watched at once, with no allocation.
  explicit Watchdog(int max_runs) { watched_.reserve(max_runs); }
  ~Watchdog();

  absl::Status Watch(FaultSink run, Clock::time_point deadline);
  // On return the run's error word is left alone.
  void Release(FaultSink run);

 private:
  struct Watched {
    FaultSink run;
    Clock::time_point deadline;
  };

  void Serve();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Watched> watched_;  // By deadline.
  Clock::time_point wakes_at_ = Clock::time_point::max();
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_EXECUTE_WATCHDOG_H_
