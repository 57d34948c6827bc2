#include "engine/core/fork.h"

#include <pthread.h>

#include <atomic>

#include "absl/strings/str_cat.h"

namespace braid::engine {
namespace {

constexpr int kForking = -1;

// fork() belongs to the process, so these do too.
constinit std::atomic<int> forks_so_far = 0;  // Between the program's start and this process.
constinit std::atomic<int> fork_delays = 0;   // Threads at a ForkSafeMutex, or kForking.

void AwaitDelays() {
  for (int seen = 0; !fork_delays.compare_exchange_strong(seen, kForking); seen = 0) {
    fork_delays.wait(seen);
  }
}

void AllowDelays() {
  fork_delays = 0;
  fork_delays.notify_all();
}

[[gnu::constructor]] void WatchForks() {
  pthread_atfork(AwaitDelays, AllowDelays, [] {
    ++forks_so_far;
    fork_delays = 0;
  });
}

}  // namespace

ProcessMark::ProcessMark() : forks_(forks_so_far) {}

bool ProcessMark::inherited() const { return forks_ != forks_so_far; }

absl::Status ProcessMark::Check(const char* owner) const {
  if (!inherited()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("the ", owner, " belongs to the process that called fork(), and has no threads ",
                   "in this child: create a new one after the fork"));
}

void ForkSafeMutex::lock() {
  for (int seen = fork_delays;; seen = fork_delays) {
    if (seen == kForking) {
      fork_delays.wait(seen);
    } else if (fork_delays.compare_exchange_weak(seen, seen + 1)) {
      break;
    }
  }
  mutex_.lock();
}

void ForkSafeMutex::unlock() {
  mutex_.unlock();
  if (--fork_delays == 0) fork_delays.notify_all();
}

}  // namespace braid::engine
