// Loops that pick out the elements of a contiguous row that pass a test.

#ifndef BRAID_KERNELS_CPU_SIMD_FILTERS_H_
#define BRAID_KERNELS_CPU_SIMD_FILTERS_H_

#include <cstdint>

namespace braid::cpu::simd {

// A box as a list of numbers. Many boxes are a row for each of them, with room for whole vectors.
enum BoxField : int { kLowY, kLowX, kHighY, kHighX, kBoxArea, kBoxFields };

struct FilterFunctions {
  // Any byte but 0 is true.
  int64_t (*count_true)(const uint8_t* mask, int64_t count);
  // Returns how many there are, from `begin` up to `end`.
  int64_t (*list_true)(const uint8_t* mask, int64_t begin, int64_t end, int64_t* positions);
  // Lists the scores above `threshold`, or all of them if that is null, and returns how many. The
  // entry of the best is the least. Its low 32 bits are its position, so `count` must fit in int32.
  int64_t (*list_scores)(const float* scores, int64_t count, const float* threshold,
                         uint64_t* entries);
  // Whether the intersection over union with any of `count` boxes, in float32, is above
  // `threshold`.
  bool (*overlaps)(const double* box, const double* others, int64_t row_stride, int64_t count,
                   float threshold);
};

// Those of the widest instruction set that this processor has.
const FilterFunctions& Filters();

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_FILTERS_H_
