// Plans on cuDNN's graph API.

#ifndef BRAID_ENGINE_DEVICE_CUDA_CUDNN_PLAN_H_
#define BRAID_ENGINE_DEVICE_CUDA_CUDNN_PLAN_H_

#include <vector>

#include "engine/device/cuda/cudnn.h"
#include "engine/device/cuda/cudnn/api.h"
#include "engine/device/cuda/cudnn/descriptor.h"

namespace braid::cuda {

// Makes handles of the library that `load` gives.
CudnnFactory CudnnWith(CudnnLoader load);

// What Cudnn::Plan does. The table and the handle must outlive the plan.
absl::StatusOr<std::unique_ptr<ConvolutionPlan>> PlanOn(const CudnnApi& api, cudnnHandle_t handle,
                                                        const ConvolutionProblem& problem);
absl::StatusOr<std::unique_ptr<AttentionPlan>> PlanOn(const CudnnApi& api, cudnnHandle_t handle,
                                                      const AttentionProblem& problem);

// The descriptors of the operations, for planning, and of its pointers, for one launch.
absl::StatusOr<std::vector<cudnnBackendDescriptor_t>> DescribeOperations(
    const ConvolutionProblem& problem, Descriptors& descriptors);
absl::StatusOr<cudnnBackendDescriptor_t> DescribeOperands(const ConvolutionOperands& operands,
                                                          Descriptors& descriptors);
absl::StatusOr<std::vector<cudnnBackendDescriptor_t>> DescribeOperations(
    const AttentionProblem& problem, Descriptors& descriptors);
absl::StatusOr<cudnnBackendDescriptor_t> DescribeOperands(const AttentionOperands& operands,
                                                          Descriptors& descriptors);

}  // namespace braid::cuda

#endif  // BRAID_ENGINE_DEVICE_CUDA_CUDNN_PLAN_H_
