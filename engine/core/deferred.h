// Constants whose elements take memory only while something needs them. Most weights are needed
// once, to be packed.

#ifndef BRAID_ENGINE_CORE_DEFERRED_H_
#define BRAID_ENGINE_CORE_DEFERRED_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "braid/tensor.h"

namespace braid::engine {

// Writes the same bytes each time, or fails. Any thread may call it.
using Fill = std::function<absl::Status(std::byte* target)>;

// A row-major host tensor, for a shape that CheckedBytes accepts. Its `data()` makes the elements
// and keeps them for good, except within WithElements. `stored` is for StoredType.
Tensor DeferTensor(DType dtype, std::span<const int64_t> shape, Fill fill,
                   std::optional<DType> stored = std::nullopt);

// The rest take any host tensor, and any thread may call them.

// The type that the elements were widened from, which holds each exactly, or else the tensor's own.
DType StoredType(const Tensor& tensor);

// The elements, which stay for as long as the result does.
absl::StatusOr<std::shared_ptr<std::byte>> HoldElements(const Tensor& tensor);

// Calls `use`, in which this thread gets elements from `data()` that last only until it returns.
absl::Status WithElements(const Tensor& tensor, absl::FunctionRef<absl::Status()> use);

// Makes the elements for good, so that `data()` cannot fail. A tensor needs this before it is
// handed to the user, or to code that checks nothing.
absl::Status KeepElements(const Tensor& tensor);

// Fails if the elements could ever not be made. `data()` then gives zeros, so what has been
// computed from it must be dropped.
absl::Status CheckElements(const Tensor& tensor);

// What stands for `data()` where tensors are only told apart.
const void* IdentityOf(const Tensor& tensor);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_DEFERRED_H_
