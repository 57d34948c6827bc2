// The transforms of Winograd's F(2x2, 3x3), which finds 2x2 outputs of a 3x3 convolution with 16
// multiplications for each channel and filter instead of 36. On one axis, with inputs d and taps g:
//
//   m = (d0 - d2, d1 + d2, d2 - d1, d1 - d3) * (g0, (g0 + g1 + g2) / 2, (g0 - g1 + g2) / 2, g2)
//   y = (m0 + m1 + m2, m1 - m2 - m3)
//
// Summed over the channels, each of the 16 positions of m is a matrix product.
//
// These sums can overflow, or subtract infinities, where the convolution's own would not. Either
// leaves a result that is not finite, and such results are computed again by the definition.

#ifndef BRAID_KERNELS_CPU_SIMD_WINOGRAD_H_
#define BRAID_KERNELS_CPU_SIMD_WINOGRAD_H_

#include <array>
#include <cstdint>

#include "kernels/cpu/simd/bounds.h"

namespace braid::cpu::simd {

inline constexpr int kInputEdge = 4;
inline constexpr int kOutputEdge = 2;
inline constexpr int kTaps = 9;
inline constexpr int kPositions = kInputEdge * kInputEdge;

// The pixels under a tile in row-major order, each a row of channels.
using InputTile = std::array<const float*, kPositions>;

// Likewise for its results. A pixel beyond the image is null.
struct OutputTile {
  std::array<float*, kOutputEdge * kOutputEdge> y = {};
  std::array<const float*, kOutputEdge * kOutputEdge> residual = {};  // May be y, or null.
  const float* bias = nullptr;
  Bounds bounds = {};
};

// The transformed weights of a panel of filters: for each position, channels by `width`.
struct WinogradPanel {
  const float* weights = nullptr;
  const float* signs = nullptr;  // Laid out like one position.
  int64_t channels = 0;
  int64_t width = 0;
};

// On the transformed side, position p is a row at `p * stride` that is padded to whole vectors.
struct WinogradFunctions {
  void (*transform_input)(const InputTile& tile, int64_t channels, float* rows, int64_t stride);
  // Stops at the first vector of filters with a sum that is not finite, and returns where that
  // starts. It has then written nothing from there on.
  int64_t (*transform_output)(const float* rows, int64_t stride, int64_t filters,
                              const OutputTile& tile);
  // The filters from `first` on, by the definition.
  void (*convolve_directly)(const InputTile& pixels, const WinogradPanel& panel, int64_t first,
                            int64_t filters, const OutputTile& tile);
  // `taps` holds nine rows, one after another, of `count` elements: whole vectors. `signs` gets one
  // more row, with what convolve_directly needs beside the positions to recover the taps.
  void (*transform_weights)(const float* taps, int64_t count, float* rows, int64_t stride,
                            float* signs);
};

// Those of the widest instruction set that this processor has.
const WinogradFunctions& Winograd();

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_WINOGRAD_H_
