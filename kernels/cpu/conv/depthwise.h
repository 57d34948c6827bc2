#ifndef BRAID_KERNELS_CPU_CONV_DEPTHWISE_H_
#define BRAID_KERNELS_CPU_CONV_DEPTHWISE_H_

#include <cstdint>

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
  };

  static bool Suits(const Convolution& conv);
  // Replaces that constant input.
  static absl::Status Pack(engine::PrepareContext& context, int input);

  DepthwiseLines(const Convolution& conv, const engine::TensorDesc& x, const simd::Bounds& bounds);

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
  int64_t lanes_;
  simd::DepthwiseFunction convolve_;
  simd::DepthwiseLine line_;  // What all lines share.
};

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_CONV_DEPTHWISE_H_
