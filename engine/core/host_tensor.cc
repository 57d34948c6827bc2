#include "engine/core/host_tensor.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>

namespace braid::engine {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kHugePage = size_t{2} << 20;

absl::Status OutOfHostMemory(int64_t bytes) {
  return absl::ResourceExhaustedError(
      absl::StrCat("out of host memory: could not allocate ", bytes, " bytes"));
}

// Huge pages spare the TLB, which kernels that sweep megabytes would otherwise thrash.
void AskForHugePages(void* data, size_t size) {
  madvise(data, size / kHugePage * kHugePage, MADV_HUGEPAGE);
}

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

// Calls `copy(address, bytes)` for each run of adjacent elements, in row-major sequence.
template <class Copy>
void ForEachRun(const Tensor& tensor, size_t axis, std::byte* address, const Copy& copy) {
  const int64_t element = DTypeSize(tensor.dtype());
  if (tensor.size() == 0) return;
  if (tensor.is_row_major()) return copy(address, tensor.bytes());
  if (axis == tensor.shape().size()) return copy(address, element);
  const int64_t extent = tensor.shape()[axis];
  const int64_t step = tensor.strides()[axis] * element;
  if (axis + 1 == tensor.shape().size() && step == element) return copy(address, extent * element);
  for (int64_t i = 0; i < extent; ++i) ForEachRun(tensor, axis + 1, address + i * step, copy);
}

}  // namespace

absl::StatusOr<HostMemory> AllocateHost(int64_t bytes) {
  const size_t size = std::max<size_t>(bytes, 1);
  const bool huge = size >= kHugePage;
  void* data = nullptr;
  if (posix_memalign(&data, huge ? kHugePage : kAlignment, size) != 0)
    return OutOfHostMemory(bytes);
  if (huge) AskForHugePages(data, size);
  return HostMemory(static_cast<std::byte*>(data));
}

absl::StatusOr<std::shared_ptr<std::byte>> AllocateLasting(int64_t bytes) {
  const auto size = static_cast<size_t>(bytes);
  if (size < kHugePage) return AllocateHost(bytes);
  size_t room = size + kHugePage;
  void* data = mmap(nullptr, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return OutOfHostMemory(bytes);
  std::shared_ptr<void> pages(data, [room](void* first) { munmap(first, room); });
  std::align(kHugePage, size, data, room);
  AskForHugePages(data, size);
  return std::shared_ptr<std::byte>(std::move(pages), static_cast<std::byte*>(data));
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

void PackElements(const Tensor& from, void* to) {
  auto* next = static_cast<std::byte*>(to);
  ForEachRun(from, 0, static_cast<std::byte*>(from.data()),
             [&](const std::byte* run, int64_t bytes) { next = std::copy_n(run, bytes, next); });
}

void UnpackElements(const void* from, const Tensor& to) {
  const auto* next = static_cast<const std::byte*>(from);
  ForEachRun(to, 0, static_cast<std::byte*>(to.data()), [&](std::byte* run, int64_t bytes) {
    std::memcpy(run, next, bytes);
    next += bytes;
  });
}

absl::StatusOr<Tensor> CloneTensor(const Tensor& tensor) {
  if (!tensor.is_on_host()) return Invalid("the tensor must be in host memory");
  BRAID_ASSIGN_OR_RETURN(Tensor copy, AllocateTensor(tensor.dtype(), tensor.shape()));
  PackElements(tensor, copy.data());
  return copy;
}

}  // namespace braid::engine
