// The link between host code and the Eigen expressions that nvcc compiles.

#ifndef BRAID_KERNELS_CUDA_EIGEN_ENQUEUE_H_
#define BRAID_KERNELS_CUDA_EIGEN_ENQUEUE_H_

#include <cstdint>

#include "kernels/cuda/bodies/element.h"
#include "kernels/cuda/eigen/tensor.h"

namespace braid::cuda {

// y = x / (bias + scale * the sum of the squares of x over a window of channels) ^ beta.
struct LrnArgs {
  // The temporary: the squares, with zeros at both ends of each pixel.
  int64_t TemporaryBytes() const {
    return pixels * (before + channels + after) * (x.element == kElementOf<double> ? 8 : 4);
  }

  Operand y;  // Both are dense, with the channels innermost. They may be the same bytes.
  Operand x;
  int64_t pixels = 0;
  int64_t channels = 0;
  int64_t before = 0;  // The window's reach.
  int64_t after = 0;
  double bias = 0;
  double scale = 0;
  double beta = 0;
};

// y[i] = start + i * delta, in `Wide`: double for floats, and int64_t for integers.
template <class Wide>
struct RangeArgs {
  Operand y;
  int64_t size = 0;
  Wide start = 0;
  Wide delta = 0;
};

void Enqueue(const Eigen::GpuDevice& device, const LrnArgs& args);
void Enqueue(const Eigen::GpuDevice& device, const RangeArgs<double>& args);
void Enqueue(const Eigen::GpuDevice& device, const RangeArgs<int64_t>& args);

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_EIGEN_ENQUEUE_H_
