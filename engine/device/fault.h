// How a kernel reports bad data without trapping. Device code includes this too.

#ifndef BRAID_ENGINE_DEVICE_FAULT_H_
#define BRAID_ENGINE_DEVICE_FAULT_H_

#include <atomic>
#include <cstdint>

namespace braid::engine {

enum class Fault : uint32_t {
  kIndexOutOfRange = 1,
  kDivisionByZero = 2,
  kLaunchFailed = 3,
  kOutOfTime = 4,
  kBadValue = 5,
  kCancelled = 6,
};

struct FaultSink {
  static constexpr uint32_t kFaultBits = 4;

  // The run's error word, which host and device can both reach: 0, or the first fault's code.
  uint32_t* word = nullptr;
  uint32_t step = 0;

  constexpr uint32_t Code(Fault fault) const {
    return step << kFaultBits | static_cast<uint32_t>(fault);
  }

  // For host code, from any thread. Device code does the same with its own compare-and-swap.
  void Report(Fault fault) const {
    uint32_t none = 0;
    std::atomic_ref(*word).compare_exchange_strong(none, Code(fault), std::memory_order_relaxed);
  }

  bool Any() const { return std::atomic_ref(*word).load(std::memory_order_relaxed) != 0; }
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_DEVICE_FAULT_H_
