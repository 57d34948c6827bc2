// Float32 loops that combine the rows of a matrix, with vectors across its columns.

#ifndef BRAID_KERNELS_CPU_SIMD_COLUMNS_H_
#define BRAID_KERNELS_CPU_SIMD_COLUMNS_H_

#include <cstdint>

namespace braid::cpu::simd {

// Its rows are contiguous.
struct Columns {
  const float* data = nullptr;
  int64_t rows = 0;
  int64_t stride = 0;
  int64_t count = 0;
};

// y = (x - mean) * factor + offset. Each has an element for every column, or one for all.
struct Standardization {
  const float* mean = nullptr;
  const float* factor = nullptr;
  const float* offset = nullptr;
};

// The folds continue from what `totals` holds. Maxima and minima are NaN if any element is.
struct ColumnFunctions {
  void (*sum)(const Columns& x, double* totals);
  void (*product)(const Columns& x, double* totals);
  void (*max)(const Columns& x, float* totals);
  void (*min)(const Columns& x, float* totals);

  // `y` may be x.
  using Softmax = void (*)(const Columns& x, float* y, int64_t y_stride);
  Softmax softmax;
  Softmax log_softmax;

  // Adds up each column's differences from its pivot, and their squares.
  void (*add_moments)(const Columns& x, const float* pivots, double* sums, double* squares);
  // `y` is laid out like x, which it may be.
  void (*standardize)(const Columns& x, const Standardization& by, float* y);
  // The same for one row, whose elements share their parameters.
  void (*add_row_moments)(const float* x, int64_t count, float pivot, double* sum, double* squares);
  void (*standardize_row)(const float* x, int64_t count, const Standardization& by, float* y);
};

// Those of the widest instruction set that this processor has.
const ColumnFunctions& AcrossColumns();

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_COLUMNS_H_
