// Arithmetic on 8-bit integers: their sums, and the sums and products of quantized pairs.

#ifndef BRAID_KERNELS_CPU_SIMD_BYTE_SUMS_H_
#define BRAID_KERNELS_CPU_SIMD_BYTE_SUMS_H_

#include <cstdint>

#include "kernels/cpu/simd/bytes.h"

namespace braid::cpu::simd {

// The quantized sum or product of two contiguous rows. It rounds as dequantizing, computing in
// float32 and quantizing do.
struct BytePairs {
  // If not, a quotient could overflow or lose digits.
  static bool Suit(float a_scale, float b_scale, float y_scale, bool multiplies) {
    const auto is_ordinary = [](float scale) { return scale > 0x1p-30F && scale < 0x1p30F; };
    const float most = multiplies ? 255 * a_scale * 255 * b_scale : 255 * (a_scale + b_scale);
    return is_ordinary(a_scale) && is_ordinary(b_scale) && is_ordinary(y_scale) &&
           most < 0x1p30F * y_scale;
  }

  const uint8_t* a = nullptr;
  const uint8_t* b = nullptr;
  uint8_t* y = nullptr;  // It may be a or b.
  int64_t count = 0;
  ByteFormat a_format = {};
  ByteFormat b_format = {};
  ByteFormat y_format = {};
};

struct ByteSumFunctions {
  int64_t (*row)(const uint8_t* x, int64_t count, bool is_signed);
  // Adds each of `columns` contiguous columns to its total.
  void (*columns)(const uint8_t* x, int64_t rows, int64_t row_stride, int64_t columns,
                  bool is_signed, int64_t* totals);
  void (*add_pairs)(const BytePairs& pairs);
  void (*multiply_pairs)(const BytePairs& pairs);
};

// Those of the widest instruction set that this processor has.
const ByteSumFunctions& ByteSums();

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_BYTE_SUMS_H_
