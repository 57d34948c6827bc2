#ifndef BRAID_ENGINE_CORE_FORMAT_OF_H_
#define BRAID_ENGINE_CORE_FORMAT_OF_H_

#include "braid/tensor.h"
#include "engine/core/storage_format.h"  // IWYU pragma: export

namespace braid::engine {

// Its kind is kNone unless the type is for storage.
constexpr StorageFormat FormatOf(DType dtype) {
  switch (dtype) {
    case kInt2:
      return {StorageFormat::kSigned, 2};
    case kUInt2:
      return {StorageFormat::kUnsigned, 2};
    case kInt4:
      return {StorageFormat::kSigned, 4};
    case kUInt4:
      return {StorageFormat::kUnsigned, 4};
    case kFloat4E2M1:
      return {StorageFormat::kNoNan, 4, 1, 1};
    case kFloat6E2M3:
      return {StorageFormat::kNoNan, 6, 3, 1};
    case kFloat6E3M2:
      return {StorageFormat::kNoNan, 6, 2, 3};
    case kFloat8E4M3FN:
      return {StorageFormat::kFinite, 8, 3, 7};
    case kFloat8E4M3FNUZ:
      return {StorageFormat::kUnsignedZero, 8, 3, 8};
    case kFloat8E5M2:
      return {StorageFormat::kIeee, 8, 2, 15};
    case kFloat8E5M2FNUZ:
      return {StorageFormat::kUnsignedZero, 8, 2, 16};
    case kFloat8E8M0:
      return {StorageFormat::kPowerOfTwo, 8, 0, 127};
    default:
      return {};
  }
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_FORMAT_OF_H_
