// Lowers NumPy's matmul to plain matrix products, for every back end. Nothing is copied or
// expanded: transposes and broadcasts stay strides.

#ifndef BRAID_KERNELS_PORTABLE_MATMUL_H_
#define BRAID_KERNELS_PORTABLE_MATMUL_H_

#include <cstdint>
#include <optional>

#include "engine/core/shape.h"
#include "kernels/portable/index.h"

namespace braid::portable {

// A matrix as a row-major BLAS takes it: element (i, j) is at i * leading + j, or at
// j * leading + i if transposed. `leading` is at least 1, and at least the length of what it spans.
struct BlasLayout {
  bool transposed = false;
  int64_t leading = 1;
};

// Element (i, j) is at i * row_stride + j * column_stride.
struct Matrix {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  // Untransposed where both would do. Absent if no axis is contiguous, or if the other one
  // overlaps or runs backward: a BLAS then needs a dense copy.
  std::optional<BlasLayout> Blas() const;
};

// c[m, n] = a[m, k] b[k, n], once for each iteration of `batch`. If k is 0, c is all zeros.
struct MatMulLowering {
  enum class Kind {
    kSingle,   // One product. Batch axes that share `b` may have been folded into its rows.
    kStrided,  // Products evenly spaced by `batch.axes[0].strides`, of which a's or b's may be 0.
    kGeneral,  // Product i starts at `batch.At(i)`.
  };
  // The operands' positions in `batch`.
  static constexpr int kA = 0;
  static constexpr int kB = 1;
  static constexpr int kC = 2;

  int64_t m() const { return c.rows; }
  int64_t n() const { return c.columns; }
  int64_t k() const { return a.columns; }
  Kind kind() const {
    return batch.rank == 0 ? Kind::kSingle : batch.rank == 1 ? Kind::kStrided : Kind::kGeneral;
  }

  Matrix a;
  Matrix b;
  Matrix c;
  Loop<3> batch;
};

// For shapes that inference has accepted; `c` is the result. All three may have any strides.
MatMulLowering LowerMatMul(const engine::TensorDesc& a, const engine::TensorDesc& b,
                           const engine::TensorDesc& c);

}  // namespace braid::portable

#endif  // BRAID_KERNELS_PORTABLE_MATMUL_H_
