// Host memory, and the small jobs that the engine itself does on host tensors.

#ifndef BRAID_ENGINE_CORE_HOST_TENSOR_H_
#define BRAID_ENGINE_CORE_HOST_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>
#include <vector>

#include "braid/tensor.h"
#include "engine/core/place.h"
#include "engine/core/shape.h"
#include "engine/core/status.h"

namespace braid::engine {

struct FreeHost {
  void operator()(std::byte* data) const { std::free(data); }
};
using HostMemory = std::unique_ptr<std::byte, FreeHost>;

// Uninitialized, never null, and aligned to 256 bytes.
absl::StatusOr<HostMemory> AllocateHost(int64_t bytes);
// The same for weights and arenas. Large ones are mapped by themselves: in the heap, they would
// keep the freed blocks below them resident.
absl::StatusOr<std::shared_ptr<std::byte>> AllocateLasting(int64_t bytes);

absl::StatusOr<Tensor> AllocateTensor(DType dtype, std::span<const int64_t> shape);

// What the engine may do with a tensor, and its users may not.
struct TensorAccess {
  // A row-major tensor that keeps its memory alive, for a shape that CheckedBytes accepts.
  static Tensor Adopt(DType dtype, std::span<const int64_t> shape,
                      std::shared_ptr<std::byte> memory, Place place = {});
  static Place PlaceOf(const Tensor& tensor);
};

// Small constants. These throw std::bad_alloc, as a vector would.
Tensor IntsTensor(std::span<const int64_t> values);
Tensor ScalarTensor(float value);

// The elements of a row-major int32, int64 or bool tensor.
std::vector<int64_t> ReadInts(const Tensor& tensor);

// These copy the elements of a host tensor, with any strides and alignment, to and from row-major.
void PackElements(const Tensor& from, void* to);
void UnpackElements(const void* from, const Tensor& to);

// A row-major copy that owns its elements.
absl::StatusOr<Tensor> CloneTensor(const Tensor& tensor);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_HOST_TENSOR_H_
