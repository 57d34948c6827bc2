#ifndef BRAID_ENGINE_EXECUTE_FRAME_H_
#define BRAID_ENGINE_EXECUTE_FRAME_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "engine/device/device.h"
#include "engine/execute/binding.h"
#include "engine/execute/run_limits.h"

namespace braid::engine {

// All that one run changes. Its vectors keep their capacity, so a warm frame allocates nothing.
struct Frame {
  int index = 0;
  bool is_urgent = false;  // It serves only urgent runs, on streams of that priority.
  Memory arena;
  int64_t arena_bytes = 0;
  int64_t arena_room = 0;  // What it can grow to. No run has touched the rest.
  GrowingBuffer host_arena;
  Memory error_words;  // The host's and the GPU's.
  Binding binding;
  bool captures = true;  // See RunRequest.
  std::vector<std::unique_ptr<Event>> events;
  std::vector<Context*> contexts;   // By stream.
  std::vector<std::byte*> bases;    // By storage.
  std::vector<std::byte*> targets;  // See Executable::Targets.
  std::vector<Region> regions;
  std::vector<LaunchArgs> args;  // By task.
};

// Each priority has its own frames, so that an urgent run waits for no normal one to end.
inline constexpr int kPriorities = 2;

// Up to `max_frames` frames for each priority, whose arenas together stay within a limit. Any
// thread may call it.
class FramePool {
 public:
  struct Return {
    void operator()(Frame* frame) const { pool->Release(*frame); }
    FramePool* pool;
  };
  using Lease = std::unique_ptr<Frame, Return>;

  FramePool(Device& device, int max_frames, std::optional<int64_t> memory_limit);

  // Waits for a free frame, in the second form only until the run ends.
  Lease Acquire() { return Acquire({}).value(); }
  absl::StatusOr<Lease> Acquire(const RunOptions& run);

  // Gives a leased frame an arena of at least `bytes`, which must be within the limit. It may have
  // to wait for other runs, and fails if this one ends first.
  absl::Status Reserve(Frame& frame, int64_t bytes, const RunOptions& run = {});

  // Takes no lock, so a child of fork() may call it.
  int64_t arena_bytes() const { return arena_bytes_; }

 private:
  void Release(Frame& frame);
  void FreeArena(Frame& frame);

  Device& device_;
  const int max_frames_;
  const int64_t memory_limit_;
  const bool leaves_room_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::vector<std::unique_ptr<Frame>> frames_;
  std::vector<Frame*> idle_;  // The last is the warmest.
  std::atomic<int64_t> arena_bytes_ = 0;
  int starved_ = 0;  // Runs that wait for memory. New normal runs queue behind them.
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_EXECUTE_FRAME_H_
