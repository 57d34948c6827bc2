// Whole row-major host tensors of floats.

#ifndef BRAID_ENGINE_CORE_FLOATS_H_
#define BRAID_ENGINE_CORE_FLOATS_H_

#include "absl/status/statusor.h"
#include "braid/tensor.h"

namespace braid::engine {

// Whether no element is infinite or NaN. Fails if the elements cannot be read.
absl::StatusOr<bool> AllFinite(const Tensor& tensor);

// A float16 or bfloat16 tensor in float32. It takes memory only while it is read.
Tensor ToFloat32(const Tensor& tensor);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_FLOATS_H_
