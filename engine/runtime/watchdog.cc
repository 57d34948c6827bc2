#include "engine/runtime/watchdog.h"

#include <system_error>
#include <utility>

namespace braid::engine {

absl::StatusOr<std::unique_ptr<Watchdog>> Watchdog::Create(std::chrono::duration<double> timeout,
                                                           int max_runs) {
  std::unique_ptr<Watchdog> watchdog(
      new Watchdog(std::chrono::duration_cast<Clock::duration>(timeout)));
  watchdog->watched_.reserve(max_runs);
  try {
    watchdog->thread_ = std::thread(&Watchdog::Serve, watchdog.get());
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(absl::StrCat("could not start a thread: ", error.what()));
  }
  return watchdog;
}

Watchdog::~Watchdog() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Watchdog::Watch(FaultSink run) {
  const std::scoped_lock lock(mutex_);
  watched_.push_back({run, Clock::now() + timeout_});
  // Otherwise it sleeps until an earlier deadline, so a stream of runs seldom wakes it.
  if (std::exchange(idle_, false)) changed_.notify_one();
}

void Watchdog::Release(FaultSink run) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(watched_, [&](const Watched& each) { return each.run.word == run.word; });
}

void Watchdog::Serve() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    if (watched_.empty()) {
      idle_ = true;
      changed_.wait(lock);
    } else if (const Watched first = watched_.front(); Clock::now() < first.deadline) {
      changed_.wait_until(lock, first.deadline);
    } else {
      first.run.Report(Fault::kOutOfTime);
      watched_.erase(watched_.begin());
    }
  }
}

}  // namespace braid::engine
