// From tensor layouts to loops. For host code, while preparing.

#ifndef BRAID_KERNELS_PORTABLE_LAYOUT_H_
#define BRAID_KERNELS_PORTABLE_LAYOUT_H_

#include <array>
#include <cstdint>
#include <span>

#include "engine/core/shape.h"
#include "engine/graph/graph.h"
#include "kernels/portable/index.h"
#include "kernels/portable/window.h"

namespace braid::portable {

static_assert(kMaxLoopRank >= engine::kMaxRank);

// The axes from the widest stride to the narrowest. For a dense tensor this is its DenseOrder.
engine::Shape MemoryOrder(const engine::TensorDesc& desc);

// The order for an element-wise result: that of the first input that is dense and not broadcast,
// or failing that of the first with gaps, or row-major.
engine::Shape ElementwiseOrder(const engine::Shape& shape,
                               std::span<const engine::TensorDesc> inputs);

// The fewest loops over the axes in `order`, outermost first, of `operands[0]`, to whose shape the
// other operands broadcast. Axes that `order` leaves out stay at index 0.
template <int N>
Loop<N> MakeLoop(const std::array<engine::TensorDesc, N>& operands,
                 std::span<const int64_t> order) {
  const engine::Shape& shape = operands[0].shape;
  std::array<engine::Shape, N> strides;
  for (int i = 0; i < N; ++i) strides[i] = operands[i].BroadcastTo(shape).strides;
  Loop<N> loop;
  for (size_t position = order.size(); position-- > 0;) {
    typename Loop<N>::Axis axis{shape[order[position]]};
    for (int i = 0; i < N; ++i) axis.strides[i] = strides[i][order[position]];
    loop.AddOuter(axis);
  }
  return loop;
}

// Loops over all of `operands[0]`, usually the output, in memory order.
template <int N>
Loop<N> MakeLoop(const std::array<engine::TensorDesc, N>& operands) {
  return MakeLoop<N>(operands, MemoryOrder(operands[0]));
}

// One spatial axis of a node's window, counted from the outermost, between these extents.
WindowAxis ReadWindowAxis(const engine::Node& node, int axis, int64_t input, int64_t output);

}  // namespace braid::portable

#endif  // BRAID_KERNELS_PORTABLE_LAYOUT_H_
