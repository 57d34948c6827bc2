#ifndef BRAID_ENGINE_EXECUTE_EXECUTOR_H_
#define BRAID_ENGINE_EXECUTE_EXECUTOR_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "braid/session.h"
#include "engine/device/context_pool.h"
#include "engine/execute/executable.h"
#include "engine/execute/frame.h"
#include "engine/execute/timeline.h"
#include "engine/execute/watchdog.h"
#include "engine/lower/link.h"

namespace braid::engine {

// The most compute streams that a plan may have.
inline constexpr int kMaxStreams = 64;

// Replays executables on one device. Any thread may call it, each with a frame of its own.
class Executor {
 public:
  // The link may be null, and must outlive this.
  Executor(Device& device, int max_frames, std::optional<int64_t> memory_limit,
           Link* link = nullptr)
      : device_(device),
        link_(link),
        max_frames_(max_frames),
        watchdog_(kPriorities * max_frames),
        frames_(device, max_frames, memory_limit) {}

  // See FramePool::Acquire.
  FramePool::Lease Lease() { return frames_.Acquire(); }
  absl::StatusOr<FramePool::Lease> Lease(const RunOptions& run) { return frames_.Acquire(run); }
  int64_t arena_bytes() { return frames_.arena_bytes(); }

  // Gives the frame the memory, events and streams that the executable needs.
  absl::Status Reserve(const Executable& executable, Frame& frame, const RunOptions& run = {});

  // Runs on the tensors of the frame's binding. It returns when all queued work has drained, after
  // a failure too. State changes only if every other step succeeded. It is traced if there is a
  // `timeline`, whatever the options say.
  absl::Status Run(const Executable& executable, Frame& frame, const RunOptions& options = {},
                   Timeline* timeline = nullptr);

  // Run in three stages, between which ranks agree to go on. Allocate does all that allocates, and
  // Commit changes state and delivers the outputs. `trace` may be null. The next run that
  // communicates may begin once `on_enqueued` has been called.
  absl::Status Allocate(const Executable& executable, Frame& frame, const RunOptions& run = {});
  absl::Status EnqueueAndWait(
      const Executable& executable, Frame& frame, const Trace* trace, const RunOptions& options,
      absl::FunctionRef<void()> on_enqueued = [] {});
  absl::Status Commit(const Executable& executable, Frame& frame, const Trace* trace);
  // Blocks until a stream of the caller's has done what it holds now. No run may be under way.
  absl::Status AwaitStream(void* stream);

  // Run in two halves, for an accelerator and a program that assigns no state. Start only enqueues,
  // between what the options' `stream` holds now and what it gets later. If it succeeds, Finish
  // must follow, on any thread.
  absl::Status Start(const Executable& executable, Frame& frame, const RunOptions& options);
  absl::Status Finish(const Executable& executable, Frame& frame);

 private:
  absl::Status InOrderOfRuns(const Executable& executable, const Frame& frame,
                             absl::FunctionRef<absl::Status()> enqueue);
  absl::Status Drain(const Executable& executable, Frame& frame, absl::Status enqueued);

  Device& device_;
  Link* const link_;
  const int max_frames_;
  // Each run's collectives wait for the event that follows those of the run before. There are more
  // events than runs in flight, so none is recorded again while it is awaited.
  std::vector<std::unique_ptr<Event>> after_collectives_;
  size_t runs_with_collectives_ = 0;
  Watchdog watchdog_;
  ContextPool contexts_;
  FramePool frames_;
};

// The task to blame for the fault of a run that has drained, if there is one.
std::optional<size_t> FaultyTask(const Frame& frame);

// New tensors for a program's outputs.
absl::StatusOr<TensorMap> AllocateOutputs(const Program& program);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_EXECUTE_EXECUTOR_H_
