// Float32 loops that combine the elements of contiguous rows. Where one has an input and an output
// of one length, they may be the same row.

#ifndef BRAID_KERNELS_CPU_SIMD_ROWS_H_
#define BRAID_KERNELS_CPU_SIMD_ROWS_H_

#include <cstdint>

namespace braid::cpu::simd {

struct Moments {
  float mean = 0;
  float inverse_deviation = 0;
};

// The pixels under a pooling window, each a row of channels. With no pixel, `rows` is 0.
struct Patch {
  const float* first = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
};

// y[i] = x[i] / (bias + scale * sum of x[j]^2 for i - before <= j <= i + after) ^ beta, with bias
// and beta above zero and scale not below it.
struct Response {
  int64_t before = 0;
  int64_t after = 0;
  float bias = 0;
  double scale = 0;
  float beta = 0;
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
  Matrix<uint8_t> keep;
  float fill = 0;
  Matrix<float> mask;
  bool zero_nans = false;
};

// Maxima and minima are NaN if any element is.
struct RowFunctions {
  using Softmax = void (*)(const float* x, float* y, int64_t count);
  Softmax softmax;
  Softmax log_softmax;
  // Turns scores into the weights of the values.
  void (*weigh)(const Scores& scores);
  void (*rms_norm)(const float* x, const float* scale, float epsilon, float* y, int64_t count);
  // `bias` may be null.
  Moments (*layer_norm)(const float* x, const float* scale, const float* bias, float epsilon,
                        float* y, int64_t count);
  // `squares` has room for before + count + after elements.
  void (*normalize_response)(const Response& response, const float* x, float* squares, float* y,
                             int64_t count);

  // For `pixels` windows, each `step` elements after the last, with results `y_step` apart. Only
  // averages use `divisor`.
  using Pool = void (*)(const Patch& first, int64_t step, int64_t pixels, float divisor, float* y,
                        int64_t y_step, int64_t channels);
  Pool max_pool;
  Pool average_pool;

  double (*sum)(const float* x, int64_t count);
  float (*max)(const float* x, int64_t count);
  float (*min)(const float* x, int64_t count);
  // sums[i] += x[i]
  void (*accumulate)(const float* x, double* sums, int64_t count);
};

// Those of the widest instruction set that this processor has.
const RowFunctions& Rows();

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_ROWS_H_
