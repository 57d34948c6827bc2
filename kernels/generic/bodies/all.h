#ifndef BRAID_KERNELS_GENERIC_BODIES_ALL_H_
#define BRAID_KERNELS_GENERIC_BODIES_ALL_H_

#include <variant>

#include "kernels/generic/bodies/bags.h"
#include "kernels/generic/bodies/decoding.h"
#include "kernels/generic/bodies/grams.h"
#include "kernels/generic/bodies/indexing.h"
#include "kernels/generic/bodies/log_sums.h"
#include "kernels/generic/bodies/random.h"
#include "kernels/generic/bodies/recurrent.h"
#include "kernels/generic/bodies/resize.h"
#include "kernels/generic/bodies/rows.h"
#include "kernels/generic/bodies/sampling.h"
#include "kernels/generic/bodies/searching.h"
#include "kernels/generic/bodies/storage.h"
#include "kernels/generic/bodies/windows.h"

namespace braid::generic {

// The bodies that each back end compiles.
using AnyBody =
    std::variant<Duplicate, Rotate, Append, Pick, Overwrite, Accumulate, WriteSequence, Reverse,
                 Cumulate, Select, Determinant, ArgMaxPool, NormPool, Fold, FindTaps, Resample,
                 Extrapolate, CopyBox, Recur, SampleGrid, SampleShifted, AlignRegion, PoolRegion,
                 DrawElement, DrawClass, Compact, Unravel, SortSlices, Suppress, TallyGrams,
                 ReduceBag, CastStored, CumulateLogs>;

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_BODIES_ALL_H_
