#ifndef BRAID_KERNELS_CUDA_BODIES_GATHER_H_
#define BRAID_KERNELS_CUDA_BODIES_GATHER_H_

#include "kernels/cuda/bodies/element.h"
#include "kernels/cuda/bodies/walk.h"
#include "kernels/cuda/bodies/warp.h"

namespace braid::cuda {

struct GatherArgs {
  Operand y;  // Row-major.
  Operand table;
  Operand indices;
  int64_t choices = 0;  // The extent and stride of the axis that is indexed.
  int64_t choice_stride = 0;
  FaultReport out_of_range;
  Walk<2> walk;  // Over the table, as if every index were 0, and the indices.
};

// An index that is out of range gives 0, and a fault.
struct GatherElements {
  using Args = GatherArgs;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    ForEachItem(thread, args.walk.size, [&](int64_t item) {
      const portable::Offsets<2> at = args.walk.At(item);
      int64_t index = SeenAs<int64_t, int64_t, int32_t>::Load(args.indices, at.of[1]);
      if (index < 0) index += args.choices;
      uint64_t bits = 0;
      if (index >= 0 && index < args.choices) {
        bits = Bits::Load(args.table, at.of[0] + index * args.choice_stride);
      } else {
        thread.Report(args.out_of_range);
      }
      Bits::Store(args.y, item, bits);
    });
  }
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_GATHER_H_
