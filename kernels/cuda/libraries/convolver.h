// The ways to compute the sums of a convolution, between which conv.cc chooses.

#ifndef BRAID_KERNELS_CUDA_LIBRARIES_CONVOLVER_H_
#define BRAID_KERNELS_CUDA_LIBRARIES_CONVOLVER_H_

#include <cstdint>
#include <memory>

#include "engine/device/cuda/cuda_device.h"
#include "engine/device/cuda/cudnn.h"

namespace braid::cuda {

// Takes operands of any alignment, whatever its problem says.
class Convolver {
 public:
  virtual ~Convolver() = default;

  virtual int64_t workspace_bytes() const = 0;
  virtual absl::Status Launch(engine::Context& context,
                              const ConvolutionOperands& operands) const = 0;
};

using ConvolverOr = absl::StatusOr<std::unique_ptr<Convolver>>;

// Null if cuDNN has no engine for the problem. Some depthwise engines cannot accumulate: if one of
// those is ranked higher, it is taken and `problem.accumulate` is cleared.
ConvolverOr PrepareCudnnConvolver(CudaDevice& device, ConvolutionProblem& problem);

// For a problem with a bias, and for operands that have its alignment. Null if cuDNN has no engine
// for it, or if that engine's ReLU would lose a NaN.
absl::StatusOr<std::shared_ptr<const ConvolutionPlan>> PlanFusedConvolution(
    CudaDevice& device, const ConvolutionProblem& problem);

// Copies every window into a row of a matrix in the workspace, and multiplies that by the filters
// with cuBLAS. For channels-last tensors and no padding, with any number of spatial axes.
ConvolverOr PrepareUnfoldingConvolver(CudaDevice& device, const ConvolutionProblem& problem);

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_LIBRARIES_CONVOLVER_H_
