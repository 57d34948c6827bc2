// The inner loops of a float32 matrix product.

#ifndef BRAID_KERNELS_CPU_SIMD_TILE_H_
#define BRAID_KERNELS_CPU_SIMD_TILE_H_

#include <cstdint>

#include "kernels/cpu/simd/bounds.h"

namespace braid::cpu::simd {

// The rows of the result that are held in registers together.
inline constexpr int64_t kTileRows = 6;

// Of any instruction set.
inline constexpr int64_t kMostPanelWidth = 64;

// c = a b + bias + addend, within the bounds, for a strip of c no wider than a panel. Strides count
// elements.
struct Strip {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;

  const float* a = nullptr;
  int64_t a_row_stride = 0;
  int64_t a_column_stride = 0;
  // For `multiply_runs`, a row of a is `runs` contiguous runs of `depth` elements each.
  int64_t runs = 1;
  int64_t run_stride = 0;
  const float* b = nullptr;  // Its rows are contiguous, and are read to the end of a vector.
  int64_t b_row_stride = 0;
  float* c = nullptr;  // Its rows are contiguous.
  int64_t c_row_stride = 0;

  const float* bias = nullptr;    // One element for each column, or null.
  const float* addend = nullptr;  // Laid out like c, which it may be, or null.
  Bounds bounds = {};

  // Memory to bring into the cache meanwhile, for the next strip.
  const float* upcoming = nullptr;
  int64_t upcoming_size = 0;
  bool fetches_c = false;  // Each tile, for the next.
};

// The elements from one product's operands to the next one's.
struct Steps {
  int64_t a = 0;
  int64_t b = 0;
  int64_t c = 0;
};

// For a b of 16-bit floats, which are widened in registers. Two neighbours in a row make one
// element.
struct HalfFunctions {
  // For whole vectors.
  void (*narrow)(const float* from, int64_t count, float* to);
  void (*widen)(const float* from, int64_t count, float* to);
  void (*multiply)(const Strip& strip);
};

struct TileFunctions {
  int64_t lanes;        // The elements of a vector.
  int64_t panel_width;  // A multiple of `lanes`.

  void (*multiply)(const Strip& strip);
  void (*multiply_runs)(const Strip& strip);
  // The same, with a b given in rows of whole vectors.
  void (*finish)(const Strip& strip, const float* product, int64_t stride);
  // c = a b and no more, `count` times. It reads nothing beyond b's rows, which may be of any
  // width.
  void (*multiply_tiny)(const Strip& first, const Steps& steps, int64_t count);
  // Copies a matrix to dense rows that are padded with zeros to whole vectors.
  void (*pack)(const float* from, int64_t rows, int64_t columns, int64_t row_stride,
               int64_t column_stride, float* packed);
  // Copies a matrix of any 32-bit elements from contiguous columns to contiguous rows.
  void (*transpose)(const float* from, int64_t column_stride, int64_t rows, int64_t columns,
                    float* to, int64_t row_stride);
  // The dot product of two contiguous rows.
  float (*dot)(const float* a, const float* b, int64_t count);
  // Copies short contiguous rows. Without `from`, it writes zeros.
  void (*copy_rows)(const float* from, int64_t from_stride, int64_t rows, int64_t columns,
                    float* to, int64_t to_stride);

  HalfFunctions float16;
  HalfFunctions bfloat16;

  // These are null unless the processor multiplies bfloat16. Two of those that are neighbours along
  // the depth make one element, and an odd depth ends with a zero.
  void (*multiply_pairs)(const Strip& strip);
  // Rounds a row of a, perhaps in place. It writes whole vectors.
  void (*pair_columns)(const float* from, int64_t count, float* to);
  // Rounds what `pack` wrote, perhaps in place.
  void (*pair_rows)(const float* from, int64_t rows, int64_t width, float* to);
};

// Those of the widest instruction set that this processor has.
const TileFunctions& Tiles();

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_TILE_H_
