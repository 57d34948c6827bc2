#ifndef BRAID_ENGINE_CONTROL_VALUE_POOL_H_
#define BRAID_ENGINE_CONTROL_VALUE_POOL_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "engine/device/device.h"

namespace braid::engine {

// Device memory for the values that pass between segments. A block is used again once the last
// handle to its tensor has gone. That is in stream order, since a segment's streams drain before it
// lets go of its tensors. Any thread may call it.
class ValuePool {
 public:
  ValuePool(Device& device, std::optional<int64_t> limit) : device_(device), limit_(limit) {}

  // The tensor must not outlive the pool.
  absl::StatusOr<Tensor> Allocate(DType dtype, std::span<const int64_t> shape);

  // Fails if this much more would not fit within the limit.
  absl::Status CheckRoom(int64_t bytes);

  // Takes no lock, so a child of fork() may call it.
  int64_t bytes() const { return held_; }

 private:
  struct Block {
    Memory memory;
    int64_t bytes = 0;
    bool in_use = false;
  };

  // These need the mutex.
  absl::StatusOr<Block*> Take(int64_t bytes);
  absl::Status MakeRoom(int64_t bytes);
  void FreeIdle();

  Device& device_;
  const std::optional<int64_t> limit_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Block>> blocks_;
  std::atomic<int64_t> held_ = 0;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CONTROL_VALUE_POOL_H_
