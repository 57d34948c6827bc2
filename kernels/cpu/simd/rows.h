// Float32 loops that combine the elements of contiguous rows. Where one has an input and an output
// of one length, they may be the same row.

#ifndef BRAID_KERNELS_CPU_SIMD_ROWS_H_
#define BRAID_KERNELS_CPU_SIMD_ROWS_H_

#include <cstdint>

#include "kernels/portable/attention.h"

namespace braid::cpu::simd {

struct Moments {
  float mean = 0;
  float inverse_deviation = 0;
};

// Rows of attention scores, and what FusedAttention does to them. `mask` and `keep` may be null,
// and their columns are contiguous or all one element.
struct Scores {
  template <class T>
  struct Matrix {
    const T* data = nullptr;
    int64_t row_stride = 0;
    int64_t column_stride = 0;
  };

  float* data = nullptr;  // Each row has room for whole vectors.
  int64_t row_stride = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  float scale = 1;
  Matrix<uint8_t> keep = {};
  float fill = 0;
  Matrix<float> mask = {};
  bool zero_nans = false;
  // The columns that each row sees, which may reach beyond the rest. If null, all of them.
  const portable::KeyRange* ranges = nullptr;
};

// The masks hide every key outside `range` from some rows, by a portable::LevelGap of `gap` or
// more.
struct Unmasked {
  portable::KeyRange range;
  float gap = 0;
};

// A rotary embedding of `pairs` pairs, which are neighbours or else one from each half of the row.
// A pair's second element finds its cosine and sine `second` entries after the first's.
struct Rotation {
  int64_t pairs = 0;
  bool interleaved = false;
  int64_t second = 0;  // Must be 0 if the pairs are interleaved.
};

// Maxima and minima are NaN if any element is.
struct RowFunctions {
  using Softmax = void (*)(const float* x, float* y, int64_t count);
  Softmax softmax;
  Softmax log_softmax;
  // Turns scores into the weights of the values.
  void (*weigh)(const Scores& scores);
  // Reads only the masks, and stops as soon as the range must be all the columns.
  Unmasked (*find_unmasked)(const Scores& scores);
  void (*rotate)(const Rotation& rotation, const float* x, const float* cos, const float* sin,
                 float* y);
  void (*rms_norm)(const float* x, const float* scale, float epsilon, float* y, int64_t count);
  // `bias` may be null.
  Moments (*layer_norm)(const float* x, const float* scale, const float* bias, float epsilon,
                        float* y, int64_t count);

  double (*sum)(const float* x, int64_t count);
  float (*max)(const float* x, int64_t count);
  float (*min)(const float* x, int64_t count);
  double (*wide_max)(const double* x, int64_t count);
  double (*wide_min)(const double* x, int64_t count);
  // The largest absolute value.
  float (*magnitude)(const float* x, int64_t count);
};

// Those of the widest instruction set that this processor has.
const RowFunctions& Rows();

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_ROWS_H_
