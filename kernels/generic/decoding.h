// What a back end's own kernels for FusedRotaryEmbedding and AppendToCache share with the generic
// ones. Both functions also settle the node's layouts.

#ifndef BRAID_KERNELS_GENERIC_DECODING_H_
#define BRAID_KERNELS_GENERIC_DECODING_H_

#include <array>

#include "engine/device/kernel.h"
#include "kernels/generic/bodies/decoding.h"

namespace braid::generic {

struct RotaryRows {
  Rotate body;
  int64_t pairs = 0;
  // For each of the body's counters, over the result's axes. The last is from pair to pair.
  std::array<engine::Shape, kCounters> strides;
  engine::Shape order;  // Of the result in memory.

  // A loop over the rows, and over so many pairs of each.
  portable::Loop<kCounters> Over(engine::Shape shape, int64_t count) const;
};

RotaryRows DescribeRotary(engine::PrepareContext& context);
Append DescribeAppend(engine::PrepareContext& context);

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_DECODING_H_
