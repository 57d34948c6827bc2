#include "tests/conformance/sliding.h"

#include <algorithm>

namespace braid::conformance {

Sliding Sliding::Draw(int axes, Random& random) {
  Sliding window;
  window.pads.resize(2 * axes);
  for (int axis = 0; axis < axes; ++axis) {
    window.kernel.push_back(random.Int(1, axes > 2 ? 2 : 4));
    window.strides.push_back(random.OneIn(2) ? 1 : random.Int(1, 3));
    window.dilations.push_back(random.OneIn(4) ? random.Int(2, 3) : 1);
    const int64_t reach = (window.kernel[axis] - 1) * window.dilations[axis] + 1;
    // Some windows lie wholly in the padding.
    const int64_t most_padding = random.OneIn(8) ? reach + 1 : reach / 2;
    window.pads[axis] = random.Int(0, most_padding);
    window.pads[axes + axis] = random.Int(0, most_padding);
    const int64_t least =
        std::max<int64_t>(reach - window.pads[axis] - window.pads[axes + axis], 1);
    window.input.push_back(least + random.Int(0, axes > 2 ? 2 : 10));
  }
  return window;
}

Sliding Sliding::Square(int64_t height, int64_t width, int64_t kernel, int64_t stride, int64_t pad,
                        int64_t dilation) {
  return {{height, width}, Shape(2, kernel), Shape(2, stride), Shape(2, dilation), Shape(4, pad)};
}

Shape Sliding::InputShape(int64_t images, int64_t channels) const {
  Shape shape = input;
  shape.insert(shape.begin(), {images, channels});
  return shape;
}

Shape Sliding::OutputShape(int64_t images, int64_t channels) const {
  Shape shape = {images, channels};
  for (size_t axis = 0; axis < input.size(); ++axis) {
    const int64_t end = pads[axis] + input[axis];
    const int64_t room = end + pads[input.size() + axis] - (kernel[axis] - 1) * dilations[axis] - 1;
    int64_t count = room / strides[axis] + 1;
    // Rounding up adds a window, unless that would start in the end padding.
    if (ceil_mode && room % strides[axis] != 0 && count * strides[axis] < end) ++count;
    shape.push_back(count);
  }
  return shape;
}

Attributes Sliding::ToAttributes() const {
  const auto list = [](const Shape& shape) { return std::vector(shape.begin(), shape.end()); };
  return {{"kernel_shape", list(kernel)},
          {"strides", list(strides)},
          {"dilations", list(dilations)},
          {"pads", list(pads)}};
}

std::vector<std::vector<Sliding::Tap>> Sliding::Taps() const {
  std::vector<std::vector<Tap>> all;
  ForEachIndex(OutputShape(1, 1), [&](const Shape& at) {
    std::vector<Tap>& taps = all.emplace_back();
    int64_t index = 0;
    ForEachIndex(kernel, [&](const Shape& tap) {
      bool inside = true;
      bool beyond = false;
      int64_t pixel = 0;
      for (size_t axis = 0; axis < input.size(); ++axis) {
        const int64_t position =
            at[2 + axis] * strides[axis] + tap[axis] * dilations[axis] - pads[axis];
        inside &= position >= 0 && position < input[axis];
        beyond |= position >= input[axis] + pads[input.size() + axis];
        pixel = pixel * input[axis] + position;
      }
      if (!beyond) taps.push_back({index, inside ? pixel : -1});
      ++index;
    });
  });
  return all;
}

}  // namespace braid::conformance
