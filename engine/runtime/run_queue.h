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

  // Fails, and drops the job, only if there is no thread and none can be started.
  absl::Status Add(std::function<void()> job);

 private:
  struct Shared;

  std::shared_ptr<Shared> shared_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_RUNTIME_RUN_QUEUE_H_
