#ifndef BRAID_ENGINE_RUNTIME_RUN_QUEUE_H_
#define BRAID_ENGINE_RUNTIME_RUN_QUEUE_H_

#include <functional>
#include <memory>

#include "engine/core/status.h"

namespace braid::engine {

// Starts jobs in order, on threads that it makes as they are needed. Any thread may call it.
class RunQueue {
 public:
  explicit RunQueue(int max_threads);
  RunQueue(const RunQueue&) = delete;
  RunQueue& operator=(const RunQueue&) = delete;

  // Finishes all jobs, and those that they add. A job may destroy its own queue.
  ~RunQueue();

  // Fails, and drops the job, only if no thread can be started and the job needs one. An urgent job
  // is one that others may be waiting for: it goes first, and gets a thread even beyond the limit.
  absl::Status Add(std::function<void()> job, bool urgent = false);

 private:
  struct Shared;

  std::shared_ptr<Shared> shared_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_RUNTIME_RUN_QUEUE_H_
