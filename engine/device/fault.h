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

  // The run's error words, each 0 or the code of its side's first fault. Host code writes `word`.
  // GPU code writes `gpu_word`, in pinned memory: over PCIe the two sides' atomics do not combine.
  uint32_t* word = nullptr;
  uint32_t step = 0;
  uint32_t* gpu_word = nullptr;  // May be null where no GPU kernel runs.

  constexpr uint32_t Code(Fault fault) const {
    return step << kFaultBits | static_cast<uint32_t>(fault);
  }

  // For host code, from any thread.
  void Report(Fault fault) const {
    if (Any()) return;
    uint32_t none = 0;
    std::atomic_ref(*word).compare_exchange_strong(none, Code(fault), std::memory_order_relaxed);
  }

  // The code of the run's first fault, or 0. The host reports none once it has seen the GPU's.
  uint32_t First() const {
    const uint32_t on_host = std::atomic_ref(*word).load(std::memory_order_relaxed);
    if (on_host != 0 || gpu_word == nullptr) return on_host;
    return std::atomic_ref(*gpu_word).load(std::memory_order_relaxed);
  }

  bool Any() const { return First() != 0; }
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_DEVICE_FAULT_H_
