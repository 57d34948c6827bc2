// Bodies that read an image between its pixels.

#ifndef BRAID_KERNELS_GENERIC_BODIES_SAMPLING_H_
#define BRAID_KERNELS_GENERIC_BODIES_SAMPLING_H_

#include "kernels/generic/bodies/io.h"
#include "kernels/generic/bodies/windows.h"

namespace braid::generic {

// The pixels that a sample takes from one axis.
struct Taps {
  // Passes over a pixel that is outside the image or has no weight.
  BRAID_HOST_DEVICE void Add(double index, double weight, const Window::Axis& axis) {
    if (!(index >= 0 && index < static_cast<double>(axis.input)) || weight == 0) return;
    offsets[count] = static_cast<int64_t>(index) * axis.image_stride;
    weights[count++] = weight;
  }

  int count = 0;
  int64_t offsets[4] = {};
  double weights[4] = {};
};

// The weighted sum of input 0 over every combination of the axes' taps.
template <class Io>
BRAID_HOST_DEVICE double Blend(const Io& io, int64_t plane, const Taps* taps, int rank) {
  int combinations = 1;
  for (int i = 0; i < rank; ++i) combinations *= taps[i].count;
  int steps[kMaxImageAxes] = {};
  double sum = 0;
  for (; combinations > 0; --combinations) {
    int64_t offset = plane;
    double weight = 1;
    for (int i = 0; i < rank; ++i) {
      offset += taps[i].offsets[steps[i]];
      weight *= taps[i].weights[steps[i]];
    }
    sum += weight * io.Real(0, offset);
    for (int i = 0; i < rank && ++steps[i] == taps[i].count; ++i) steps[i] = 0;
  }
  return sum;
}

// GridSample. The counters are the result, the plane of input 0, and the grid's point. Coordinates
// stay in double until they are known to be inside, so no value of the grid can stray.
struct SampleGrid {
  enum Padding : int { kZeros, kBorder, kReflection };

  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    Taps taps[kMaxImageAxes];
    for (int i = 0; i < image.rank; ++i) {
      const Window::Axis& axis = image.axes[i];
      const auto extent = static_cast<double>(axis.input);
      const double unit = io.Real(1, at.of[2] + i * coordinate_stride) + 1;
      double x = align_corners ? unit / 2 * (extent - 1) : (unit * extent - 1) / 2;
      // Beyond the reach of any tap, all points see the same. This also tames infinities.
      if (padding != kReflection) x = x < -3 ? -3 : x > extent + 2 ? extent + 2 : x;
      if (!isfinite(x)) return io.SetReal(kResult, at.of[0], NAN);
      if (width == 1) {
        taps[i].Add(rint(Inside(x, extent)), 1, axis);
        continue;
      }
      const double first = floor(x) - (width == 4 ? 1 : 0);
      for (int tap = 0; tap < width; ++tap) {
        const double distance = fabs(x - floor(x) - tap + (width == 4 ? 1 : 0));
        const double weight = width == 4 ? Cubic(distance) : 1 - distance;
        taps[i].Add(Inside(first + tap, extent), weight, axis);
      }
    }
    if (width > 1) return io.SetReal(kResult, at.of[0], Blend(io, at.of[1], taps, image.rank));
    int64_t offset = at.of[1];
    for (int i = 0; i < image.rank; ++i) {
      if (taps[i].count == 0) return io.SetBits(kResult, at.of[0], 0);
      offset += taps[i].offsets[0];
    }
    io.SetBits(kResult, at.of[0], io.Bits(0, offset));
  }

  // Keys' cubic with a = -3/4, for a distance of at most 2.
  BRAID_HOST_DEVICE static double Cubic(double d) {
    return d <= 1 ? (1.25 * d - 2.25) * d * d + 1 : -0.75 * (d - 1) * (d - 2) * (d - 2);
  }

  BRAID_HOST_DEVICE double Inside(double x, double extent) const {
    if (padding == kZeros) return x;
    const double low = align_corners ? 0 : -0.5;
    const double span = align_corners ? extent - 1 : extent;
    if (padding == kReflection && span > 0) {
      const double phase = fmod(fabs(x - low), 2 * span);
      x = low + (phase > span ? 2 * span - phase : phase);
    }
    return fmin(fmax(x, 0.0), extent - 1);
  }

  Window image;
  int64_t coordinate_stride = 0;
  int width = 2;  // The taps on an axis: 1 for nearest, 2 for linear and 4 for cubic.
  Padding padding = kZeros;
  bool align_corners = false;
};

// What each tap of a deformable convolution reads. The counters are the result, the plane of input
// 0, the tap's shift along the outermost axis, the mask, and `tap * places + place`.
struct SampleShifted {
  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    Taps taps[kMaxImageAxes];
    int64_t tap = at.of[4] / places;
    int64_t place = at.of[4] % places;
    for (int i = 0; i < window.rank; ++i) {
      const Window::Axis& axis = window.axes[i];
      const int64_t plain = axis.Start(place % axis.output) + tap % axis.kernel * axis.dilation;
      place /= axis.output;
      tap /= axis.kernel;
      const double x =
          static_cast<double>(plain) + io.Real(1, at.of[2] + (window.rank - 1 - i) * places);
      if (portable::IsNan(x)) return io.SetReal(kResult, at.of[0], x);
      taps[i].Add(floor(x), 1 - (x - floor(x)), axis);
      taps[i].Add(floor(x) + 1, x - floor(x), axis);
    }
    const double mask = io.Has(2) ? io.Real(2, at.of[3]) : 1;
    io.SetReal(kResult, at.of[0], mask * Blend(io, at.of[1], taps, window.rank));
  }

  Window window;
  int64_t places = 1;
};

// What RoiAlign and MaxRoiPool share. The counters are the result, the channel of input 0, the
// region's number, and the bin's column and row. An axis' `places` are its bins.
struct Regions {
  // Coordinate 0 is the left and 3 the bottom.
  template <class Io>
  BRAID_HOST_DEVICE double Edge(const Io& io, const Position& at, int coordinate) const {
    return io.Real(1, at.of[2] * region_stride + (first + coordinate) * coordinate_stride);
  }

  Window image;
  int64_t images = 0;
  int64_t batch_stride = 0;
  int64_t region_stride = 0;
  int64_t coordinate_stride = 0;
  int first = 0;  // The column of input 1 that holds the left edge.
  double scale = 1;
};

// RoiAlign. A region with an edge that is not finite gives NaN.
struct AlignRegion {
  // The samples of a bin on one axis. Only `count`, from `first`, can be near the image, which
  // bounds the work for a region of any size.
  struct Samples {
    BRAID_HOST_DEVICE Taps At(int64_t i, const Window::Axis& axis) const {
      const double x = start + (first + static_cast<double>(i) + 0.5) * step;
      const auto extent = static_cast<double>(axis.input);
      Taps taps;
      if (x < -1 || x > extent) return taps;
      const double inside = fmin(fmax(x, 0.0), extent - 1);
      taps.Add(floor(inside), 1 - (inside - floor(inside)), axis);
      taps.Add(floor(inside) + 1, inside - floor(inside), axis);
      return taps;
    }

    double start = 0;
    double step = 0;
    double all = 0;
    double first = 0;
    int64_t count = 0;
  };

  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    const int64_t image = io.Integer(2, at.of[2] * index_stride);
    if (image < 0 || image >= regions.images) {
      io.ReportOutOfRange();
      return io.SetBits(kResult, at.of[0], 0);
    }
    const Samples columns = Place(io, at, 0);
    const Samples rows = Place(io, at, 1);
    if (!isfinite(columns.start + rows.start)) return io.SetReal(kResult, at.of[0], NAN);
    const int64_t plane = at.of[1] + image * regions.batch_stride;
    const double all = columns.all * rows.all;
    // The samples that are left out are zeros.
    const bool complete = all > 0 && static_cast<double>(columns.count * rows.count) == all;
    double total = takes_max && complete ? -INFINITY : 0;
    for (int64_t row = 0; row < rows.count; ++row) {
      for (int64_t column = 0; column < columns.count; ++column) {
        const Taps taps[] = {columns.At(column, regions.image.axes[0]),
                             rows.At(row, regions.image.axes[1])};
        total = takes_max ? Peak(io, plane, taps, total) : total + Blend(io, plane, taps, 2);
      }
    }
    io.SetReal(kResult, at.of[0], takes_max ? total : total / fmax(all, 1.0));
  }

  template <class Io>
  BRAID_HOST_DEVICE Samples Place(const Io& io, const Position& at, int i) const {
    const Window::Axis& axis = regions.image.axes[i];
    const double low = regions.Edge(io, at, i) * regions.scale;
    double size = regions.Edge(io, at, i + 2) * regions.scale - low;
    if (!half_pixel && size < 1 && isfinite(size)) size = 1;
    const double bin = size / static_cast<double>(axis.output);
    Samples samples{.start = low - (half_pixel ? 0.5 : 0) + static_cast<double>(at.of[3 + i]) * bin,
                    .all = ratio > 0 ? static_cast<double>(ratio) : fmax(ceil(bin), 0.0),
                    .count = ratio};
    samples.step = bin / samples.all;
    if (ratio > 0 || !isfinite(samples.start) || samples.all == 0) return samples;
    // Several samples in a bin are over half a pixel apart.
    if (samples.all > 1) samples.first = fmax(floor((-1 - samples.start) / samples.step) - 1, 0.0);
    const double most = 2 * static_cast<double>(axis.input) + 8;
    samples.count = static_cast<int64_t>(fmin(fmax(samples.all - samples.first, 0.0), most));
    return samples;
  }

  // ONNX takes the largest of the four weighted pixels, not of their sum.
  template <class Io>
  BRAID_HOST_DEVICE static double Peak(const Io& io, int64_t plane, const Taps* taps, double peak) {
    if (taps[0].count * taps[1].count < 4 && peak < 0) peak = 0;
    for (int row = 0; row < taps[1].count; ++row) {
      for (int column = 0; column < taps[0].count; ++column) {
        const double term = taps[0].weights[column] * taps[1].weights[row] *
                            io.Real(0, plane + taps[0].offsets[column] + taps[1].offsets[row]);
        if (term > peak || portable::IsNan(term)) peak = term;
      }
    }
    return peak;
  }

  Regions regions;
  int64_t index_stride = 0;
  int64_t ratio = 0;
  bool half_pixel = true;
  bool takes_max = false;
};

// MaxRoiPool. A bin with no pixel gives 0.
struct PoolRegion {
  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    const double image = regions.Edge(io, at, -1);
    if (!(image >= 0 && image < static_cast<double>(regions.images))) {
      io.ReportOutOfRange();
      return io.SetBits(kResult, at.of[0], 0);
    }
    int64_t begin[2] = {};
    int64_t end[2] = {};
    for (int i = 0; i < 2; ++i) {
      const auto extent = static_cast<double>(regions.image.axes[i].input);
      const auto bins = static_cast<double>(regions.image.axes[i].output);
      const auto bin = static_cast<double>(at.of[3 + i]);
      const double low = round(regions.Edge(io, at, i) * regions.scale);
      const double high = round(regions.Edge(io, at, i + 2) * regions.scale);
      if (!isfinite(low) || !isfinite(high)) return io.SetBits(kResult, at.of[0], 0);
      const double size = fmax(high - low + 1, 1.0);
      begin[i] = static_cast<int64_t>(fmin(fmax(low + floor(bin * size / bins), 0.0), extent));
      end[i] = static_cast<int64_t>(fmin(fmax(low + ceil((bin + 1) * size / bins), 0.0), extent));
    }
    const int64_t plane = at.of[1] + static_cast<int64_t>(image) * regions.batch_stride;
    double peak = begin[0] < end[0] && begin[1] < end[1] ? -INFINITY : 0;
    for (int64_t row = begin[1]; row < end[1]; ++row) {
      for (int64_t column = begin[0]; column < end[0]; ++column) {
        const double value = io.Real(0, plane + row * regions.image.axes[1].image_stride +
                                            column * regions.image.axes[0].image_stride);
        if (value > peak || portable::IsNan(value)) peak = value;
      }
    }
    io.SetReal(kResult, at.of[0], peak);
  }

  Regions regions;
};

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_BODIES_SAMPLING_H_
