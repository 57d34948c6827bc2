#ifndef BRAID_KERNELS_CPU_CONV_DEPTHWISE_H_
#define BRAID_KERNELS_CPU_CONV_DEPTHWISE_H_

#include <cstdint>
#include <limits>

#include "kernels/cpu/conv/conv.h"
#include "kernels/cpu/simd/depthwise.h"

namespace braid::cpu {

// A float32 convolution of each channel by itself, on up to two spatial axes. It skips the taps in
// the padding.
class DepthwiseLines {
 public:
  // Where one image has its operands. Its input has contiguous channels.
  struct Operands {
    const float* x = nullptr;
    const float* weights = nullptr;  // As Pack wrote them.
    const float* bias = nullptr;
    // If x holds only some columns: those from the first up to the end.
    int64_t first_column = 0;
    int64_t end_column = std::numeric_limits<int64_t>::max();
  };

  static bool Suits(const Convolution& conv);
  // Replaces that constant input.
  static absl::Status Pack(engine::PrepareContext& context, int input);

  // With `ring_rows`, x holds only so many, and row r of the image is the one at r % ring_rows.
  DepthwiseLines(const Convolution& conv, int64_t row_stride, int64_t column_stride,
                 const simd::Bounds& bounds, int64_t ring_rows = 0);

  const WindowAxis& down() const { return down_; }
  const WindowAxis& across() const { return across_; }
  double PixelNs() const;

  // Computes `pixels` from a row and a column of the result, into `y`. `residual` may be null.
  void Run(const Operands& operands, int64_t row, int64_t column, int64_t pixels, float* y,
           int64_t y_stride, const float* residual) const;

 private:
  WindowAxis down_;
  WindowAxis across_;
  int64_t row_stride_;
  int64_t ring_rows_;
  int64_t lanes_;
  simd::DepthwiseFunction convolve_;
  simd::DepthwiseLine line_;  // What all lines share.
};

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_CONV_DEPTHWISE_H_
