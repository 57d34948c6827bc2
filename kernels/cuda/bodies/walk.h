// Index arithmetic in 64 bits with no division, for which a GPU has no instruction.

#ifndef BRAID_KERNELS_CUDA_BODIES_WALK_H_
#define BRAID_KERNELS_CUDA_BODIES_WALK_H_

#include <bit>
#include <cstdint>

#include "kernels/cuda/bodies/warp.h"
#include "kernels/portable/index.h"

namespace braid::cuda {

// With 2^shift the least power of two that is not below d, and m = floor(2^(64 + shift) / d) + 1,
// n / d is floor(n m / 2^(64 + shift)) for every 64-bit n. m has 65 bits, of which `multiplier`
// holds the low 64. The top one adds n, which cannot overflow while n is below 2^63.
struct Divisor {
  // For host code. The extent of an empty axis, 0, gives one that divides by 1.
  static Divisor Of(int64_t value) {
    const uint64_t d = value > 0 ? value : 1;
    const int shift = std::bit_width(d - 1);
    const __uint128_t excess = (uint64_t{1} << shift) - d;
    return {value, static_cast<uint64_t>((excess << 64) / d) + 1, shift};
  }

  // Leaves the quotient in `n`, which is not negative, and returns the remainder.
  BRAID_HOST_DEVICE int64_t Split(int64_t& n) const {
    const auto whole = static_cast<uint64_t>(n);
#ifdef __CUDA_ARCH__
    const uint64_t high = __umul64hi(whole, multiplier);
#else
    const auto high = static_cast<uint64_t>(static_cast<__uint128_t>(whole) * multiplier >> 64);
#endif
    n = static_cast<int64_t>((high + whole) >> shift);
    return static_cast<int64_t>(whole) - n * value;
  }

  int64_t value = 1;
  uint64_t multiplier = 1;
  int shift = 0;
};

// A portable::Loop for a GPU. Dense operands merge into one axis, which costs a product each.
template <int N>
struct Walk {
  struct Axis {
    Divisor extent;
    int64_t strides[N] = {};
  };

  // For host code.
  static Walk Of(const portable::Loop<N>& loop) {
    Walk walk;
    walk.size = loop.size;
    walk.outermost = loop.rank > 0 ? loop.rank - 1 : 0;
    for (int axis = 0; axis < loop.rank; ++axis) {
      walk.axes[axis].extent = Divisor::Of(loop.axes[axis].extent);
      for (int i = 0; i < N; ++i) walk.axes[axis].strides[i] = loop.axes[axis].strides[i];
    }
    return walk;
  }

  // Where an iteration below `size` finds its elements.
  BRAID_HOST_DEVICE portable::Offsets<N> At(int64_t iteration) const {
    portable::Offsets<N> offsets;
    BRAID_NO_UNROLL
    for (int axis = 0; axis < outermost; ++axis) {
      const int64_t index = axes[axis].extent.Split(iteration);
      for (int i = 0; i < N; ++i) offsets.of[i] += index * axes[axis].strides[i];
    }
    for (int i = 0; i < N; ++i) offsets.of[i] += iteration * axes[outermost].strides[i];
    return offsets;
  }

  int64_t size = 1;
  int outermost = 0;
  Axis axes[portable::kMaxLoopRank];  // Axis 0 is the innermost.
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_WALK_H_
