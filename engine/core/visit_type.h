// From a DType to the C++ type that stores it.

#ifndef BRAID_ENGINE_CORE_VISIT_TYPE_H_
#define BRAID_ENGINE_CORE_VISIT_TYPE_H_

#include <cstdint>
#include <type_traits>

#include "braid/tensor.h"
#include "engine/core/half.h"  // IWYU pragma: export

namespace braid::engine {

// Returns `visit(std::type_identity<T>{})` for the type that stores `dtype`, which is a float.
template <class Visitor>
auto VisitFloatType(DType dtype, Visitor visit) {
  if (dtype == kFloat16) return visit(std::type_identity<Float16>{});
  if (dtype == kBFloat16) return visit(std::type_identity<BFloat16>{});
  if (dtype == kFloat64) return visit(std::type_identity<double>{});
  return visit(std::type_identity<float>{});
}

// The same for any type. A float for storage is visited as its bits.
template <class Visitor>
auto VisitType(DType dtype, Visitor visit) {
  switch (dtype) {
    case kFloat8E4M3FN:
    case kFloat8E4M3FNUZ:
    case kFloat8E5M2:
    case kFloat8E5M2FNUZ:
    case kFloat8E8M0:
    case kFloat6E2M3:
    case kFloat6E3M2:
    case kFloat4E2M1:
    case kUInt2:
    case kUInt4:
    case kUInt8:
      return visit(std::type_identity<uint8_t>{});
    case kInt2:
    case kInt4:
    case kInt8:
      return visit(std::type_identity<int8_t>{});
    case kUInt16:
      return visit(std::type_identity<uint16_t>{});
    case kInt16:
      return visit(std::type_identity<int16_t>{});
    case kUInt32:
      return visit(std::type_identity<uint32_t>{});
    case kInt32:
      return visit(std::type_identity<int32_t>{});
    case kUInt64:
      return visit(std::type_identity<uint64_t>{});
    case kInt64:
      return visit(std::type_identity<int64_t>{});
    case kBool:
      return visit(std::type_identity<bool>{});
    case kFloat16:
    case kBFloat16:
    case kFloat32:
    case kFloat64:
      break;
  }
  return VisitFloatType(dtype, visit);
}

// The same for code that only moves elements, with the unsigned integer of the same size.
template <class Visitor>
auto VisitBits(DType dtype, Visitor visit) {
  const int size = DTypeSize(dtype);
  if (size == 1) return visit(std::type_identity<uint8_t>{});
  if (size == 2) return visit(std::type_identity<uint16_t>{});
  if (size == 4) return visit(std::type_identity<uint32_t>{});
  return visit(std::type_identity<uint64_t>{});
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_VISIT_TYPE_H_
