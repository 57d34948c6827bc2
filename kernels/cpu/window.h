// The geometry that convolution and pooling share.

#ifndef BRAID_KERNELS_CPU_WINDOW_H_
#define BRAID_KERNELS_CPU_WINDOW_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "engine/device/kernel.h"
#include "kernels/portable/index.h"

namespace braid::cpu {

// The axes before the spatial ones.
inline constexpr int kBatchAxis = 0;
inline constexpr int kChannelAxis = 1;
inline constexpr int kFirstSpatialAxis = 2;

// How a window slides along one spatial axis. The defaults describe an axis that is not there.
struct WindowAxis {
  // Consecutive taps of the kernel.
  struct Taps {
    int64_t first = 0;
    int64_t count = 0;
    int64_t position = 0;  // Where the first lies in the input.
  };

  // The taps of an output position that fall inside the input.
  Taps Inside(int64_t at) const {
    const int64_t start = at * stride - pad_before;
    const int64_t first = TapsBefore(-start);
    return {first, TapsBefore(input - start) - first, start + first * dilation};
  }

  // How many fall inside the input or its padding. With ceil_mode, a window may reach beyond both.
  int64_t InsidePadding(int64_t at) const {
    return TapsBefore(pad_before + input + pad_after - at * stride);
  }

  // How many are less than `distance` from the window's start.
  int64_t TapsBefore(int64_t distance) const {
    if (dilation != 1 && distance > 0) distance = portable::CeilDiv(distance, dilation);
    return std::clamp<int64_t>(distance, 0, kernel);
  }

  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;
};

// The outermost axis comes first.
using Window = std::vector<WindowAxis>;

Window ReadWindow(const engine::PrepareContext& context);

// Makes the channels of input 0 contiguous, and the result dense and channels-last.
absl::Status UseContiguousChannels(engine::PrepareContext& context);

// The taps of one output pixel, as loops over the input (operand 0) and the weights (operand 1).
struct TapLoop {
  portable::Loop<2> loop;
  portable::Offsets<2> first;
  double padded_size = 1;  // The taps inside the input or its padding.
};

// `pixel` counts through the batch and the spatial axes. Pooling passes `x` for the weights too.
TapLoop FindTaps(const Window& window, const engine::TensorDesc& x, const engine::TensorDesc& w,
                 int64_t pixel);

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_WINDOW_H_
