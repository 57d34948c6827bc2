#include "engine/core/host_tensor.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>

namespace braid::engine {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kHugePage = size_t{2} << 20;

template <class T>
Tensor SmallTensor(std::vector<int64_t> shape, const std::vector<T>& values) {
  StatusOr<Tensor> tensor = Tensor::FromValues(std::move(shape), values);
  if (!tensor.ok()) throw std::bad_alloc();
  return *std::move(tensor);
}

template <class T>
std::vector<int64_t> Widen(const Tensor& tensor) {
  const std::span<const T> values = tensor.values<const T>();
  return {values.begin(), values.end()};
}

void CopyFromAxis(size_t axis, const Tensor& from, const std::byte* source, const Tensor& to,
                  std::byte* target) {
  const int64_t element = DTypeSize(from.dtype());
  if (axis == from.shape().size()) {
    std::memcpy(target, source, element);
    return;
  }
  const int64_t extent = from.shape()[axis];
  const int64_t source_step = from.strides()[axis] * element;
  const int64_t target_step = to.strides()[axis] * element;
  if (axis + 1 == from.shape().size() && source_step == element && target_step == element) {
    std::memcpy(target, source, extent * element);
    return;
  }
  for (int64_t i = 0; i < extent; ++i) {
    CopyFromAxis(axis + 1, from, source + i * source_step, to, target + i * target_step);
  }
}

}  // namespace

absl::StatusOr<HostMemory> AllocateHost(int64_t bytes) {
  const size_t size = std::max<size_t>(bytes, 1);
  // Huge pages spare the TLB, which kernels that sweep megabytes would otherwise thrash.
  const bool huge = size >= kHugePage;
  void* data = nullptr;
  if (posix_memalign(&data, huge ? kHugePage : kAlignment, size) != 0) {
    return absl::ResourceExhaustedError(
        absl::StrCat("out of host memory: could not allocate ", bytes, " bytes"));
  }
  if (huge) madvise(data, size / kHugePage * kHugePage, MADV_HUGEPAGE);
  return HostMemory(static_cast<std::byte*>(data));
}

absl::StatusOr<Tensor> AllocateTensor(DType dtype, std::span<const int64_t> shape) {
  return FromPublic(Tensor::Allocate(dtype, {shape.begin(), shape.end()}));
}

Tensor IntsTensor(std::span<const int64_t> values) {
  return SmallTensor<int64_t>({std::ssize(values)}, {values.begin(), values.end()});
}

Tensor ScalarTensor(float value) { return SmallTensor<float>({}, {value}); }

std::vector<int64_t> ReadInts(const Tensor& tensor) {
  if (tensor.dtype() == kBool) return Widen<bool>(tensor);
  return tensor.dtype() == kInt32 ? Widen<int32_t>(tensor) : Widen<int64_t>(tensor);
}

void CopyElements(const Tensor& from, const Tensor& to) {
  if (from.size() == 0) return;
  if (from.is_row_major() && to.is_row_major()) {
    std::memcpy(to.data(), from.data(), from.bytes());
    return;
  }
  CopyFromAxis(0, from, static_cast<const std::byte*>(from.data()), to,
               static_cast<std::byte*>(to.data()));
}

absl::StatusOr<Tensor> CloneTensor(const Tensor& tensor) {
  BRAID_ASSIGN_OR_RETURN(Tensor copy, AllocateTensor(tensor.dtype(), tensor.shape()));
  CopyElements(tensor, copy);
  return copy;
}

}  // namespace braid::engine
