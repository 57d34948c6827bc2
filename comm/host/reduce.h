#ifndef BRAID_COMM_HOST_REDUCE_H_
#define BRAID_COMM_HOST_REDUCE_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/core/collective.h"

namespace braid::host {

// Combines `count` elements of each source, in the order given, so the bits depend on nothing else.
// `out` may equal a source. 16-bit floats are summed in float32 and rounded once. A sum of integers
// wraps, but their mean is exact. A NaN wins min and max.
void Reduce(DType dtype, Reduction reduction, std::span<const std::byte* const> sources,
            std::byte* out, int64_t count);

// The elements of an AllReduce that one rank reduces for all.
struct Slice {
  int64_t begin = 0;
  int64_t count = 0;
};
Slice SliceOf(int64_t count, engine::Share share);

}  // namespace braid::host

#endif  // BRAID_COMM_HOST_REDUCE_H_
