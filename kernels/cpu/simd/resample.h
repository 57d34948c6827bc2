// Resize along one axis, without a region.

#ifndef BRAID_KERNELS_CPU_SIMD_RESAMPLE_H_
#define BRAID_KERNELS_CPU_SIMD_RESAMPLE_H_

#include <cstdint>

#include "kernels/generic/bodies/resize.h"

namespace braid::cpu::simd {

// The pixels and weights of some consecutive places. Nearest has one tap, and no weights.
struct PlaceBlock {
  static constexpr int64_t kEntries = 2048;
  // Each tap's entries are padded to a multiple of this, which holds any vector.
  static constexpr int64_t kPadding = 8;

  static int64_t MostPlaces(int64_t taps) { return kEntries / taps / kPadding * kPadding; }

  int64_t count;
  int64_t taps;
  int64_t tap_stride;
  int32_t pixels[kEntries];
  double weights[kEntries];
};

struct ResampleFunctions {
  // Fills in `block.count` places from `begin`. The axis's extents must fit 31 bits.
  void (*locate)(const generic::ResizedAxis& axis, int64_t begin, PlaceBlock& block);
  // A pixel is a row of `width` elements. Sums are in double, so that a flat image stays flat.
  void (*blend)(const PlaceBlock& block, const float* x, int64_t width, float* y);
};

// Those of the widest instruction set that this processor has.
const ResampleFunctions& Resamplers();

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_RESAMPLE_H_
