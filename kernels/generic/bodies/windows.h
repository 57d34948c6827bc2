// Bodies that slide a window over an image.

#ifndef BRAID_KERNELS_GENERIC_BODIES_WINDOWS_H_
#define BRAID_KERNELS_GENERIC_BODIES_WINDOWS_H_

#include "kernels/generic/bodies/io.h"
#include "kernels/portable/window.h"

namespace braid::generic {

struct Window {
  struct Axis : portable::WindowAxis {
    int64_t image_stride = 0;
    int64_t number_stride = 0;  // In the numbering of pixels that MaxPool's indices use.
  };

  // Calls `visit(offset, number)`, in row-major order, for the pixels under the window at `place`.
  template <class Visitor>
  BRAID_HOST_DEVICE void ForEachPixel(int64_t place, Visitor visit) const {
    int64_t firsts[kMaxImageAxes] = {};
    int64_t counts[kMaxImageAxes] = {};
    int64_t taps = 1;
    for (int i = 0; i < rank; ++i) {
      const Axis& axis = axes[i];
      const Axis::Taps inside = axis.Inside(place % axis.output);
      place /= axis.output;
      firsts[i] = inside.position;
      counts[i] = inside.count;
      taps *= counts[i];
    }
    int64_t steps[kMaxImageAxes] = {};
    for (; taps > 0; --taps) {
      int64_t offset = 0;
      int64_t number = 0;
      for (int i = 0; i < rank; ++i) {
        const int64_t index = firsts[i] + steps[i] * axes[i].dilation;
        offset += index * axes[i].image_stride;
        number += index * axes[i].number_stride;
      }
      visit(offset, number);
      for (int i = 0; i < rank && ++steps[i] == counts[i]; ++i) steps[i] = 0;
    }
  }

  int rank = 0;
  Axis axes[kMaxImageAxes];  // The innermost first.
};

// MaxPool's indices. The counters are the result, the plane of input 0, the window's place, and the
// number of the plane's first pixel. The first of equal elements wins, and an empty window gives
// -1.
struct ArgMaxPool {
  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    uint64_t best = 0;
    int64_t best_number = -1;
    window.ForEachPixel(at.of[2], [&](int64_t offset, int64_t number) {
      const uint64_t rank = io.Rank(0, at.of[1] + offset);
      if (best_number >= 0 && rank <= best) return;
      best = rank;
      best_number = at.of[3] + number;
    });
    io.SetBits(kResult, at.of[0], best_number);
  }

  Window window;
};

// LpPool, with the counters of ArgMaxPool.
struct NormPool {
  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    double sum = 0;
    window.ForEachPixel(at.of[2], [&](int64_t offset, int64_t /*number*/) {
      const double size = fabs(io.Real(0, at.of[1] + offset));
      sum += p == 2 ? size * size : pow(size, p);
    });
    io.SetReal(kResult, at.of[0], pow(sum, 1 / p));
  }

  Window window;
  double p = 2;
};

// Col2Im. Each pixel finds the windows that cover it, so nothing is added from two threads. The
// counters are the result, the channel's first column in input 0, and the pixel.
struct Fold {
  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    Total total(/*multiplies=*/false);
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t place = PlaceOf(at.of[2], tap);
      if (place >= 0) total.Include(io, 0, at.of[1] + tap * tap_stride + place * place_stride);
    }
    total.Store(io, at.of[0]);
  }

  // The place of the window that has this tap on this pixel, or -1.
  BRAID_HOST_DEVICE int64_t PlaceOf(int64_t pixel, int64_t tap) const {
    int64_t place = 0;
    int64_t inner_places = 1;
    for (int i = 0; i < window.rank; ++i) {
      const Window::Axis& axis = window.axes[i];
      const int64_t start =
          pixel % axis.input + axis.pad_before - tap % axis.kernel * axis.dilation;
      if (start < 0 || start % axis.stride != 0 || start / axis.stride >= axis.output) return -1;
      place += start / axis.stride * inner_places;
      inner_places *= axis.output;
      pixel /= axis.input;
      tap /= axis.kernel;
    }
    return place;
  }

  Window window;
  int64_t taps = 1;
  int64_t tap_stride = 0;
  int64_t place_stride = 0;
};

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_BODIES_WINDOWS_H_
