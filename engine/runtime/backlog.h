#ifndef BRAID_ENGINE_RUNTIME_BACKLOG_H_
#define BRAID_ENGINE_RUNTIME_BACKLOG_H_

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <limits>
#include <mutex>
#include <utility>

namespace braid::engine {

// Runs that were queued and must happen in order, before any that is asked for later. Whoever needs
// one done does it, so a caller never waits for a thread that may be waiting for it. Any thread may
// call it.
class Backlog {
 public:
  // Returns the run's number. It must not throw, or call this backlog.
  int64_t Add(std::function<void()> run) {
    const std::scoped_lock lock(mutex_);
    waiting_.push_back(std::move(run));
    return ++added_;
  }

  // Returns when the runs up to `number` are done, or else all that have been added.
  void CatchUp(int64_t number = std::numeric_limits<int64_t>::max()) {
    std::unique_lock lock(mutex_);
    number = std::min(number, added_);
    if (done_ >= number) return;
    lock.unlock();
    const std::scoped_lock turn(turn_);
    for (lock.lock(); done_ < number; ++done_) {
      const std::function<void()> run = std::move(waiting_.front());
      waiting_.pop_front();
      lock.unlock();
      run();
      lock.lock();
    }
  }

 private:
  std::mutex turn_;
  std::mutex mutex_;
  std::deque<std::function<void()>> waiting_;
  int64_t added_ = 0;
  int64_t done_ = 0;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_RUNTIME_BACKLOG_H_
