#ifndef BRAID_ENGINE_SESSION_RUN_QUEUE_H_
#define BRAID_ENGINE_SESSION_RUN_QUEUE_H_

#include <cstdint>
#include <functional>
#include <memory>

#include "braid/session.h"
#include "engine/core/status.h"

namespace braid::engine {

// Starts jobs in order, on threads that it makes as they are needed. Any thread may call it.
class RunQueue {
 public:
  explicit RunQueue(int max_threads);
  RunQueue(const RunQueue&) = delete;
  RunQueue& operator=(const RunQueue&) = delete;

  // Drains it. A job may destroy its own queue.
  ~RunQueue();

  // Fails, and drops the job, only if no thread can be started and the job needs one. An urgent job
  // is one that others may be waiting for: it goes first, and gets a thread even beyond the limit.
  // A job whose `run` ends while it is queued is started then, on a thread that is kept for such
  // jobs, so it must return promptly.
  absl::Status Add(std::function<void()> job, bool urgent = false, const RunOptions& run = {});

  // Starts the threads that a later Add for this run needs.
  absl::Status Reserve(const RunOptions& run);

  // Finishes all jobs but the caller's, and those that they add. Returns how many it has ever had.
  int64_t Drain();

 private:
  struct Shared;

  std::shared_ptr<Shared> shared_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_SESSION_RUN_QUEUE_H_
