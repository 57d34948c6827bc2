#include "engine/device/cuda/cudnn/descriptor.h"

namespace braid::cuda {
namespace {

// Deprecated, with nothing in their place. Without them a ReLU is told to drop NaNs.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
constexpr auto kNanAttribute = CUDNN_ATTR_POINTWISE_NAN_PROPAGATION;
constexpr int kPropagateNan = CUDNN_PROPAGATE_NAN;
constexpr auto kNanType = CUDNN_TYPE_NAN_PROPOGATION;
#pragma GCC diagnostic pop

cudnnDataType_t DataType(DType dtype) {
  switch (dtype) {
    case kFloat16:
      return CUDNN_DATA_HALF;
    case kBFloat16:
      return CUDNN_DATA_BFLOAT16;
    case kFloat64:
      return CUDNN_DATA_DOUBLE;
    case kInt32:
      return CUDNN_DATA_INT32;
    default:
      return CUDNN_DATA_FLOAT;
  }
}

}  // namespace

Descriptors::~Descriptors() {
  for (; !owned_.empty(); owned_.pop_back()) api_.destroy_descriptor(owned_.back());
}

absl::StatusOr<cudnnBackendDescriptor_t> Descriptors::AddBlank(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t descriptor = nullptr;
  BRAID_RETURN_IF_ERROR(
      api_.Check(api_.create_descriptor(type, &descriptor), "cudnnBackendCreateDescriptor"));
  return owned_.emplace_back(descriptor);
}

absl::StatusOr<cudnnBackendDescriptor_t> Descriptors::Add(
    cudnnBackendDescriptorType_t type, const std::vector<Attribute>& attributes) {
  BRAID_ASSIGN_OR_RETURN(cudnnBackendDescriptor_t descriptor, AddBlank(type));
  for (const Attribute& attribute : attributes) {
    BRAID_RETURN_IF_ERROR(api_.Check(api_.set_attribute(descriptor, attribute.name, attribute.type,
                                                        attribute.count, attribute.values),
                                     "cudnnBackendSetAttribute"));
  }
  BRAID_RETURN_IF_ERROR(api_.Check(api_.finalize(descriptor), "cudnnBackendFinalize"));
  return descriptor;
}

absl::StatusOr<cudnnBackendDescriptor_t> Descriptors::AddTensor(const engine::TensorDesc& desc,
                                                                int64_t id, int64_t alignment,
                                                                Home home) {
  return Add(CUDNN_BACKEND_TENSOR_DESCRIPTOR,
             {{CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, DataType(desc.dtype)},
              {CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, desc.shape},
              {CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, desc.strides},
              {CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id},
              {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, alignment},
              {CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, home == kBetweenOperations},
              {CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, home == kOnHost}});
}

absl::StatusOr<cudnnBackendDescriptor_t> Descriptors::AddPointwise(cudnnPointwiseMode_t mode,
                                                                   cudnnBackendDescriptor_t x,
                                                                   cudnnBackendDescriptor_t b,
                                                                   cudnnBackendDescriptor_t y) {
  BRAID_ASSIGN_OR_RETURN(
      cudnnBackendDescriptor_t function,
      Add(CUDNN_BACKEND_POINTWISE_DESCRIPTOR,
          {{CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode},
           {CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT},
           {kNanAttribute, kNanType, kPropagateNan}}));
  std::vector<Attribute> attributes = {
      {CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, kDescriptorType, function},
      {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, kDescriptorType, x},
      {CUDNN_ATTR_OPERATION_POINTWISE_YDESC, kDescriptorType, y}};
  if (b != nullptr)
    attributes.emplace_back(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, kDescriptorType, b);
  return Add(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, attributes);
}

absl::StatusOr<cudnnBackendDescriptor_t> Descriptors::AddPointers(
    std::initializer_list<std::pair<int64_t, const void*>> operands, void* workspace) {
  std::vector<int64_t> ids;
  std::vector<const void*> pointers;
  for (const auto& [id, pointer] : operands) {
    if (pointer == nullptr) continue;
    ids.push_back(id);
    pointers.push_back(pointer);
  }
  return Add(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
             {{CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers},
              {CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids},
              {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace}});
}

}  // namespace braid::cuda
