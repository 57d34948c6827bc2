// Float32 pooling over up to three spatial axes. Vectors run across the channels where those are
// contiguous, and along the rows of a row-major image. A maximum is NaN if any element is.

#ifndef BRAID_KERNELS_CPU_SIMD_POOLING_H_
#define BRAID_KERNELS_CPU_SIMD_POOLING_H_

#include <cstdint>

#include "kernels/cpu/simd/patch.h"
#include "kernels/portable/window.h"

namespace braid::cpu::simd {

struct Pooling {
  enum Kind : int { kMax, kAverage, kNorm };

  // The taps of one axis that an average counts.
  int64_t Counted(const portable::WindowAxis& axis, int64_t at) const {
    return counts_padding ? axis.InsidePadding(at) : axis.Inside(at).count;
  }

  Kind kind = kMax;
  int64_t p = 2;  // Of a norm.
  bool counts_padding = false;
  portable::WindowAxis deep = {};
  portable::WindowAxis down = {};
  portable::WindowAxis across = {};
};

// Windows whose patches are alike.
struct PatchRun {
  Patch first;
  int64_t count = 1;
  int64_t step = 0;    // From one patch to the next.
  int64_t y_step = 0;  // From one result to the next.
  int64_t channels = 0;
  float divisor = 1;
};

// How MaxPool's indices count. The pixels of a plane must fit 31 bits.
struct PixelNumbers {
  int64_t plane = 0;
  int64_t layer = 0;
  int64_t row = 0;
  int64_t column = 0;
};

// Part of a row-major result: some columns of rows that are counted through all its planes. With
// several rows, it has all the columns.
struct PoolBand {
  // The inputs of a row, padding included.
  int64_t Reach(const portable::WindowAxis& across) const {
    return (columns - 1) * across.stride + (across.kernel - 1) * across.dilation + 1;
  }
  // In floats, for vectors of `lanes`.
  int64_t ScratchSize(const portable::WindowAxis& across, int64_t lanes) const {
    return rows * (Reach(across) + 2 * columns) + columns + 9 * lanes;
  }

  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t first_column = 0;
  int64_t columns = 0;
};

// y[i] = x[i] / (bias + scale * sum of x[j]^2 for i - before <= j <= i + after) ^ beta, with bias
// and beta above zero and scale not below it.
struct Response {
  int64_t before = 0;
  int64_t after = 0;
  float bias = 0;
  double scale = 0;
  float beta = 0;
};

struct PoolFunctions {
  int64_t lanes;

  void (*pool_channels)(const Pooling& pooling, const PatchRun& run, float* y);
  // `x` and `y` are the whole tensors. `size` is the input's.
  void (*pool_band)(const Pooling& pooling, const PoolBand& band, const float* x, int64_t size,
                    float* scratch, float* y);

  // The first of equal elements wins, NaN is the largest, and an empty window gives -1. For one
  // window, whose first pixel has the number `pixel` within the plane that starts at `base`.
  void (*find_in_channels)(const Patch& patch, const PixelNumbers& steps, int64_t base,
                           int64_t pixel, int64_t channels, int64_t* y);
  void (*find_in_band)(const Pooling& pooling, const PoolBand& band, const PixelNumbers& numbers,
                       const float* x, int64_t* y);

  // One pixel's channels. `squares` has room for before + count + after elements. `y` may be `x`.
  void (*normalize_channels)(const Response& response, const float* x, float* squares, float* y,
                             int64_t count);
  // Pixels of one channel, whose neighbours are `stride` apart and all exist.
  void (*normalize_pixels)(const Response& response, const float* x, int64_t stride, float* y,
                           int64_t count);
};

// Those of the widest instruction set that this processor has.
const PoolFunctions& Pools();

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_POOLING_H_
