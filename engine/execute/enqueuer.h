#ifndef BRAID_ENGINE_EXECUTE_ENQUEUER_H_
#define BRAID_ENGINE_EXECUTE_ENQUEUER_H_

#include <cstddef>
#include <optional>

#include "engine/execute/executable.h"
#include "engine/execute/frame.h"
#include "engine/execute/trace.h"

namespace braid::engine {

// Queues one run's steps on the contexts of a frame that is equipped for it. After any call, failed
// or not, those must be drained before the frame is used again.
class Enqueuer {
 public:
  // Those of the plan's waits, one for each stream, and one for the caller's.
  static size_t EventsFor(const Executable& executable) {
    return executable.events + executable.arrangement->schedule.streams.size() + 1;
  }

  // `trace` may be null. With one, each step is launched by itself.
  Enqueuer(Device& device, const Executable& executable, Frame& frame, const Trace* trace)
      : device_(device), executable_(executable), frame_(frame), trace_(trace) {}

  // Every phase before Phase::kCommit, after what is queued on a stream of the caller's.
  absl::Status UpToCommit(std::optional<void*> stream);
  // Makes a stream of the caller's wait for all that is queued.
  absl::Status HoldUp(void* stream);
  // Only once the rest has drained.
  absl::Status Commit() { return Steps(Phase::kCommit, /*after_barrier=*/true); }

 private:
  // With `after_barrier`, the streams already follow all earlier phases, and need not wait for
  // them.
  absl::Status Steps(Phase phase, bool after_barrier);

  bool Skips(int task) const;
  // Whether shortcuts leave nothing of a phase.
  bool SkipsAll(Phase phase) const;

  // The body's recording, which this may make now. Null if its steps are to be launched one by one.
  const Recording* RecordedBody();
  absl::Status CaptureBody();

  size_t Origin() const;
  // Make the origin wait for the other streams of a role, or those for the origin.
  absl::Status Join(Role role);
  absl::Status Fork(Role role);
  Event& EventOf(size_t stream) const { return *frame_.events[executable_.events + stream]; }

  Device& device_;
  const Executable& executable_;
  Frame& frame_;
  const Trace* const trace_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_EXECUTE_ENQUEUER_H_
