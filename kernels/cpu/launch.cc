#include "kernels/cpu/launch.h"

#include <array>
#include <atomic>

namespace braid::cpu {
namespace {

// The least work that pays for calling on another thread.
constexpr double kSlotNs = 3000;
// Long loops get several chunks a thread, so that one thread's delay is shared out. Otherwise each
// keeps to its own share, where it finds the data that it wrote in the step before.
constexpr double kChunkNs = 200'000;
constexpr double kMostChunksPerSlot = 8;
// Further slots share their runs of chunks.
constexpr int kMostRuns = 16;

}  // namespace

Partition::Partition(int64_t items, double item_ns, int threads, int64_t alignment)
    : items_(items), alignment_(alignment) {
  const int64_t pieces = std::max<int64_t>(portable::CeilDiv(items, alignment), 1);
  const double total_ns = static_cast<double>(items) * item_ns;
  slots_ = static_cast<int>(
      std::clamp<double>(total_ns / kSlotNs, 1, std::min<int64_t>(threads, pieces)));
  const auto chunks_per_slot =
      static_cast<int64_t>(std::clamp<double>(total_ns / slots_ / kChunkNs, 1, kMostChunksPerSlot));
  // Among few pieces, further cuts would only make the threads' shares uneven.
  chunks_ = slots_ * std::clamp<int64_t>(pieces / slots_ / 4, 1, chunks_per_slot);
}

void Partition::Run(engine::Context& context, absl::FunctionRef<void(const Chunk&)> body) const {
  if (slots_ == 1) {
    body({0, items_, 0});
    return;
  }
  const int64_t pieces = portable::CeilDiv(items_, alignment_);
  const auto cut = [&](int64_t chunk) {
    return std::min(portable::CeilDiv(pieces * chunk, chunks_) * alignment_, items_);
  };
  engine::CpuContext& cpu = engine::CpuContext::Of(context);
  if (chunks_ == slots_) {
    cpu.ParallelFor(slots_, [&](int64_t i) { body({cut(i), cut(i + 1), static_cast<int>(i)}); });
    return;
  }
  // A slot goes through its own run of chunks, and only then helps with the next ones.
  struct alignas(128) Run {
    std::atomic<int64_t> claimed = 0;
  };
  std::array<Run, kMostRuns> runs;
  const int64_t count = std::min(slots_, kMostRuns);
  cpu.ParallelFor(slots_, [&](int64_t slot) {
    for (int64_t turn = 0; turn < count; ++turn) {
      const int64_t run = (slot * count / slots_ + turn) % count;
      const auto claim = [&] {
        return chunks_ * run / count + runs[run].claimed.fetch_add(1, std::memory_order_relaxed);
      };
      for (int64_t i = claim(); i < chunks_ * (run + 1) / count; i = claim()) {
        body({cut(i), cut(i + 1), static_cast<int>(slot)});
      }
    }
  });
}

}  // namespace braid::cpu
