#ifndef BRAID_KERNELS_CPU_SIMD_SHUFFLES_H_
#define BRAID_KERNELS_CPU_SIMD_SHUFFLES_H_

#include <cstddef>
#include <cstdint>

namespace braid::cpu::simd {

// Copies a matrix from contiguous columns to contiguous rows. Strides count elements.
using TransposeFunction = void (*)(const std::byte* from, int64_t column_stride, int64_t rows,
                                   int64_t columns, std::byte* to, int64_t row_stride);

// For elements of 1, 2, 4 or 8 bytes.
TransposeFunction FindTranspose(int64_t element_size);

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_SHUFFLES_H_
