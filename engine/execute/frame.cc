#include "engine/execute/frame.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/cleanup/cleanup.h"

namespace braid::engine {
namespace {

// Pages that are new cost more to touch than a small model takes to run, so an arena of this size
// reserves addresses to grow into.
constexpr int64_t kLeastRoomyArena = int64_t{2} << 20;
constexpr int64_t kMostSpareBytes = int64_t{256} << 20;

}  // namespace

FramePool::FramePool(Device& device, int max_frames, std::optional<int64_t> memory_limit)
    : device_(device),
      max_frames_(max_frames),
      memory_limit_(memory_limit.value_or(std::numeric_limits<int64_t>::max())),
      leaves_room_(!memory_limit && device.traits().commits_memory_lazily) {
  // Release must not fail.
  idle_.reserve(size_t{kPriorities} * max_frames);
}

absl::StatusOr<FramePool::Lease> FramePool::Acquire(const RunOptions& run) {
  std::unique_lock lock(mutex_);
  const bool is_urgent = run.priority == Priority::kUrgent;
  const auto suits = [&](const auto& frame) { return frame->is_urgent == is_urgent; };
  BRAID_RETURN_IF_ERROR(WaitUnlessEnded(changed_, lock, run, [&] {
    return (is_urgent || starved_ == 0) && (std::ranges::any_of(idle_, suits) ||
                                            std::ranges::count_if(frames_, suits) < max_frames_);
  }));
  const auto warmest = std::find_if(idle_.rbegin(), idle_.rend(), suits);
  if (warmest == idle_.rend()) {
    frames_.push_back(std::make_unique<Frame>());
    frames_.back()->index = static_cast<int>(frames_.size()) - 1;
    frames_.back()->is_urgent = is_urgent;
    return Lease(frames_.back().get(), {this});
  }
  Frame* const frame = *warmest;
  idle_.erase(std::next(warmest).base());
  return Lease(frame, {this});
}

void FramePool::Release(Frame& frame) {
  frame.binding.Clear();
  const std::scoped_lock lock(mutex_);
  idle_.push_back(&frame);
  changed_.notify_all();
}

void FramePool::FreeArena(Frame& frame) {
  frame.arena = nullptr;
  frame.arena_room = 0;
  arena_bytes_ -= std::exchange(frame.arena_bytes, 0);
}

absl::Status FramePool::Reserve(Frame& frame, int64_t bytes, const RunOptions& run) {
  if (frame.arena_bytes >= bytes) return absl::OkStatus();
  if (frame.arena_room >= bytes) {
    arena_bytes_ += bytes - std::exchange(frame.arena_bytes, bytes);
    return absl::OkStatus();
  }
  std::unique_lock lock(mutex_);
  // A run that waits holds no memory, so it holds up no other.
  FreeArena(frame);
  changed_.notify_all();
  const auto fits = [&] { return bytes <= memory_limit_ - arena_bytes_; };
  const auto take_or_make_room = [&] {
    const auto roomy =
        std::ranges::find_if(idle_, [&](Frame* f) { return f->arena_bytes >= bytes; });
    if (roomy != idle_.end()) {
      std::swap(frame.arena, (*roomy)->arena);
      std::swap(frame.arena_bytes, (*roomy)->arena_bytes);
      std::swap(frame.arena_room, (*roomy)->arena_room);
      return true;
    }
    for (Frame* other : idle_) {
      if (!fits()) FreeArena(*other);
    }
    return fits();
  };
  ++starved_;
  const absl::Status waited = WaitUnlessEnded(changed_, lock, run, take_or_make_room);
  if (--starved_ == 0) changed_.notify_all();
  BRAID_RETURN_IF_ERROR(waited);
  if (frame.arena_bytes >= bytes) return absl::OkStatus();
  // A GPU may make this wait for another session's collectives, which must hold up no warm run.
  arena_bytes_ += bytes;
  lock.unlock();
  absl::Cleanup give_back = [&] {
    lock.lock();
    arena_bytes_ -= bytes;
    changed_.notify_all();
  };
  const int64_t room = leaves_room_ && bytes >= kLeastRoomyArena && bytes < kMostSpareBytes
                           ? bytes + std::min(7 * bytes, kMostSpareBytes)
                           : bytes;
  BRAID_ASSIGN_OR_RETURN(frame.arena, device_.Allocate(room, MemoryUse::kArena));
  std::move(give_back).Cancel();
  frame.arena_bytes = bytes;
  frame.arena_room = room;
  return absl::OkStatus();
}

}  // namespace braid::engine
