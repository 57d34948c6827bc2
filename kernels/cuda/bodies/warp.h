// How a kernel is written. A body is a small struct that holds all of one thread's code, bounds and
// strides included, and that the host can call as well as the GPU:
//
//   struct Body {
//     using Args = ...;  // Plain data.
//     template <class Thread>
//     BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const;
//   };
//
// A block is kBlockThreads threads, in warps of kLanes. The body must work for any number of
// blocks, and give the same bits.
//
//   thread.block, thread.blocks  This block among those of the launch.
//   thread.index                 This thread within its block.
//   thread.Report(fault)         Sets the run's error word, unless it is set already.
//
// A body that declares `static constexpr bool kCooperates = true` also has:
//
//   thread.Shuffle(value, mask)  The value of the lane whose number is this one's xor `mask`. Every
//                                lane of the warp must make the same call. It orders no memory.
//   thread.Barrier()             Waits for the block, and makes its writes visible. Every thread of
//                                the block must make the same call.
//   thread.Shared()              kSharedBytes for the block, aligned to 8. They start as garbage.

#ifndef BRAID_KERNELS_CUDA_BODIES_WARP_H_
#define BRAID_KERNELS_CUDA_BODIES_WARP_H_

#include "kernels/portable/index.h"

// For loops that nvcc would otherwise unroll, to no gain but in code and compile time.
#ifdef __CUDA_ARCH__
#define BRAID_NO_UNROLL _Pragma("unroll 1")
#else
#define BRAID_NO_UNROLL
#endif

namespace braid::cuda {

inline constexpr int kLanes = 32;
inline constexpr int kBlockWarps = 8;
inline constexpr int kBlockThreads = kBlockWarps * kLanes;
inline constexpr int kSharedBytes = 8 * kBlockThreads;

// A run's error word, and what to put there. See engine::FaultSink.
struct FaultReport {
  uint32_t* word = nullptr;
  uint32_t code = 0;
};

// The warps that give each of `items` a thread of its own.
constexpr int64_t WarpsFor(int64_t items) { return portable::CeilDiv(items, kLanes); }

// Calls `visit(item)` for this thread's share of `items`. Neighbours go to neighbouring lanes,
// whose accesses then coalesce.
template <class Thread, class Visitor>
BRAID_HOST_DEVICE void ForEachItem(const Thread& thread, int64_t items, Visitor visit) {
  const int64_t step = thread.blocks * kBlockThreads;
  BRAID_NO_UNROLL
  for (int64_t item = thread.block * kBlockThreads + thread.index; item < items; item += step) {
    visit(item);
  }
}

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_WARP_H_
