// What the convolution and pooling kernels share.

#ifndef BRAID_KERNELS_CPU_WINDOW_H_
#define BRAID_KERNELS_CPU_WINDOW_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "engine/device/kernel.h"
#include "kernels/portable/index.h"
#include "kernels/portable/window.h"

namespace braid::cpu {

using portable::kBatchAxis;
using portable::kChannelAxis;
using portable::kFirstSpatialAxis;
using portable::WindowAxis;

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
