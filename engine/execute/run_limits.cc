#include "engine/execute/run_limits.h"

#include <algorithm>

namespace braid::engine {

absl::Status Cancelled() { return absl::CancelledError("the run was cancelled"); }

absl::Status OutOfTime() {
  return absl::DeadlineExceededError("the run took longer than its timeout");
}

absl::Status CheckNotEnded(const RunOptions& options) {
  if (options.stop.stop_requested()) return Cancelled();
  return options.deadline && RunClock::now() >= *options.deadline ? OutOfTime() : absl::OkStatus();
}

void RunRequest::StartTimeout(std::optional<std::chrono::duration<double>> timeout) {
  if (!timeout || times_out_) return;
  TimeOutAt(RunClock::now() + std::chrono::duration_cast<RunClock::duration>(*timeout));
}

void RunRequest::ExcuseTimeSince(RunClock::time_point start) {
  if (times_out_) TimeOutAt(*times_out_ + (RunClock::now() - start));
}

RunOptions RunRequest::WithoutTimeout() const {
  RunOptions options = static_cast<const RunOptions&>(*this);
  options.deadline = own_deadline_;
  return options;
}

void RunRequest::TimeOutAt(RunClock::time_point end) {
  times_out_ = end;
  deadline = std::min(end, own_deadline_.value_or(end));
}

absl::Status RunMutex::Acquire(const RunOptions& options) {
  std::unique_lock lock(mutex_);
  BRAID_RETURN_IF_ERROR(WaitUnlessEnded(released_, lock, options, [&] { return !held_; }));
  held_ = true;
  return absl::OkStatus();
}

absl::StatusOr<RunMutex::Lock> RunMutex::LockFor(const RunOptions& options) {
  BRAID_RETURN_IF_ERROR(Acquire(options));
  return Lock(*this, std::adopt_lock);
}

void RunMutex::unlock() {
  const std::scoped_lock lock(mutex_);
  held_ = false;
  released_.notify_all();
}

}  // namespace braid::engine
