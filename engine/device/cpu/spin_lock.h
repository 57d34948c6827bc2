#ifndef BRAID_ENGINE_DEVICE_CPU_SPIN_LOCK_H_
#define BRAID_ENGINE_DEVICE_CPU_SPIN_LOCK_H_

#include <atomic>
#include <thread>

namespace braid::engine {

// One turn of a busy wait. A long wait means that the other side has lost its core, so yield ours.
class Backoff {
 public:
  void Pause() {
    if (++turns_ % kTurnsPerYield == 0) {
      std::this_thread::yield();
    } else {
#if defined(__x86_64__)
      __builtin_ia32_pause();
#endif
    }
  }

 private:
  static constexpr unsigned kTurnsPerYield = 256;

  unsigned turns_ = 0;
};

// For sections of a few instructions, where a sleep in the kernel would cost more than the step.
class SpinLock {
 public:
  void lock() {
    Backoff backoff;
    while (held_.exchange(true, std::memory_order_acquire)) {
      while (held_.load(std::memory_order_relaxed)) backoff.Pause();
    }
  }

  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_ = false;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_DEVICE_CPU_SPIN_LOCK_H_
