// The geometry of a sliding window, for the references of convolution and pooling.

#ifndef BRAID_TESTS_CONFORMANCE_SLIDING_H_
#define BRAID_TESTS_CONFORMANCE_SLIDING_H_

#include <cstdint>
#include <vector>

#include "braid/graph.h"
#include "tests/conformance/array.h"

namespace braid::conformance {

// Every member has one element for each spatial axis, except that `pads` has two.
struct Sliding {
  struct Tap {
    int64_t index = 0;   // Row-major within the kernel.
    int64_t pixel = -1;  // Row-major within one channel of the input, or -1 in the padding.
  };

  // A window that fits its padded input.
  static Sliding Draw(int axes, Random& random);
  // On two axes, with the same settings for both.
  static Sliding Square(int64_t height, int64_t width, int64_t kernel, int64_t stride, int64_t pad,
                        int64_t dilation = 1);

  Shape InputShape(int64_t images, int64_t channels) const;
  Shape OutputShape(int64_t images, int64_t channels) const;
  Attributes ToAttributes() const;
  // For each output pixel, the taps that fall inside the input or its padding.
  std::vector<std::vector<Tap>> Taps() const;

  Shape input;
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape pads;
  bool ceil_mode = false;
};

}  // namespace braid::conformance

#endif  // BRAID_TESTS_CONFORMANCE_SLIDING_H_
