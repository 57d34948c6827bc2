#include "engine/execute/watchdog.h"

#include <algorithm>
#include <system_error>

#include "engine/execute/run_limits.h"

namespace braid::engine {

Watchdog::~Watchdog() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

absl::Status Watchdog::Watch(FaultSink run, Clock::time_point deadline) {
  const std::scoped_lock lock(mutex_);
  try {
    if (!thread_.joinable()) thread_ = std::thread(&Watchdog::Serve, this);
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(absl::StrCat("could not start a thread: ", error.what()));
  }
  watched_.insert(std::ranges::upper_bound(watched_, deadline, {}, &Watched::deadline),
                  {run, deadline});
  // Otherwise it sleeps until an earlier deadline, so a stream of runs seldom wakes it.
  if (deadline < wakes_at_) changed_.notify_one();
  return absl::OkStatus();
}

void Watchdog::Release(FaultSink run) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(watched_, [&](const Watched& each) { return each.run.word == run.word; });
}

void Watchdog::Serve() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    if (watched_.empty()) {
      wakes_at_ = Clock::time_point::max();
      changed_.wait(lock);
    } else if (const Watched first = watched_.front(); Clock::now() < first.deadline) {
      wakes_at_ = first.deadline;
      changed_.wait_until(lock, NextWake(first.deadline));
    } else {
      first.run.Report(Fault::kOutOfTime);
      watched_.erase(watched_.begin());
    }
  }
}

}  // namespace braid::engine
