// The inner loops of a float32 depthwise convolution, with vectors across the channels.

#ifndef BRAID_KERNELS_CPU_SIMD_DEPTHWISE_H_
#define BRAID_KERNELS_CPU_SIMD_DEPTHWISE_H_

#include <cstdint>
#include <limits>

#include "kernels/cpu/simd/bounds.h"

namespace braid::cpu::simd {

// Output pixels that are held in registers together.
inline constexpr int64_t kDepthwisePixels = 8;

// Evenly spaced pixels of one line of the result. Strides count elements.
struct DepthwiseLine {
  int64_t pixels = 0;
  int64_t channels = 0;

  // The rows of taps that fall inside the image. The first has its column 0 at `x + first_row`.
  const float* x = nullptr;
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t row_stride = 0;
  int64_t ring = std::numeric_limits<int64_t>::max();  // So far from x, the rows begin again.
  int64_t columns = 0;
  int64_t column_stride = 0;
  // Pixel p has its tap t in column `start + p * stride + t * dilation`, unless that is padding.
  int64_t start = 0;
  int64_t kernel = 0;
  int64_t stride = 1;
  int64_t dilation = 1;

  // For each vector of channels, a vector for each of `taps`. This is the first row's first.
  const float* weights = nullptr;
  int64_t taps = 0;

  float* y = nullptr;
  int64_t y_stride = 0;
  const float* bias = nullptr;      // Or null.
  const float* residual = nullptr;  // Laid out like y, which it may be, or null.
  Bounds bounds = {};
};

using DepthwiseFunction = void (*)(const DepthwiseLine& line);

// For the vectors of Tiles().
DepthwiseFunction FindDepthwise(int64_t kernel, int64_t stride, int64_t dilation);

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_DEPTHWISE_H_
