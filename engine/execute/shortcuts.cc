#include "engine/execute/shortcuts.h"

#include <algorithm>
#include <cstdint>

#include "engine/core/host_tensor.h"

namespace braid::engine {
namespace {

// Each direct capture makes the next one wait this many times as long, so that buffers which
// settle and then move again cost few captures.
constexpr int64_t kPatienceGrowth = 8;

std::byte* TargetOf(const Executable& executable, Place place, const Frame& frame,
                    const Executable::Shortcut& shortcut) {
  const Program& program = executable.program;
  const bool is_input = program.workload.storages[shortcut.port].kind == BufferKind::kInput;
  const Tensor& given = (is_input ? frame.binding.inputs()
                                  : frame.binding.outputs())[program.homes[shortcut.port].index];
  if (given.is_on_host() || TensorAccess::PlaceOf(given) != place) return nullptr;
  std::byte* target = frame.bases[shortcut.port] + shortcut.offset;
  // Libraries choose their kernels by alignment, so with less than the arena's the bits could
  // differ.
  return reinterpret_cast<uintptr_t>(target) % kScratchAlignment == 0 ? target : nullptr;
}

// A CUDA Graph keeps the addresses that it was captured with, so it can take shortcuts only to
// buffers that stay.
bool SuitsCapture(const Executable& executable, const Frame& frame) {
  if (executable.captures.empty() || HasShortBody(executable)) return true;
  Executable::Capture& capture = executable.captures[frame.index];
  capture.repeats = capture.offered == frame.targets ? capture.repeats + 1 : 0;
  capture.offered = frame.targets;
  if (frame.targets.empty() || !capture.has_run || capture.IsGivenUp()) return true;
  if (capture.direct.taken == frame.targets) return true;
  if (capture.repeats < capture.patience) return false;
  capture.patience *= kPatienceGrowth;
  capture.direct.recording = nullptr;
  capture.direct.taken = frame.targets;
  return true;
}

}  // namespace

std::vector<Executable::Shortcut> FindShortcuts(const Workload& workload) {
  std::vector<Executable::Shortcut> shortcuts;
  std::vector<bool> claimed(workload.storages.size());
  for (int index = 0; index < std::ssize(workload.tasks); ++index) {
    const Task& task = workload.tasks[index];
    const bool uploads = task.phase == Phase::kUpload && task.op == kUploadOp;
    if (!uploads && (task.phase != Phase::kDownload || task.op != kDownloadOp)) continue;
    const Use& inner = (uploads ? task.writes : task.reads).front();
    const Use& outer = (uploads ? task.reads : task.writes).front();
    const Storage& storage = workload.storages[inner.storage];
    if (storage.kind != BufferKind::kTemporary || storage.on_host || claimed[inner.storage] ||
        inner.bytes != storage.bytes) {
      continue;
    }
    claimed[inner.storage] = true;
    shortcuts.push_back({index, inner.storage, outer.storage, outer.offset});
  }
  return shortcuts;
}

bool HasShortBody(const Executable& executable) {
  return executable.TasksOf(Phase::kBody).size() <= 2;
}

void TakeShortcuts(const Executable& executable, Place place, Frame& frame) {
  frame.targets.clear();
  if (executable.shortcuts.empty()) return;
  for (const Executable::Shortcut& shortcut : executable.shortcuts) {
    frame.targets.push_back(TargetOf(executable, place, frame, shortcut));
  }
  if (std::ranges::count(frame.targets, nullptr) == std::ssize(frame.targets))
    frame.targets.clear();
  if (!SuitsCapture(executable, frame)) frame.targets.clear();
  for (size_t i = 0; i < frame.targets.size(); ++i) {
    if (frame.targets[i] != nullptr)
      frame.bases[executable.shortcuts[i].temporary] = frame.targets[i];
  }
}

}  // namespace braid::engine
