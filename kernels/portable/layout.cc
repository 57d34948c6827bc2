#include "kernels/portable/layout.h"

#include <algorithm>
#include <cstdlib>
#include <optional>

namespace braid::portable {

using engine::Shape;
using engine::TensorDesc;

Shape MemoryOrder(const TensorDesc& desc) {
  if (std::optional<Shape> dense = desc.DenseOrder()) return *dense;
  Shape order = engine::RowMajorOrder(desc.rank());
  // An axis of extent 1 has no stride to speak of, so it goes outermost.
  const auto width = [&](int64_t axis) {
    return desc.shape[axis] == 1 ? INT64_MAX : std::abs(desc.strides[axis]);
  };
  std::ranges::sort(order, [&](int64_t a, int64_t b) {
    return width(a) != width(b) ? width(a) > width(b) : a < b;
  });
  return order;
}

Shape ElementwiseOrder(const Shape& shape, std::span<const TensorDesc> inputs) {
  std::optional<Shape> gapped;
  for (const TensorDesc& input : inputs) {
    const TensorDesc wide = input.BroadcastTo(shape);
    if (std::optional<Shape> dense = wide.DenseOrder()) return *dense;
    bool repeats = false;
    for (int axis = 0; axis < wide.rank(); ++axis) {
      repeats |= shape[axis] > 1 && wide.strides[axis] == 0;
    }
    if (!repeats && !gapped) gapped = MemoryOrder(wide);
  }
  return gapped.value_or(engine::RowMajorOrder(static_cast<int>(shape.size())));
}

WindowAxis ReadWindowAxis(const engine::Node& node, int axis, int64_t input, int64_t output) {
  const auto& pads = node.Ints("pads");
  return {.input = input,
          .output = output,
          .kernel = node.Ints("kernel_shape")[axis],
          .stride = node.Ints("strides")[axis],
          .dilation = node.Ints("dilations")[axis],
          .pad_before = pads[axis],
          .pad_after = pads[pads.size() / 2 + axis]};
}

}  // namespace braid::portable
