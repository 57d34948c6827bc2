// Loops that look for the largest or the smallest elements of rows. Both zeros are equal.

#ifndef BRAID_KERNELS_CPU_SIMD_EXTREMES_H_
#define BRAID_KERNELS_CPU_SIMD_EXTREMES_H_

#include <cstddef>
#include <cstdint>

#include "kernels/portable/operand.h"

namespace braid::cpu::simd {

// The most rows of one search.
inline constexpr int64_t kMostSearchedRows = 1024;

// ArgMax or ArgMin. A NaN is the extreme of both. Strides count elements.
struct ExtremeSearch {
  int64_t length = 0;
  int64_t stride =
      0;  // The one that is not 1: between rows for `along`, and within them for `across`.
  bool largest = true;
  bool last = false;  // Which of equal elements wins.
};

// TopK of a contiguous row. A NaN is the largest, and equal elements keep their order.
struct TopSearch {
  // How many of the row's elements the scratch has room for.
  int64_t ScratchElements() const { return 4 * Room(); }
  int64_t Room() const { return (length / 32 + 2) * 32; }

  int64_t length = 0;
  int64_t k = 0;
  bool largest = true;
};

// Lengths must fit in int32, except for `along`.
struct ExtremeFunctions {
  using Find = void (*)(const ExtremeSearch& search, const std::byte* x, int64_t rows,
                        int64_t* positions);
  Find along;   // Each row is contiguous.
  Find across;  // The rows lie side by side.
  // `positions` may be null. The scratch is aligned to 16 bytes.
  void (*top)(const TopSearch& search, const std::byte* x, std::byte* scratch, std::byte* values,
              int64_t* positions);
};

// For float32, float64, int32 and int64. Null for other types.
const ExtremeFunctions* FindExtremes(portable::Element element);

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_EXTREMES_H_
