#include "engine/execute/enqueuer.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "engine/execute/shortcuts.h"

namespace braid::engine {

absl::Status Enqueuer::UpToCommit(std::optional<void*> stream) {
  if (stream) {
    if (device_.accelerator() == nullptr) {
      return Invalid("a stream was given, but the session runs on ", device_.place().ToString());
    }
    Event& ready = EventOf(frame_.contexts.size());
    BRAID_RETURN_IF_ERROR(
        Annotate("the caller's stream", device_.accelerator()->RecordOn(*stream, ready)));
    for (Context* context : frame_.contexts) BRAID_RETURN_IF_ERROR(context->Wait(ready));
  }
  if (trace_ != nullptr) BRAID_RETURN_IF_ERROR(trace_->Begin(frame_.contexts));
  const Recording* body = RecordedBody();
  // Where no copy is left, the copy stream stays out of the run.
  const bool uploads = !SkipsAll(Phase::kUpload);
  const bool downloads = !SkipsAll(Phase::kDownload);
  if (uploads) BRAID_RETURN_IF_ERROR(Steps(Phase::kUpload, false));
  if (body == nullptr) {
    BRAID_RETURN_IF_ERROR(Steps(Phase::kBody, !uploads));
  } else {
    if (uploads) BRAID_RETURN_IF_ERROR(Join(Role::kCopy));
    BRAID_RETURN_IF_ERROR(body->Replay(*frame_.contexts[Origin()]));
    if (downloads) BRAID_RETURN_IF_ERROR(Fork(Role::kCopy));
  }
  return downloads ? Steps(Phase::kDownload, body != nullptr) : absl::OkStatus();
}

bool Enqueuer::Skips(int task) const {
  const int shortcut = executable_.shortcut_of[task];
  return !frame_.targets.empty() && shortcut != Executable::kNoShortcut &&
         frame_.targets[shortcut] != nullptr;
}

bool Enqueuer::SkipsAll(Phase phase) const {
  // A trace times every step.
  return !frame_.targets.empty() && trace_ == nullptr &&
         std::ranges::all_of(executable_.TasksOf(phase), [&](int task) { return Skips(task); });
}

absl::Status Enqueuer::HoldUp(void* stream) {
  for (size_t own = 0; own < frame_.contexts.size(); ++own) {
    BRAID_RETURN_IF_ERROR(frame_.contexts[own]->Record(EventOf(own)));
    BRAID_RETURN_IF_ERROR(device_.accelerator()->WaitOn(stream, EventOf(own)));
  }
  return absl::OkStatus();
}

absl::Status Enqueuer::Steps(Phase phase, bool after_barrier) {
  const Arrangement& arrangement = *executable_.arrangement;
  const Program& program = executable_.program;
  for (int task : executable_.TasksOf(phase)) {
    Context& context = *frame_.contexts[arrangement.schedule.stream_of[task]];
    for (int awaited : arrangement.waits[task]) {
      if (after_barrier && program.workload.tasks[awaited].phase != phase) continue;
      BRAID_RETURN_IF_ERROR(context.Wait(*frame_.events[executable_.event_of[awaited]]));
    }
    if (trace_ != nullptr) BRAID_RETURN_IF_ERROR(context.Record(trace_->start(task)));
    const Program::Step& step = program.steps[task];
    // A skipped step keeps its waits and its event, through which other steps may be ordered.
    if (!Skips(task)) {
      context.BeginRange(step.label);
      const absl::Cleanup end_range = [&] { context.EndRange(); };
      const absl::Status status = context.Launch(*step.kernel, frame_.args[task]);
      if (!status.ok()) return Annotate(step.label, status);
    }
    if (trace_ != nullptr) BRAID_RETURN_IF_ERROR(context.Record(trace_->end(task)));
    if (const int event = executable_.event_of[task]; event != Executable::kNoEvent) {
      BRAID_RETURN_IF_ERROR(context.Record(*frame_.events[event]));
    }
  }
  return absl::OkStatus();
}

const Recording* Enqueuer::RecordedBody() {
  if (executable_.captures.empty() || !frame_.captures || trace_ != nullptr) return nullptr;
  Executable::Capture& capture = executable_.captures[frame_.index];
  // A shape that comes once is not worth a capture, and libraries finish loading in the first run.
  if (!std::exchange(capture.has_run, true) || capture.IsGivenUp()) {
    return nullptr;
  }
  const bool direct = !frame_.targets.empty();
  if (direct && HasShortBody(executable_)) return nullptr;
  Executable::Recorded& recorded = direct ? capture.direct : capture.staged;
  if (recorded.recording == nullptr || recorded.arena != frame_.arena.get() ||
      recorded.taken != frame_.targets) {
    recorded.recording = nullptr;
    auto recording = device_.accelerator()->Capture(*frame_.contexts[Origin()], [&] {
      return CatchOutOfMemory([&] { return CaptureBody(); });
    });
    // If the fault is a step's own, launching that by itself reports it.
    capture.failures = recording.ok() ? 0 : capture.failures + 1;
    if (capture.IsGivenUp()) {
      executable_.warn(absl::StrCat(
          "running a plan without a CUDA Graph, since three captures in a row have failed: ",
          recording.status().message()));
    }
    recorded.arena = frame_.arena.get();
    recorded.taken = frame_.targets;
    if (recording.ok()) recorded.recording = *std::move(recording);
  }
  return recorded.recording.get();
}

absl::Status Enqueuer::CaptureBody() {
  BRAID_RETURN_IF_ERROR(Fork(Role::kCompute));
  absl::Status status = Steps(Phase::kBody, true);
  status.Update(Join(Role::kCompute));
  return status;
}

size_t Enqueuer::Origin() const {
  const std::vector<Role>& roles = executable_.arrangement->schedule.streams;
  return std::ranges::find(roles, Role::kCompute) - roles.begin();
}

absl::Status Enqueuer::Join(Role role) {
  const size_t origin = Origin();
  for (size_t stream = 0; stream < frame_.contexts.size(); ++stream) {
    if (stream == origin || executable_.arrangement->schedule.streams[stream] != role) continue;
    BRAID_RETURN_IF_ERROR(frame_.contexts[stream]->Record(EventOf(stream)));
    BRAID_RETURN_IF_ERROR(frame_.contexts[origin]->Wait(EventOf(stream)));
  }
  return absl::OkStatus();
}

absl::Status Enqueuer::Fork(Role role) {
  const size_t origin = Origin();
  BRAID_RETURN_IF_ERROR(frame_.contexts[origin]->Record(EventOf(origin)));
  for (size_t stream = 0; stream < frame_.contexts.size(); ++stream) {
    if (stream == origin || executable_.arrangement->schedule.streams[stream] != role) continue;
    BRAID_RETURN_IF_ERROR(frame_.contexts[stream]->Wait(EventOf(origin)));
  }
  return absl::OkStatus();
}

}  // namespace braid::engine
