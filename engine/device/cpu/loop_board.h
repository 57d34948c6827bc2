#ifndef BRAID_ENGINE_DEVICE_CPU_LOOP_BOARD_H_
#define BRAID_ENGINE_DEVICE_CPU_LOOP_BOARD_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "engine/device/cpu/spin_lock.h"

namespace braid::engine {

// Where one thread, the owner, offers the chunks of its loops to any others. It takes no lock and
// fills one cache line, so a loop that nobody helps with costs no traffic between cores.
//
// A helper reads a loop only once it has claimed a chunk, and the owner does not go on before that
// chunk is reported. So a helper that comes late either fails or rightly joins a later loop.
class alignas(64) LoopBoard {
 public:
  using Chunk = absl::FunctionRef<void(int64_t)>;

  // The owner keeps the first chunk, so that it meets the same data in successive loops.
  void Post(int64_t count, Chunk chunk) {
    count_ = count;
    chunk_.emplace(chunk);
    helped_.store(0, std::memory_order_relaxed);
    unclaimed_.store(count - 1);
  }

  // The owner's part. It returns when every chunk has.
  void Complete(int64_t count, Chunk chunk) {
    chunk(0);
    int64_t theirs = count - 1;
    for (int64_t left = Claim(); left > 0; left = Claim()) {
      chunk(count - left);
      --theirs;
    }
    Backoff backoff;
    while (helped_.load(std::memory_order_acquire) < theirs) backoff.Pause();
  }

  void Help() {
    int64_t done = 0;
    for (int64_t left = Claim(); left > 0; left = Claim()) {
      (*chunk_)(count_ - left);  // NOLINT(bugprone-unchecked-optional-access): Post has set it.
      ++done;
    }
    if (done > 0) helped_.fetch_add(done, std::memory_order_release);
  }

  int64_t Unclaimed() const { return std::max<int64_t>(unclaimed_.load(), 0); }

 private:
  // The chunks that were left before this claim. It has failed unless that is positive.
  int64_t Claim() { return unclaimed_.fetch_sub(1, std::memory_order_acq_rel); }

  std::atomic<int64_t> unclaimed_ = 0;
  std::atomic<int64_t> helped_ = 0;
  int64_t count_ = 0;
  std::optional<Chunk> chunk_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_DEVICE_CPU_LOOP_BOARD_H_
