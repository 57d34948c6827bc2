// Elements of 2, 4 or 6 bits as ONNX packs them: with no gaps, and the first in the low bits.

#ifndef BRAID_ENGINE_CORE_PACKED_BITS_H_
#define BRAID_ENGINE_CORE_PACKED_BITS_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/core/dtype.h"

namespace braid::engine {

inline bool IsSubByte(DType dtype) { return DTypeBits(dtype) < 8; }

// The rest take only such a type.

inline int64_t PackedBytes(DType dtype, int64_t count) {
  return (count * DTypeBits(dtype) + 7) / 8;
}

// Writes PackedBytes, of which any spare bits are 0.
void PackSubBytes(DType dtype, std::span<const std::byte> elements, std::byte* packed);
void UnpackSubBytes(DType dtype, const std::byte* packed, std::span<std::byte> elements);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_PACKED_BITS_H_
