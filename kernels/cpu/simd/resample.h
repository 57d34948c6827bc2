// Resize along one axis, without a region, in float32.
//
// A result is its first tap plus the weighted differences from that, so a flat image stays flat.
// One that is not finite is computed again as a plain sum that leaves out the pixels of no weight.

#ifndef BRAID_KERNELS_CPU_SIMD_RESAMPLE_H_
#define BRAID_KERNELS_CPU_SIMD_RESAMPLE_H_

#include <cstdint>

#include "kernels/generic/bodies/resize.h"

namespace braid::cpu::simd {

// The taps of some consecutive places. Nearest has one, and no weights.
struct PlaceBlock {
  static constexpr int64_t kEntries = 4096;
  // Each tap's entries are padded to a multiple of this, which holds any vector.
  static constexpr int64_t kPadding = 16;
  static constexpr int64_t kMostTaps = kEntries / kPadding;

  static int64_t MostEntries(int64_t taps) { return kMostTaps / taps * kPadding; }

  int64_t count;  // The entries of a tap.
  int64_t taps;
  int64_t tap_stride;
  // What the taps cover of the input. Their `pixels` count from `first`.
  int64_t first;
  int64_t length;
  // If not 0, a vector of entries reads within this many vectors of the input, from its `starts`.
  int64_t window;
  alignas(64) int32_t pixels[kEntries];
  alignas(64) float weights[kEntries];
  int32_t starts[kEntries / 4];
};

// Runs of contiguous elements, which follow one another in the sources.
struct Runs {
  int64_t count = 1;
  int64_t length = 0;
  int64_t y_step = 0;
};

// For rows of a narrower type. Integers round to the nearest, and saturate.
struct RowConversion {
  void (*widen)(const void* x, int64_t count, float* y);
  void (*narrow)(const float* x, int64_t count, void* y);
};

struct ResampleFunctions {
  int64_t lanes;

  // Fills in the places from `begin` up to `end`. Each of a pixel's `width` elements gets an entry,
  // and counts as a pixel. The elements of the input's axis must fit 31 bits.
  void (*locate)(const generic::ResizedAxis& axis, int64_t begin, int64_t end, int64_t width,
                 PlaceBlock& block);

  // In these two, `x` is at the block's `first`. With one tap, this copies any 32-bit elements.
  void (*blend_elements)(const PlaceBlock& block, const float* x, float* y);
  // A pixel is `width` elements, which fill a vector.
  void (*blend_pixels)(const PlaceBlock& block, const float* x, int64_t width, float* y,
                       int64_t y_step);
  // One place, with a source for each of its taps.
  void (*blend_rows)(const PlaceBlock& block, int64_t place, const float* const* sources,
                     const Runs& runs, float* y);

  RowConversion uint8;
  RowConversion int8;
  RowConversion float16;  // Null without instructions for it.
};

// Those of the widest instruction set that this processor has.
const ResampleFunctions& Resamplers();

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_RESAMPLE_H_
