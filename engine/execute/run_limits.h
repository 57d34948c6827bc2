// What ends a run early: its stop token, its deadline and its session's timeout. Every wait of a
// run goes through here, so that each of them ends with it.

#ifndef BRAID_ENGINE_EXECUTE_RUN_LIMITS_H_
#define BRAID_ENGINE_EXECUTE_RUN_LIMITS_H_

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>

#include "braid/session.h"
#include "engine/core/status.h"

namespace braid::engine {

using RunClock = std::chrono::steady_clock;

absl::Status Cancelled();
absl::Status OutOfTime();

// Fails if a run with these options has been cancelled or is past its deadline.
absl::Status CheckNotEnded(const RunOptions& options);

inline bool CanEndEarly(const RunOptions& options) {
  return options.deadline || options.stop.stop_possible();
}

// A run's options, whose `deadline` also covers the session's timeout once that has started.
class RunRequest : public RunOptions {
 public:
  RunRequest() = default;
  RunRequest(const RunOptions& options) : RunOptions(options), own_deadline_(options.deadline) {}

  // The timeout counts from the first call.
  void StartTimeout(std::optional<std::chrono::duration<double>> timeout);
  // Takes the time since `start` off the timeout's count. The caller's own deadline stays.
  void ExcuseTimeSince(RunClock::time_point start);
  // The options as the caller gave them.
  RunOptions WithoutTimeout() const;

  // False for a run whose shapes are too seldom the same to be worth a place in the cache, or a
  // CUDA Graph.
  bool recurs = true;

 private:
  void TimeOutAt(RunClock::time_point end);

  std::optional<RunClock::time_point> own_deadline_;
  std::optional<RunClock::time_point> times_out_;
};

// When to wake for a deadline. A wait for a time near the clock's end overflows, and returns at
// once.
inline RunClock::time_point NextWake(RunClock::time_point deadline) {
  return std::min(deadline, RunClock::now() + std::chrono::hours(24));
}

// Waits until `ready`, and fails if the run ends first. It allocates nothing.
template <class Ready>
absl::Status WaitUnlessEnded(std::condition_variable_any& changed,
                             std::unique_lock<std::mutex>& lock, const RunOptions& options,
                             const Ready& ready) {
  while (!ready()) {
    BRAID_RETURN_IF_ERROR(CheckNotEnded(options));
    if (options.deadline
            ? changed.wait_until(lock, options.stop, NextWake(*options.deadline), ready)
            : changed.wait(lock, options.stop, ready)) {
      break;
    }
  }
  return absl::OkStatus();
}

// A mutex that may be held for long, and for which a run stops waiting when it ends.
class RunMutex {
 public:
  using Lock = std::unique_lock<RunMutex>;

  absl::StatusOr<Lock> LockFor(const RunOptions& options);

  void lock() { Acquire({}).IgnoreError(); }
  void unlock();

 private:
  absl::Status Acquire(const RunOptions& options);

  std::mutex mutex_;
  std::condition_variable_any released_;
  bool held_ = false;
};

// Calls `plan` with the mutex held. The run's timeout counts the wait, but not its own planning.
template <class Work>
auto PlanInTurn(RunMutex& mutex, RunRequest& request, const Work& plan) -> decltype(plan()) {
  BRAID_ASSIGN_OR_RETURN(const RunMutex::Lock turn, mutex.LockFor(request));
  const RunClock::time_point start = RunClock::now();
  auto result = plan();
  request.ExcuseTimeSince(start);
  return result;
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_EXECUTE_RUN_LIMITS_H_
