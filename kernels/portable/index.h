// Index arithmetic for operands with any strides. A broadcast is a zero stride.

#ifndef BRAID_KERNELS_PORTABLE_INDEX_H_
#define BRAID_KERNELS_PORTABLE_INDEX_H_

#include "kernels/portable/scalar.h"

namespace braid::portable {

inline constexpr int kMaxLoopRank = 32;

BRAID_HOST_DEVICE constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
BRAID_HOST_DEVICE constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

// Elements from the start of each of N operands.
template <int N>
struct Offsets {
  int64_t of[N] = {};
};

// Nested loops that walk N operands together. Axis 0 is the innermost. With no axis there is one
// iteration, and axis 0 reads as extent 1 and stride 0. Plain data, fit to be a kernel's argument.
template <int N>
struct Loop {
  struct Axis {
    int64_t extent = 1;
    int64_t strides[N] = {};
  };

  // Wraps the loops in another, which merges with the outermost where every operand allows it.
  BRAID_HOST_DEVICE void AddOuter(const Axis& axis) {
    size *= axis.extent;
    if (axis.extent == 1) return;
    bool merges = rank > 0;
    for (int i = 0; merges && i < N; ++i) {
      merges = axis.strides[i] == axes[rank - 1].strides[i] * axes[rank - 1].extent;
    }
    if (merges) {
      axes[rank - 1].extent *= axis.extent;
    } else {
      axes[rank++] = axis;
    }
  }

  // The same loops, less one.
  BRAID_HOST_DEVICE Loop Without(int dropped) const {
    Loop rest;
    for (int axis = 0; axis < rank; ++axis) {
      if (axis != dropped) rest.AddOuter(axes[axis]);
    }
    return rest;
  }

  // Where an iteration below `size` finds its elements.
  BRAID_HOST_DEVICE Offsets<N> At(int64_t iteration) const {
    Offsets<N> offsets;
    for (int axis = 0; axis < rank; ++axis) {
      const int64_t outer = axis + 1 < rank ? iteration / axes[axis].extent : 0;
      const int64_t index = iteration - outer * axes[axis].extent;
      for (int i = 0; i < N; ++i) offsets.of[i] += index * axes[axis].strides[i];
      iteration = outer;
    }
    return offsets;
  }

  int64_t size = 1;  // The number of iterations.
  int rank = 0;
  Axis axes[kMaxLoopRank];
};

}  // namespace braid::portable

#endif  // BRAID_KERNELS_PORTABLE_INDEX_H_
