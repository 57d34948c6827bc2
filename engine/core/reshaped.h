#ifndef BRAID_ENGINE_CORE_RESHAPED_H_
#define BRAID_ENGINE_CORE_RESHAPED_H_

#include <cstdint>
#include <span>

#include "braid/tensor.h"

namespace braid::engine {

// A row-major host tensor in another shape of the same size. The two share their elements, their
// IdentityOf and their StoredType, so a deferred tensor stays deferred.
Tensor ReshapeTensor(const Tensor& tensor, std::span<const int64_t> shape);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_RESHAPED_H_
