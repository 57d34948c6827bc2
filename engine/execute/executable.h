#ifndef BRAID_ENGINE_EXECUTE_EXECUTABLE_H_
#define BRAID_ENGINE_EXECUTE_EXECUTABLE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "engine/lower/program.h"
#include "engine/plan/plan.h"
#include "engine/plan/workload.h"

namespace braid::engine {

// A program with its streams, waits and offsets: all that a run replays. Runs share it.
struct Executable {
  static constexpr int kNoEvent = -1;
  static constexpr int kNoShortcut = -1;

  Executable(Program lowered, std::shared_ptr<const Arrangement> decided);

  // The form that the verifier and people read.
  Plan Describe(const Device& device) const;
  int64_t arena_bytes() const { return arrangement->placement.arena_bytes; }

  // The tasks of a phase, in the order in which they are enqueued.
  std::span<const int> TasksOf(Phase phase) const;

  // An Upload or a Download that is not needed if the caller's memory can stand in for the
  // temporary at its other end.
  struct Shortcut {
    int task = 0;
    int temporary = 0;
    int port = 0;        // The storage of the input or the output.
    int64_t offset = 0;  // Within that.
  };

  // By shortcut: the caller's memory, or null where the copy is made. Empty if all are made.
  using Targets = std::vector<std::byte*>;

  // A recording of the body, and the memory that it points into.
  struct Recorded {
    const std::byte* arena = nullptr;
    Targets taken;
    std::unique_ptr<Recording> recording;
  };

  // The body as one frame has captured it.
  struct Capture {
    // Another thread can spoil a capture, by synchronizing the device, so one failure proves
    // little.
    bool IsGivenUp() const { return failures == 3; }

    bool has_run = false;
    int failures = 0;
    Recorded staged;  // Takes no shortcut, so it serves any buffers.
    Recorded direct;
    Targets offered;       // By the latest run.
    int64_t repeats = 0;   // Of that, in a row.
    int64_t patience = 1;  // The repeats that earn a new direct recording.
  };

  Program program;
  std::shared_ptr<const Arrangement> arrangement;
  std::vector<int> event_of;  // By task: the event that marks its end, if any task waits for it.
  int events = 0;
  std::vector<Shortcut> shortcuts;  // None shares its temporary with another.
  std::vector<int> shortcut_of;     // By task.
  size_t operands = 0;              // The inputs and outputs of all steps.
  // By frame, and each only for the run that holds that frame. Empty if the body is never captured.
  mutable std::vector<Capture> captures;
  std::function<void(std::string_view)> warn;  // Set where there are captures.
};

// Fails unless the verifier accepts the plan.
absl::StatusOr<Executable> MakeVerified(Program program,
                                        std::shared_ptr<const Arrangement> arrangement,
                                        const Device& device);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_EXECUTE_EXECUTABLE_H_
