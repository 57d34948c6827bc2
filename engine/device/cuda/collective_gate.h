// A collective's kernel holds its GPU until every rank's is running. So two communicators on one
// GPU can deadlock, and so can a call that waits for that GPU while it keeps a peer from launching.
// This gate keeps them apart. Like the GPUs, it is one for the process. Any thread may call it.

#ifndef BRAID_ENGINE_DEVICE_CUDA_COLLECTIVE_GATE_H_
#define BRAID_ENGINE_DEVICE_CUDA_COLLECTIVE_GATE_H_

#include <chrono>
#include <functional>
#include <span>

#include "engine/core/status.h"

namespace braid::cuda {

// Held around calls that can wait for every GPU: allocating, loading code, and starting or closing
// NCCL. Any number of threads may hold one at once, and they nest.
class BlockingCallScope {
 public:
  // Waits until no run has a turn. It fails if a run keeps its turn for longer than its timeout,
  // as one does whose own step makes this call.
  BlockingCallScope();
  BlockingCallScope(const BlockingCallScope&) = delete;
  BlockingCallScope& operator=(const BlockingCallScope&) = delete;
  ~BlockingCallScope();

  const absl::Status& status() const { return status_; }

 private:
  absl::Status status_;
};

// For such a call that frees something. It never waits for a run: during a turn the call is put
// off, and made by the thread that ends the last one.
void ReleaseBetweenTurns(std::function<void()> release);

// Gives a run these GPUs, by index, for its collectives. False if they were not free within
// `patience`. Runs that want the same GPU get it in the order in which they came.
bool TryBeginTurn(std::span<const int> devices, std::chrono::duration<double> patience,
                  std::chrono::duration<double> timeout);
// With the very span that began it, once the run's streams have drained.
void EndTurn(std::span<const int> devices);

}  // namespace braid::cuda

#endif  // BRAID_ENGINE_DEVICE_CUDA_COLLECTIVE_GATE_H_
