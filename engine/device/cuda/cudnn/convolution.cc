// A convolution and its operands, as descriptors of the graph API.

#include <vector>

#include "engine/device/cuda/cudnn/plan.h"

namespace braid::cuda {
namespace {

using engine::TensorDesc;
using Descriptor = cudnnBackendDescriptor_t;

// What ties tensors to their pointers. Those between operations are numbered from 0.
enum Id : char { kImage = 'x', kFilters = 'w', kResult = 'y', kBias = 'b', kResidual = 'z' };

// cuDNN's engines want two or three spatial axes, so a line becomes an image of one row.
ConvolutionProblem WithTwoAxes(ConvolutionProblem problem) {
  if (problem.pads.size() > 1) return problem;
  for (TensorDesc* desc : {&problem.x, &problem.w, &problem.y}) {
    desc->strides.insert(desc->strides.begin() + 2, desc->shape[2] * desc->strides[2]);
    desc->shape.insert(desc->shape.begin() + 2, 1);
  }
  problem.pads.insert(problem.pads.begin(), 0);
  problem.strides.insert(problem.strides.begin(), 1);
  problem.dilations.insert(problem.dilations.begin(), 1);
  return problem;
}

absl::StatusOr<Descriptor> DescribeSums(const ConvolutionProblem& image, Descriptor x, Descriptor w,
                                        Descriptor y, Descriptors& descriptors) {
  const bool wide = image.x.dtype == kFloat64;
  const cudnnDataType_t sums = wide ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
  const int64_t axes = std::ssize(image.pads);
  BRAID_ASSIGN_OR_RETURN(
      Descriptor window,
      descriptors.Add(
          CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
          {{CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, sums},
           {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION},
           {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, axes},
           {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, image.pads},
           {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, image.pads},
           {CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, image.dilations},
           {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, image.strides}}));

  // Alpha and beta have the type of the sums.
  const auto operation = [&]<class T>(T alpha, cudnnBackendAttributeType_t type) {
    const T beta = image.accumulate ? 1 : 0;
    return descriptors.Add(
        CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
        {{CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, kDescriptorType, x},
         {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, kDescriptorType, w},
         {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, kDescriptorType, y},
         {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, kDescriptorType, window},
         {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, type, alpha},
         {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, type, beta}});
  };
  return wide ? operation(1.0, CUDNN_TYPE_DOUBLE) : operation(1.0F, CUDNN_TYPE_FLOAT);
}

}  // namespace

absl::StatusOr<std::vector<Descriptor>> DescribeOperations(const ConvolutionProblem& problem,
                                                           Descriptors& descriptors) {
  const ConvolutionProblem image = WithTwoAxes(problem);
  const auto tensor = [&](const TensorDesc& desc, int64_t id, bool is_virtual = false) {
    return descriptors.AddTensor(
        desc, id, image.alignment,
        is_virtual ? Descriptors::kBetweenOperations : Descriptors::kOnDevice);
  };
  // The precompiled engines want this order. Null stands for the ReLU.
  std::vector<Descriptor> addends;
  if (image.residual) {
    BRAID_ASSIGN_OR_RETURN(addends.emplace_back(), tensor(image.y, kResidual));
  }
  if (image.bias) {
    engine::Shape shape(image.y.rank(), 1);
    shape[1] = image.y.shape[1];
    const engine::Shape order = engine::ChannelsLastOrder(image.y.rank());
    BRAID_ASSIGN_OR_RETURN(addends.emplace_back(),
                           tensor(TensorDesc::Dense(image.y.dtype, shape, order), kBias));
  }
  if (image.relu) addends.push_back(nullptr);

  std::vector<Descriptor> results;
  for (int64_t i = 0; i < std::ssize(addends); ++i) {
    BRAID_ASSIGN_OR_RETURN(results.emplace_back(),
                           tensor({kFloat32, image.y.shape, image.y.strides}, i, true));
  }
  BRAID_ASSIGN_OR_RETURN(results.emplace_back(), tensor(image.y, kResult));
  BRAID_ASSIGN_OR_RETURN(Descriptor x, tensor(image.x, kImage));
  BRAID_ASSIGN_OR_RETURN(Descriptor w, tensor(image.w, kFilters));
  std::vector<Descriptor> operations;
  BRAID_ASSIGN_OR_RETURN(operations.emplace_back(),
                         DescribeSums(image, x, w, results[0], descriptors));
  for (size_t i = 0; i < addends.size(); ++i) {
    const auto mode = addends[i] != nullptr ? CUDNN_POINTWISE_ADD : CUDNN_POINTWISE_RELU_FWD;
    BRAID_ASSIGN_OR_RETURN(operations.emplace_back(),
                           descriptors.AddPointwise(mode, results[i], addends[i], results[i + 1]));
  }
  return operations;
}

absl::StatusOr<Descriptor> DescribeOperands(const ConvolutionOperands& operands,
                                            Descriptors& descriptors) {
  return descriptors.AddPointers({{kImage, operands.x},
                                  {kFilters, operands.w},
                                  {kResult, operands.y},
                                  {kBias, operands.bias},
                                  {kResidual, operands.residual}},
                                 operands.workspace);
}

}  // namespace braid::cuda
