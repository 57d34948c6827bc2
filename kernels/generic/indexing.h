// What a back end's own gathers and scatters share with the generic ones.

#ifndef BRAID_KERNELS_GENERIC_INDEXING_H_
#define BRAID_KERNELS_GENERIC_INDEXING_H_

#include "engine/device/kernel.h"
#include "kernels/generic/bodies/indexing.h"

namespace braid::generic {

// Where each element that is gathered, or each update, finds its indices and its place in the data.
// The strides are along the axes of those elements.
struct Indexing {
  Lookup lookup;
  engine::Shape data_strides;  // As if every index were 0.
  engine::Shape index_strides;
};

// For Gather, and for the gathers and scatters of elements and of slices.
Indexing DescribeIndexing(const engine::Node& node, const engine::TensorDesc& data,
                          const engine::TensorDesc& indices);

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_INDEXING_H_
