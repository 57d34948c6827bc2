// The inner loops of float32 matmuls by blocks of integers. Their panels are TileFunctions'.

#ifndef BRAID_KERNELS_CPU_SIMD_NARROW_H_
#define BRAID_KERNELS_CPU_SIMD_NARROW_H_

#include <cstdint>

#include "kernels/cpu/simd/tile.h"

namespace braid::cpu::simd {

// A panel of unsigned integers in blocks along the depth. Each row of these is `width` long.
struct BlockPanel {
  const uint32_t* words =
      nullptr;                     // Each has consecutive integers of a column, the low bits first.
  const float* scales = nullptr;   // A row for each block.
  const uint8_t* zeros = nullptr;  // The same, or null for the middle of the range.
  int64_t width = 0;               // A multiple of the lanes.
  int64_t block_size = 0;          // A multiple of 16.
  int64_t blocks = 0;
};

// A way to multiply that never stores the weights as floats.
struct BlockProduct {
  // The floats that `stage` writes for a row of whole blocks.
  int64_t (*staged_size)(int64_t blocks, int64_t block_size);
  void (*stage)(const float* a, int64_t depth, int64_t blocks, int64_t block_size, float* to);
  // The strip's a is staged, and its b and depth are not read.
  void (*multiply)(const Strip& strip, const BlockPanel& panel);
};

// For one number of bits.
struct BlockFunctions {
  // Writes rows of a float32 panel, from a multiple of 16 and up to the next.
  void (*unpack)(const BlockPanel& panel, int64_t first, int64_t rows, float* to);
  // It takes the rows of a one by one, so it is for very few.
  BlockProduct exact;
  // It rounds every 32 elements of a to 8 bits, and needs blocks of a multiple of that. Its
  // functions are null where it would not be faster.
  BlockProduct rounded;
};

struct NarrowFunctions {
  BlockFunctions two_bits;
  BlockFunctions four_bits;
  BlockFunctions eight_bits;
};

// Those of the widest instruction set that this processor has.
const NarrowFunctions& Narrow();

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_NARROW_H_
