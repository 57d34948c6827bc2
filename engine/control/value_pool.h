#ifndef BRAID_ENGINE_CONTROL_VALUE_POOL_H_
#define BRAID_ENGINE_CONTROL_VALUE_POOL_H_

#include <atomic>
#include <cstdint>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <span>

#include "engine/device/device.h"

namespace braid::engine {

// Device memory for the values that pass between segments. A block is used again once the last
// handle to its tensor has gone. That is in stream order, since a segment's streams drain before it
// lets go of its tensors. Any thread may call it.
class ValuePool {
 public:
  // `limit` caps all blocks. Before the pool grows, it frees idle ones down to `idle_limit`.
  ValuePool(Device& device, std::optional<int64_t> limit, int64_t idle_limit)
      : device_(device), limit_(limit), idle_limit_(idle_limit) {}

  // The tensor must not outlive the pool.
  absl::StatusOr<Tensor> Allocate(DType dtype, std::span<const int64_t> shape);

  // Fails if this much more would not fit within the limit.
  absl::Status CheckRoom(int64_t bytes);

  // Takes no lock, so a child of fork() may call it.
  int64_t bytes() const { return held_; }

 private:
  // A block moves between lists without allocating, so a tensor's release cannot fail.
  using Blocks = std::list<Memory>;

  // These need the mutex.
  absl::Status AddIdle(int64_t bytes);
  absl::Status MakeRoom(int64_t bytes);
  void FreeIdleDownTo(int64_t bytes);

  Device& device_;
  const std::optional<int64_t> limit_;
  const int64_t idle_limit_;
  std::mutex mutex_;
  std::map<int64_t, Blocks> idle_;  // By size.
  Blocks in_use_;
  std::atomic<int64_t> held_ = 0;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CONTROL_VALUE_POOL_H_
