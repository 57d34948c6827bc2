// Loops that make, read and move 8-bit integers.

#ifndef BRAID_KERNELS_CPU_SIMD_BYTES_H_
#define BRAID_KERNELS_CPU_SIMD_BYTES_H_

#include <cstdint>

#include "kernels/cpu/simd/map.h"
#include "kernels/cpu/simd/patch.h"

namespace braid::cpu::simd {

// A byte b stands for ((b ^ flip) - zero) * scale. So one with a sign has 128 for `flip`, and its
// zero point plus 128 for `zero`.
struct ByteFormat {
  // From a scale and a zero point as they are stored. Either may be null.
  static ByteFormat Of(const float* scale, const uint8_t* zero, uint8_t flip) {
    return {scale != nullptr ? *scale : 1, (zero != nullptr ? *zero : 0) ^ flip, flip};
  }

  float scale = 1;
  int zero = 0;
  uint8_t flip = 0;
};

// It includes 0. Both ends are NaN if an element is not finite.
struct Interval {
  float low = 0;
  float high = 0;
};

// Numbers for each column, or one for them all.
template <class T>
struct ByColumn {
  const T* data = nullptr;
  bool is_list = false;
};

// What becomes of the int32 sums of an integer matmul or convolution, in the order of the members.
// Pointers may be null, and lists start at column 0.
struct Requantization {
  enum Type { kSums, kFloats, kBytes };

  // Of b's columns, to make up for `a_zero`.
  const int32_t* column_sums = nullptr;
  int a_zero = 0;
  // For a b whose bytes have been made signed. The zero points are as it was given.
  ByColumn<uint8_t> b_zero = {};
  bool b_was_unsigned = false;
  int depth = 0;
  const int32_t* integer_bias = nullptr;

  float a_scale = 1;
  ByColumn<float> b_scale = {};
  const float* bias = nullptr;
  bool rounds = false;  // To `sum`, and back.
  ByteFormat sum = {};
  const std::byte* residual = nullptr;  // Laid out like y, which it may be.
  Type residual_type = kFloats;
  ByteFormat residual_format = {};
  MapFunction activation = nullptr;
  float min = 0;
  float max = 0;

  std::byte* y = nullptr;
  Type y_type = kSums;
  ByteFormat y_format = {};
  int64_t y_stride = 0;  // In elements.
};

// Part of those sums, which are lost. Each row has room for whole pairs of vectors.
struct SumBlock {
  int32_t* sums = nullptr;
  int64_t stride = 0;
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t first_column = 0;
  int64_t columns = 0;
  // For each of these rows: the sum of a's bytes, if b has zero points,
  const int32_t* row_sums = nullptr;
  // or else its own format, if it has been quantized by itself.
  const ByteFormat* row_formats = nullptr;
};

struct ByteFunctions {
  Interval (*measure)(const float* x, int64_t count);
  void (*quantize)(const float* x, int64_t count, const ByteFormat& format, uint8_t* y);
  void (*dequantize)(const uint8_t* x, int64_t count, const ByteFormat& format, float* y);
  // The same as steps of a chain, whose further inputs are one scale and perhaps one zero point.
  // The second of each is for signed bytes.
  MapFunction quantize_row[2];
  MapFunction dequantize_row[2];
  // x becomes (x - zero) * scale, with one scale or one for each element.
  void (*rescale)(float* x, int64_t count, float zero, ByColumn<float> scale);
  // `table` has 256 entries.
  void (*look_up)(const uint8_t* x, int64_t count, const uint8_t* table, uint8_t* y);
  void (*requantize)(const Requantization& how, const SumBlock& block);
  // Copies short contiguous rows. Without `from`, it writes `fill`.
  void (*copy_rows)(const uint8_t* from, int64_t from_stride, int64_t rows, int64_t columns,
                    uint8_t* to, int64_t to_stride, uint8_t fill);
  // For `pixels` windows, each `step` elements after the last, with results `y_step` apart.
  void (*max_pool)(const PatchOf<uint8_t>& first, int64_t step, int64_t pixels, uint8_t flip,
                   uint8_t* y, int64_t y_step, int64_t channels);
};

// Those of the widest instruction set that this processor has.
const ByteFunctions& Bytes();

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_BYTES_H_
