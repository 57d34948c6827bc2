// What the CPU kernels share at launch: sharing work among threads, and walking strided loops.

#ifndef BRAID_KERNELS_CPU_LAUNCH_H_
#define BRAID_KERNELS_CPU_LAUNCH_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/functional/function_ref.h"
#include "engine/device/cpu/cpu_device.h"
#include "engine/device/kernel.h"
#include "kernels/portable/index.h"

namespace braid::cpu {

// The float32 elements in a cache line. Threads that write to one line slow each other down.
inline constexpr int64_t kLineFloats = 16;

// The items from `begin` up to `end`.
struct Chunk {
  int64_t begin = 0;
  int64_t end = 0;
  // Below Partition::slots(). Chunks that run at the same time have different slots, so each slot
  // can have its own piece of scratch.
  int slot = 0;
};

// Whether equal tasks leave the threads idle for no more than a sixteenth of the time.
inline bool SharesEvenly(int64_t tasks, int threads) {
  return portable::RoundUp(tasks, threads) * 16 <= tasks * 17;
}

// Cuts items into chunks when a kernel is prepared. The cuts never depend on timing.
class Partition {
 public:
  // `item_ns` is a rough time for one item. Cuts fall on multiples of `alignment`.
  Partition(int64_t items, double item_ns, int threads, int64_t alignment = 1);

  int slots() const { return slots_; }

  // The scratch that gives each slot `size` elements of its own, and where a slot's begin.
  template <class T>
  int64_t ScratchBytes(int64_t size) const {
    return slots_ * size * int64_t{sizeof(T)} + (size > 0 ? (slots_ - 1) * kSlotGap : 0);
  }
  template <class T>
  static T* Scratch(const engine::LaunchArgs& args, int slot, int64_t size) {
    return reinterpret_cast<T*>(args.scratch.data + (size > 0 ? slot * kSlotGap : 0)) + slot * size;
  }

  // Returns when every chunk has run.
  void Run(engine::Context& context, absl::FunctionRef<void(const Chunk&)> body) const;

 private:
  // A core fetches ahead to the end of a page, and would take the lines that its neighbour writes.
  static constexpr int64_t kSlotGap = 4096;

  int64_t items_;
  int64_t alignment_;
  int64_t chunks_;
  int slots_;
};

// A kernel whose Launch is `body(context, args)`. The body owns `heap_bytes` beyond its own size.
template <class Body>
std::unique_ptr<engine::Kernel> MakeKernel(Body body, int64_t heap_bytes = 0) {
  class BodyKernel final : public engine::Kernel {
   public:
    BodyKernel(Body body, int64_t heap_bytes) : body_(std::move(body)), heap_bytes_(heap_bytes) {}

    absl::Status Launch(engine::Context& context, const engine::LaunchArgs& args) const override {
      body_(context, args);
      return absl::OkStatus();
    }

    int64_t held_bytes() const override { return sizeof(*this) + heap_bytes_; }

   private:
    const Body body_;
    const int64_t heap_bytes_;
  };
  return std::make_unique<BodyKernel>(std::move(body), heap_bytes);
}

// Covers the iterations from `begin` up to `end` with calls of `visit(offsets, count)`, each for a
// run along the innermost axis.
template <int N, class Visitor>
void ForEachRow(const portable::Loop<N>& loop, int64_t begin, int64_t end, Visitor visit) {
  if (begin >= end) return;
  if (loop.rank <= 1) {
    visit(loop.At(begin), end - begin);
    return;
  }
  const auto& inner = loop.axes[0];
  const auto& next = loop.axes[1];
  // Division is slow, so offsets are found afresh only when the second axis starts over.
  int64_t column = begin % inner.extent;
  int64_t row = begin / inner.extent % next.extent;
  while (begin < end) {
    portable::Offsets<N> offsets = loop.At(begin);
    for (; row < next.extent && begin < end; ++row) {
      const int64_t count = std::min(inner.extent - column, end - begin);
      visit(offsets, count);
      begin += count;
      for (int i = 0; i < N; ++i) offsets.of[i] += next.strides[i] - column * inner.strides[i];
      column = 0;
    }
    row = 0;
  }
}

// The same, with one call of `visit(offsets)` for each iteration.
template <int N, class Visitor>
void ForEach(const portable::Loop<N>& loop, int64_t begin, int64_t end, Visitor visit) {
  ForEachRow(loop, begin, end, [&](portable::Offsets<N> offsets, int64_t count) {
    for (; count > 0; --count) {
      visit(offsets);
      for (int i = 0; i < N; ++i) offsets.of[i] += loop.axes[0].strides[i];
    }
  });
}

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_LAUNCH_H_
