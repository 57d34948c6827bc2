// The transforms of Winograd's F(2x2, 3x3), which finds 2x2 outputs of a 3x3 convolution with 16
// multiplications for each channel and filter instead of 36. On one axis, with inputs d and taps g:
//
//   m = (d0 - d2, d1 + d2, d2 - d1, d1 - d3) * (g0, (g0 + g1 + g2) / 2, (g0 - g1 + g2) / 2, g2)
//   y = (m0 + m1 + m2, m1 - m2 - m3)
//
// Summed over the channels, each of the 16 positions of m is a matrix product.

#ifndef BRAID_KERNELS_CPU_SIMD_WINOGRAD_H_
#define BRAID_KERNELS_CPU_SIMD_WINOGRAD_H_

#include <array>
#include <cstdint>

namespace braid::cpu::simd {

inline constexpr int kInputEdge = 4;
inline constexpr int kOutputEdge = 2;
inline constexpr int kPositions = kInputEdge * kInputEdge;

// The pixels under a tile in row-major order, each a row of channels.
using InputTile = std::array<const float*, kPositions>;

// Likewise for its results. A pixel beyond the image is null.
struct OutputTile {
  std::array<float*, kOutputEdge * kOutputEdge> y = {};
  std::array<const float*, kOutputEdge * kOutputEdge> residual = {};  // May be y, or null.
  const float* bias = nullptr;
  bool relu = false;
};

// On the transformed side, position p is a row at `p * stride` that is padded to whole vectors.
struct WinogradFunctions {
  void (*transform_input)(const InputTile& tile, int64_t channels, float* rows, int64_t stride);
  void (*transform_output)(const float* rows, int64_t stride, int64_t filters,
                           const OutputTile& tile);
  // `taps` holds nine rows, one after another, of `count` elements: whole vectors.
  void (*transform_weights)(const float* taps, int64_t count, float* rows, int64_t stride);
};

// Those of the widest instruction set that this processor has.
const WinogradFunctions& Winograd();

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_WINOGRAD_H_
