#ifndef BRAID_ENGINE_CORE_DTYPE_H_
#define BRAID_ENGINE_CORE_DTYPE_H_

#include <cstdint>
#include <optional>

#include "braid/tensor.h"  // IWYU pragma: export

namespace braid::engine {

// The type with this ONNX number, if Braid has it.
std::optional<DType> DTypeFromNumber(int64_t number);

inline bool IsFloat(DType dtype) {
  return dtype == kFloat32 || dtype == kFloat64 || dtype == kFloat16 || dtype == kBFloat16;
}

inline bool IsInteger(DType dtype) { return !IsFloat(dtype) && dtype != kBool; }

// The types that may hold indices and extents.
inline bool IsIndex(DType dtype) { return dtype == kInt32 || dtype == kInt64; }

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_DTYPE_H_
