// How a kernel is written. A body is a small struct that holds all of a kernel's code, bounds and
// strides included, and that the host can call as well as the GPU:
//
//   struct Body {
//     using Args = ...;  // Plain data.
//     template <class Warp>
//     BRAID_HOST_DEVICE void operator()(const Warp& warp, const Args& args) const;
//   };
//
// A Warp is kLanes threads. The body must work for any number of warps, and give the same bits.
//
//   warp.index, warp.count         This warp among all those of the launch.
//   warp.ForEachLane(f)            Each lane calls f(lane). A lane may not read what another wrote.
//   warp.Reduce(combine, f)        The same, and returns the lanes' results, combined in a fixed
//                                  tree. `combine` must be commutative.
//   warp.Report(fault)             Sets the run's error word, unless it is set already.
//
// Code outside those callbacks runs in every lane alike, so it must write no memory.

#ifndef BRAID_KERNELS_CUDA_BODIES_WARP_H_
#define BRAID_KERNELS_CUDA_BODIES_WARP_H_

#include "kernels/portable/index.h"

namespace braid::cuda {

inline constexpr int kLanes = 32;

// A run's error word, and what to put there. See engine::FaultSink.
struct FaultReport {
  uint32_t* word = nullptr;
  uint32_t code = 0;
};

// The warps that give each of `items` a lane of its own.
constexpr int64_t WarpsFor(int64_t items) { return portable::CeilDiv(items, kLanes); }

// Calls `visit(item)` for this warp's share of `items`. Neighbours go to neighbouring lanes, whose
// accesses then coalesce.
template <class Warp, class Visitor>
BRAID_HOST_DEVICE void ForEachItem(const Warp& warp, int64_t items, Visitor visit) {
  warp.ForEachLane([&](int lane) {
    for (int64_t item = warp.index * kLanes + lane; item < items; item += warp.count * kLanes) {
      visit(item);
    }
  });
}

// Calls `visit(column)` for a whole row, within this warp. A column always goes to the same lane,
// here and in ReduceColumns, so a row may be overwritten in place.
template <class Warp, class Visitor>
BRAID_HOST_DEVICE void ForEachColumn(const Warp& warp, int64_t columns, Visitor visit) {
  warp.ForEachLane([&](int lane) {
    for (int64_t column = lane; column < columns; column += kLanes) visit(column);
  });
}

// Combines `term(column)` over a whole row, within this warp.
template <class Warp, class T, class Combine, class Term>
BRAID_HOST_DEVICE T ReduceColumns(const Warp& warp, int64_t columns, T identity, Combine combine,
                                  Term term) {
  return warp.Reduce(combine, [&](int lane) {
    T partial = identity;
    for (int64_t column = lane; column < columns; column += kLanes) {
      partial = combine(partial, term(column));
    }
    return partial;
  });
}

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_WARP_H_
