// Sorting by Highway's VQSort, which allocates nothing.

#ifndef BRAID_KERNELS_CPU_SIMD_SORT_H_
#define BRAID_KERNELS_CPU_SIMD_SORT_H_

#include <cstdint>

#include "hwy/contrib/sort/vqsort.h"

namespace braid::cpu::simd {

// Moves the least entries to the front, at least `wanted` of them, in rising order. Returns how
// many. An entry is a uint64_t or an hwy::uint128_t.
template <class Entry>
int64_t SortFront(Entry* entries, int64_t count, int64_t wanted) {
  if (count > 2 * wanted) {
    hwy::VQSelect(entries, count, wanted, hwy::SortAscending());
    count = wanted;
  }
  hwy::VQSort(entries, count, hwy::SortAscending());
  return count;
}

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_SORT_H_
