#ifndef BRAID_KERNELS_ITEMS_BODIES_ALL_H_
#define BRAID_KERNELS_ITEMS_BODIES_ALL_H_

#include <variant>

#include "kernels/items/bodies/indexing.h"
#include "kernels/items/bodies/random.h"
#include "kernels/items/bodies/rows.h"
#include "kernels/items/bodies/sampling.h"
#include "kernels/items/bodies/searching.h"
#include "kernels/items/bodies/windows.h"

namespace braid::items {

// The bodies that each back end compiles.
using AnyBody = std::variant<Duplicate, Pick, Overwrite, Accumulate, WriteSequence, Reverse,
                             Cumulate, Select, Determinant, ArgMaxPool, NormPool, Fold, Resample,
                             SampleGrid, SampleShifted, AlignRegion, PoolRegion, DrawElement,
                             DrawClass, Compact, SortSlices, Suppress, TallyGrams>;

}  // namespace braid::items

#endif  // BRAID_KERNELS_ITEMS_BODIES_ALL_H_
