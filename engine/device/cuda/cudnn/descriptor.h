#ifndef BRAID_ENGINE_DEVICE_CUDA_CUDNN_DESCRIPTOR_H_
#define BRAID_ENGINE_DEVICE_CUDA_CUDNN_DESCRIPTOR_H_

#include <cstdint>
#include <initializer_list>
#include <span>
#include <utility>
#include <vector>

#include "engine/core/shape.h"
#include "engine/device/cuda/cudnn/api.h"

namespace braid::cuda {

inline constexpr auto kDescriptorType = CUDNN_TYPE_BACKEND_DESCRIPTOR;

// A view of one value or of a list, for a descriptor to copy.
struct Attribute {
  template <class T>
  Attribute(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const T& value)
      : name(name), type(type) {
    if constexpr (requires { value.data(); }) {
      count = std::ssize(value);
      values = static_cast<const void*>(value.data());
    } else {
      values = static_cast<const void*>(&value);
    }
  }

  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type;
  int64_t count = 1;
  const void* values = nullptr;
};

// Owns descriptors of the graph API. They refer to earlier ones, so they go together, the last
// first. The table must outlive them.
class Descriptors {
 public:
  explicit Descriptors(const CudnnApi& api) : api_(api) {}
  Descriptors(const Descriptors&) = delete;
  Descriptors& operator=(const Descriptors&) = delete;
  ~Descriptors();

  const CudnnApi& api() const { return api_; }

  // One for the library to fill.
  absl::StatusOr<cudnnBackendDescriptor_t> AddBlank(cudnnBackendDescriptorType_t type);
  // A finalized one.
  absl::StatusOr<cudnnBackendDescriptor_t> Add(cudnnBackendDescriptorType_t type,
                                               const std::vector<Attribute>& attributes);

  enum Home { kOnDevice, kBetweenOperations, kOnHost };
  absl::StatusOr<cudnnBackendDescriptor_t> AddTensor(const engine::TensorDesc& desc, int64_t id,
                                                     int64_t alignment, Home home = kOnDevice);
  // The operation y = mode(x, b), in float32. `b` is null if the mode takes one operand.
  absl::StatusOr<cudnnBackendDescriptor_t> AddPointwise(cudnnPointwiseMode_t mode,
                                                        cudnnBackendDescriptor_t x,
                                                        cudnnBackendDescriptor_t b,
                                                        cudnnBackendDescriptor_t y);
  // Of one launch, by their tensors' ids. Null ones are left out.
  absl::StatusOr<cudnnBackendDescriptor_t> AddPointers(
      std::initializer_list<std::pair<int64_t, const void*>> operands, void* workspace);

  // Fills the front of `room`, and returns how many elements the attribute has.
  template <class T>
  absl::StatusOr<int64_t> Get(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                              cudnnBackendAttributeType_t type, std::span<T> room) const {
    int64_t count = 0;
    BRAID_RETURN_IF_ERROR(api_.Check(api_.get_attribute(descriptor, name, type, std::ssize(room),
                                                        &count, static_cast<void*>(room.data())),
                                     "cudnnBackendGetAttribute"));
    return count;
  }

 private:
  const CudnnApi& api_;
  std::vector<cudnnBackendDescriptor_t> owned_;
};

}  // namespace braid::cuda

#endif  // BRAID_ENGINE_DEVICE_CUDA_CUDNN_DESCRIPTOR_H_
