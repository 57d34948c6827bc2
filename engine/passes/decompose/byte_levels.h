// Tables of the numbers that each byte of quantized weights holds: float32 [256, numbers].

#ifndef BRAID_ENGINE_PASSES_DECOMPOSE_BYTE_LEVELS_H_
#define BRAID_ENGINE_PASSES_DECOMPOSE_BYTE_LEVELS_H_

#include <cstdint>

#include "braid/tensor.h"

namespace braid::engine {

// For a type of up to 8 bits. The low bits of a byte come first.
Tensor ByteLevels(DType dtype);
// For MatMulBnb4, whose high bits come first.
Tensor Bnb4Levels(int64_t quant_type);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_DECOMPOSE_BYTE_LEVELS_H_
