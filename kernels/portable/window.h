// The geometry of convolution and pooling, for every back end.

#ifndef BRAID_KERNELS_PORTABLE_WINDOW_H_
#define BRAID_KERNELS_PORTABLE_WINDOW_H_

#include "kernels/portable/index.h"

namespace braid::portable {

// The axes of an image, up to the first spatial one.
inline constexpr int kBatchAxis = 0;
inline constexpr int kChannelAxis = 1;
inline constexpr int kFirstSpatialAxis = 2;

// How a window slides along one spatial axis. The defaults describe an axis that is not there.
struct WindowAxis {
  // Consecutive taps of the kernel.
  struct Taps {
    int64_t first = 0;
    int64_t count = 0;
    int64_t position = 0;  // The index in the input of the first.
  };

  // The index in the input of the first tap of an output position. Negative in the padding.
  BRAID_HOST_DEVICE int64_t Start(int64_t at) const { return at * stride - pad_before; }

  // The taps of an output position that fall inside the input.
  BRAID_HOST_DEVICE Taps Inside(int64_t at) const {
    const int64_t start = Start(at);
    const int64_t first = TapsBefore(-start);
    return {first, TapsBefore(input - start) - first, start + first * dilation};
  }

  // How many fall inside the input or its padding. With ceil_mode, a window may reach beyond both.
  BRAID_HOST_DEVICE int64_t InsidePadding(int64_t at) const {
    return TapsBefore(input + pad_after - Start(at));
  }

  // How many are less than `distance` from the window's start.
  BRAID_HOST_DEVICE int64_t TapsBefore(int64_t distance) const {
    if (distance <= 0) return 0;
    if (dilation != 1) distance = CeilDiv(distance, dilation);
    return distance < kernel ? distance : kernel;
  }

  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;
};

}  // namespace braid::portable

#endif  // BRAID_KERNELS_PORTABLE_WINDOW_H_
