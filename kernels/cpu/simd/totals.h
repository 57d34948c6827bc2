// Loops that fold contiguous float32 rows into others: for scatters, bags and running totals.

#ifndef BRAID_KERNELS_CPU_SIMD_TOTALS_H_
#define BRAID_KERNELS_CPU_SIMD_TOTALS_H_

#include <cstdint>

namespace braid::cpu::simd {

// Rows of a table, each with a factor.
struct BagRows {
  const float* const* rows = nullptr;
  const float* scales = nullptr;
  int64_t count = 0;
  int64_t width = 0;
  bool continues = false;  // Whether the result already holds that of earlier rows.
  float divisor = 1;       // Of a sum.
};

struct ScannedRows {
  const float* x = nullptr;
  int64_t x_stride = 0;
  float* y = nullptr;
  int64_t y_stride = 0;
  int64_t count = 0;
  int64_t width = 0;
  bool exclusive = false;
};

// Maxima and minima are NaN if any element is.
struct TotalFunctions {
  using Combine = void (*)(const float* x, float* y, int64_t count);
  Combine add;
  Combine multiply;
  Combine raise;
  Combine lower;

  using Reduce = void (*)(const BagRows& bag, float* y);
  Reduce sum_bag;
  Reduce max_bag;

  // Takes each row of x into the totals, and writes them to that row of y as they were before, if
  // `exclusive`, or else after. x may be y. The totals have room for whole vectors.
  using Advance = void (*)(const ScannedRows& rows, double* totals);
  Advance advance_sums;
  Advance advance_products;
};

// Those of the widest instruction set that this processor has.
const TotalFunctions& Totals();

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_TOTALS_H_
