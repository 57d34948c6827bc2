#ifndef BRAID_COMM_NCCL_PAUSE_H_
#define BRAID_COMM_NCCL_PAUSE_H_

#include <algorithm>
#include <chrono>
#include <thread>

namespace braid::nccl {

using Clock = std::chrono::steady_clock;

// Spaces the polls of one wait. NCCL hands every call to a thread of its own, so a short wait is
// the rule, and a sleep would overshoot it. A long one sleeps for a small share of its length.
class Pause {
 public:
  Clock::duration waited() const { return Clock::now() - start_; }

  void operator()() const {
    const Clock::duration so_far = waited();
    if (so_far < kSpin) return std::this_thread::yield();
    std::this_thread::sleep_for(std::min<Clock::duration>(so_far / 16, kLongestSleep));
  }

 private:
  static constexpr std::chrono::microseconds kSpin{300};
  static constexpr std::chrono::milliseconds kLongestSleep{5};

  Clock::time_point start_ = Clock::now();
};

}  // namespace braid::nccl

#endif  // BRAID_COMM_NCCL_PAUSE_H_
