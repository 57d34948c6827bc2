#ifndef BRAID_ENGINE_CORE_FIRST_REAL_H_
#define BRAID_ENGINE_CORE_FIRST_REAL_H_

#include <type_traits>

#include "braid/tensor.h"
#include "engine/core/visit_type.h"

namespace braid::engine {

// The first element of a row-major host tensor of any float type.
inline double FirstReal(const Tensor& tensor) {
  return VisitFloatType(tensor.dtype(), [&]<class T>(std::type_identity<T> /*type*/) -> double {
    return Widened(*static_cast<const T*>(tensor.data()));
  });
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_FIRST_REAL_H_
