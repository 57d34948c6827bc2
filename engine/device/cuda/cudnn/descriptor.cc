#include "engine/device/cuda/cudnn/descriptor.h"

namespace braid::cuda {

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
    cudnnBackendDescriptorType_t type, std::initializer_list<Attribute> attributes) {
  BRAID_ASSIGN_OR_RETURN(cudnnBackendDescriptor_t descriptor, AddBlank(type));
  for (const Attribute& attribute : attributes) {
    BRAID_RETURN_IF_ERROR(api_.Check(api_.set_attribute(descriptor, attribute.name, attribute.type,
                                                        attribute.count, attribute.values),
                                     "cudnnBackendSetAttribute"));
  }
  BRAID_RETURN_IF_ERROR(api_.Check(api_.finalize(descriptor), "cudnnBackendFinalize"));
  return descriptor;
}

}  // namespace braid::cuda
