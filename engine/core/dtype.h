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

// The integers below 8 bits and the floats below 16, which have no arithmetic.
inline bool IsForStorage(DType dtype) { return dtype >= kFloat8E4M3FN; }

inline bool IsInteger(DType dtype) {
  return !IsFloat(dtype) && dtype != kBool && !IsForStorage(dtype);
}

// Of an element as a file holds it. In memory it has at least a byte.
int DTypeBits(DType dtype);

// The values of an integer type of up to 16 bits, those for storage included.
struct IntegerRange {
  int lowest = 0;
  int highest = 0;
};
std::optional<IntegerRange> RangeOfInteger(DType dtype);

// The types that may hold indices and extents.
inline bool IsIndex(DType dtype) { return dtype == kInt32 || dtype == kInt64; }

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_DTYPE_H_
