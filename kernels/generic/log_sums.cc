#include "kernels/generic/families.h"

namespace braid::generic {

Passes LogCumSumExp(PrepareContext& context) {
  context.AllowInPlace(0);
  const TensorDesc& x = context.input(0);
  const TensorDesc& y = context.output(0);
  const int64_t axis = context.node().Int("axis");
  return std::vector<Pass>{{LoopOver(With(x.shape, axis, 1), {y.strides, x.strides}),
                            CumulateLogs{x.shape[axis], y.strides[axis], x.strides[axis]},
                            30 * static_cast<double>(x.shape[axis])}};
}

}  // namespace braid::generic
