#ifndef BRAID_ENGINE_CORE_FIRST_REAL_H_
#define BRAID_ENGINE_CORE_FIRST_REAL_H_

#include <type_traits>

#include "braid/tensor.h"
#include "engine/core/visit_type.h"

namespace braid::engine {

// An element of a row-major host tensor of any float type.
inline double RealAt(const Tensor& tensor, size_t index) {
  return VisitFloatType(tensor.dtype(), [&]<class T>(std::type_identity<T> /*type*/) -> double {
    return Widened(static_cast<const T*>(tensor.data())[index]);
  });
}

inline double FirstReal(const Tensor& tensor) { return RealAt(tensor, 0); }

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_FIRST_REAL_H_
