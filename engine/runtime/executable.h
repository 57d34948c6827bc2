#ifndef BRAID_ENGINE_RUNTIME_EXECUTABLE_H_
#define BRAID_ENGINE_RUNTIME_EXECUTABLE_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "engine/plan/plan.h"
#include "engine/plan/workload.h"
#include "engine/runtime/program.h"

namespace braid::engine {

// A program with its streams, waits and offsets: all that a run replays. Runs share it.
struct Executable {
  static constexpr int kNoEvent = -1;

  Executable(Program lowered, std::shared_ptr<const Arrangement> decided);

  // The form that the verifier and people read.
  Plan Describe(const Device& device) const;
  int64_t arena_bytes() const { return arrangement->placement.arena_bytes; }

  // The tasks of a phase, in the order in which they are enqueued.
  std::span<const int> TasksOf(Phase phase) const;

  // The body as one frame has captured it.
  struct Capture {
    bool has_run = false;
    int failures = 0;
    const std::byte* arena = nullptr;  // Which the recording points into.
    std::unique_ptr<Recording> recording;
  };

  Program program;
  std::shared_ptr<const Arrangement> arrangement;
  std::vector<int> event_of;  // By task: the event that marks its end, if any task waits for it.
  int events = 0;
  size_t operands = 0;  // The inputs and outputs of all steps.
  // By frame, and each only for the run that holds that frame. Empty if the body is never captured.
  mutable std::vector<Capture> captures;
};

// Fails unless the verifier accepts the plan.
absl::StatusOr<Executable> MakeVerified(Program program,
                                        std::shared_ptr<const Arrangement> arrangement,
                                        const Device& device);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_RUNTIME_EXECUTABLE_H_
