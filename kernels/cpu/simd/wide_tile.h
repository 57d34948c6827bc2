// The inner loops of a matmul of doubles, or of integers of 32 or 64 bits, which wrap around.

#ifndef BRAID_KERNELS_CPU_SIMD_WIDE_TILE_H_
#define BRAID_KERNELS_CPU_SIMD_WIDE_TILE_H_

#include <cstddef>
#include <cstdint>

#include "engine/core/dtype.h"
#include "kernels/portable/matmul.h"

namespace braid::cpu::simd {

// c = a b, for operands with any strides. The rows of c are contiguous.
struct WideProduct {
  portable::Matrix a;
  portable::Matrix b;
  const std::byte* a_data = nullptr;
  const std::byte* b_data = nullptr;
  std::byte* c = nullptr;
  int64_t c_row_stride = 0;
};

using WideFunction = void (*)(const WideProduct& product);

// Null for the other types.
WideFunction FindWideProduct(DType dtype);

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_WIDE_TILE_H_
