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
//   thread.Shared()              kSharedBytes for the block, aligned to 16. They start as garbage.
//                                A body that needs more declares `kOwnSharedBytes`.
//   thread.StartCopy(to, from)   Starts to copy kRunBytes, aligned, from global to shared memory.
//   thread.AwaitCopies()         Waits for this thread's copies. Others see them after a barrier.
//
// From sm_80 on it also has tensor cores. Every lane of the warp must make the same call. With
// r = lane / 4 and c = 2 (lane % 4), and two 16-bit elements in a word, the first in its low bits:
//
//   thread.MultiplyAdd(Half{}, a, b, sums)
//       Adds a 16x16 matrix times a 16x8 one to 16x8 floats. The words of `a` start at (r, c),
//       (r + 8, c), (r, c + 8) and (r + 8, c + 8), and run along rows. Those of `b` start at (c, r)
//       and (c + 8, r), and run along columns. `sums` is (r, c), (r, c + 1), and both for r + 8.
//   thread.LoadTransposed(row, words)
//       Loads four 8x8 matrices from shared memory. Lane 8 m + i names row i of matrix m, which is
//       aligned to 16. `words[m]` gets (c, r) and (c + 1, r) of that matrix.
//
// `kResidentBlocks` in a body holds its registers to what lets that many blocks share a
// multiprocessor.

#ifndef BRAID_KERNELS_CUDA_BODIES_WARP_H_
#define BRAID_KERNELS_CUDA_BODIES_WARP_H_

#include "kernels/portable/index.h"

// For loops that nvcc would otherwise unroll, to no gain but in code and compile time, and
// for those that it must unroll, because they index arrays that are to stay in registers.
#ifdef __CUDA_ARCH__
#define BRAID_NO_UNROLL _Pragma("unroll 1")
#define BRAID_UNROLL _Pragma("unroll")
#else
#define BRAID_NO_UNROLL
#define BRAID_UNROLL
#endif

namespace braid::cuda {

inline constexpr int kLanes = 32;
inline constexpr int kBlockWarps = 8;
inline constexpr int kBlockThreads = kBlockWarps * kLanes;
inline constexpr int kSharedBytes = 8 * kBlockThreads;
inline constexpr int kRunBytes = 16;

template <class Body>
inline constexpr int kSharedBytesOf = kSharedBytes;
template <class Body>
  requires(Body::kOwnSharedBytes > 0)
inline constexpr int kSharedBytesOf<Body> = Body::kOwnSharedBytes;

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
