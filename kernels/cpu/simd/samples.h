// Float32 loops that read an image between its pixels. The coordinates come from the generic
// kernels' own functions. An image's offsets must fit 31 bits.

#ifndef BRAID_KERNELS_CPU_SIMD_SAMPLES_H_
#define BRAID_KERNELS_CPU_SIMD_SAMPLES_H_

#include <cstdint>
#include <span>

#include "kernels/generic/bodies/sampling.h"

namespace braid::cpu::simd {

// The pixels and weights of some points. A sample is its scale times the weighted sum, which leaves
// out any pixel of no weight, since that may be infinite.
struct PointBlock {
  static constexpr int kPoints = 64;
  static constexpr int kMostTaps = 64;

  int64_t count;
  int taps;
  alignas(64) float scales[kPoints];
  alignas(64) int32_t offsets[kMostTaps][kPoints];
  alignas(64) float weights[kMostTaps][kPoints];
};

// One axis of a bin of a region.
struct BinAxis {
  struct Tap {
    int64_t offset;
    double weight;
  };

  std::span<const Tap> taps;
  float initial = 0;  // A bin's sum or maximum starts from the larger of its axes', or from a NaN.
};

struct SampleFunctions {
  int64_t lanes;

  // These fill in a block whose `count` is set. A point of the grid is `point_stride` after the
  // last.
  void (*locate_in_grid)(const generic::SampleGrid& sampler, const float* grid,
                         int64_t point_stride, PointBlock& block);
  // For one tap of the kernel, whose `shifts` and optional `mask` are those of `place` onward.
  void (*locate_shifted)(const generic::SampleShifted& sampler, int64_t tap, int64_t place,
                         const float* shifts, const float* mask, PointBlock& block);

  // The channels are contiguous on both sides, and fill a vector. Points are `y_step` apart.
  void (*blend_channels)(const PointBlock& block, const float* x, int64_t channels, float* y,
                         int64_t y_step);
  // One channel, whose results are contiguous.
  void (*blend_points)(const PointBlock& block, const float* x, float* y);

  // The sum or the maximum of a bin's weighted pixels, for each channel. It writes whole vectors.
  void (*pool_bin)(const BinAxis& rows, const BinAxis& columns, bool takes_max, const float* x,
                   int64_t channel_stride, int64_t channels, float* y);
};

// Those of the widest instruction set that this processor has.
const SampleFunctions& Samplers();

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_SAMPLES_H_
