// The bodies of MaxPool and AveragePool: one thread for each element of the result. A window that
// holds no element gives the lowest value, or an average of 0.

#ifndef BRAID_KERNELS_CUDA_BODIES_POOL_H_
#define BRAID_KERNELS_CUDA_BODIES_POOL_H_

#include "kernels/cuda/bodies/element.h"
#include "kernels/cuda/bodies/walk.h"
#include "kernels/cuda/bodies/warp.h"
#include "kernels/portable/functors.h"
#include "kernels/portable/window.h"

namespace braid::cuda {

struct PoolAxis {
  // The elements of x under one window.
  struct Taps {
    int64_t count = 0;
    int64_t offset = 0;  // Of the first, and from one to the next.
    int64_t step = 0;
  };

  BRAID_HOST_DEVICE Taps Inside(int64_t position) const {
    const portable::WindowAxis::Taps taps = window.Inside(position);
    // The multiplications could overflow where they are of no use.
    return {taps.count, taps.count > 0 ? taps.position * x_stride : 0,
            taps.count > 1 ? window.dilation * x_stride : 0};
  }

  portable::WindowAxis window;
  Divisor output;
  int64_t x_stride = 0;
};

struct PoolArgs {
  Operand y;  // Dense and channels-last.
  Operand x;
  int64_t size = 0;  // Of y.
  Divisor channels;
  int64_t channel_stride = 0;  // These two are of x.
  int64_t batch_stride = 0;
  bool counts_padding = false;
  int rank = 2;                               // At least 2.
  PoolAxis axes[portable::kMaxLoopRank - 2];  // The innermost first.
};

// Calls `visit(offset)` for the elements of x under the window of an element of y, and returns how
// many there are. The two innermost axes make a plane, which plain loops walk.
template <class Visitor>
BRAID_HOST_DEVICE int64_t ForEachTap(const PoolArgs& args, int64_t item, Visitor visit) {
  const int64_t channel = args.channels.Split(item);
  const PoolAxis::Taps columns = args.axes[0].Inside(args.axes[0].output.Split(item));
  const PoolAxis::Taps rows = args.axes[1].Inside(args.axes[1].output.Split(item));
  int64_t planes = 1;
  for (int64_t plane = 0; plane < planes; ++plane) {
    int64_t offset = channel * args.channel_stride + columns.offset + rows.offset;
    int64_t position = item;
    int64_t outer_tap = plane;
    planes = 1;
    BRAID_NO_UNROLL
    for (int axis = 2; axis < args.rank; ++axis) {
      const PoolAxis::Taps taps = args.axes[axis].Inside(args.axes[axis].output.Split(position));
      if (taps.count == 0) return 0;
      planes *= taps.count;
      offset += taps.offset + outer_tap % taps.count * taps.step;
      outer_tap /= taps.count;
    }
    offset += position * args.batch_stride;
    for (int64_t row = 0; row < rows.count; ++row) {
      for (int64_t column = 0; column < columns.count; ++column) {
        visit(offset + row * rows.step + column * columns.step);
      }
    }
  }
  return planes * rows.count * columns.count;
}

template <class Class>
struct MaxPool {
  using Args = PoolArgs;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    ForEachItem(thread, args.size, [&](int64_t item) {
      auto peak = Class::Extreme(args.x.element, /*highest=*/false);
      ForEachTap(args, item, [&](int64_t offset) {
        peak = portable::Max{}(peak, Class::Load(args.x, offset));
      });
      Class::Store(args.y, item, peak);
    });
  }
};

struct AveragePool {
  using Args = PoolArgs;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    ForEachItem(thread, args.size, [&](int64_t item) {
      double sum = 0;
      const int64_t taps =
          ForEachTap(args, item, [&](int64_t offset) { sum += Reals::Load(args.x, offset); });
      const double divisor =
          args.counts_padding ? PaddedSize(args, item) : static_cast<double>(taps);
      Reals::Store(args.y, item, taps > 0 ? sum / divisor : 0.0);
    });
  }

  BRAID_HOST_DEVICE static double PaddedSize(const Args& args, int64_t item) {
    args.channels.Split(item);
    double size = 1;
    BRAID_NO_UNROLL
    for (int axis = 0; axis < args.rank; ++axis) {
      size *= static_cast<double>(
          args.axes[axis].window.InsidePadding(args.axes[axis].output.Split(item)));
    }
    return size;
  }
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_POOL_H_
