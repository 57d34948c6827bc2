// Bodies that read an image between its pixels.

#ifndef BRAID_KERNELS_GENERIC_BODIES_SAMPLING_H_
#define BRAID_KERNELS_GENERIC_BODIES_SAMPLING_H_

#include "kernels/generic/bodies/io.h"
#include "kernels/generic/bodies/windows.h"

namespace braid::generic {

// It keeps a NaN. Unlike fmin and fmax, a compiler can vectorize it.
BRAID_HOST_DEVICE inline double Within(double x, double low, double high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

// A pixel of one axis, which stays in double until it is known to be inside, so that no coordinate
// can stray.
struct PixelTap {
  BRAID_HOST_DEVICE bool IsInside(double extent) const { return pixel >= 0 && pixel < extent; }

  double pixel;
  double weight;
};

// The pixels that a sample takes from one axis.
struct Taps {
  // Passes over a pixel that is outside the image or has no weight.
  BRAID_HOST_DEVICE void Add(const PixelTap& tap, const Window::Axis& axis) {
    if (!tap.IsInside(static_cast<double>(axis.input)) || tap.weight == 0) return;
    offsets[count] = static_cast<int64_t>(tap.pixel) * axis.image_stride;
    weights[count++] = tap.weight;
  }

  BRAID_HOST_DEVICE void AddLinear(double x, const Window::Axis& axis) {
    const double below = floor(x);
    Add({below, 1 - (x - below)}, axis);
    Add({below + 1, x - below}, axis);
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

// How GridSample reads one axis.
struct GridFilter {
  enum Padding : int { kZeros, kBorder, kReflection };

  // Where a coordinate of a grid lies, in pixels. A place that is not finite has no sample.
  BRAID_HOST_DEVICE double Locate(double coordinate, double extent) const {
    const double x = ((coordinate + 1) * Span(extent) + 2 * Edge()) / 2;
    // Beyond the reach of any tap, all points see the same. This also tames infinities.
    return padding == kReflection ? x : Within(x, -3, extent + 2);
  }

  // One of the `width` taps around a place.
  BRAID_HOST_DEVICE PixelTap TapAt(double x, int tap, double extent) const {
    if (width == 1) return {rint(Inside(x, extent)), 1};
    const double offset = width == 4 ? tap - 1 : tap;
    const double distance = fabs(x - floor(x) - offset);
    return {Inside(floor(x) + offset, extent), width == 4 ? Cubic(distance) : 1 - distance};
  }

  // Where the coordinate -1 lies, and how far from there 1 does.
  BRAID_HOST_DEVICE double Edge() const { return align_corners ? 0 : -0.5; }
  BRAID_HOST_DEVICE double Span(double extent) const { return extent - 1 - 2 * Edge(); }

  // Keys' cubic with a = -3/4, for a distance of at most 2.
  BRAID_HOST_DEVICE static double Cubic(double d) {
    return d <= 1 ? (1.25 * d - 2.25) * d * d + 1 : -0.75 * (d - 1) * (d - 2) * (d - 2);
  }

  BRAID_HOST_DEVICE double Inside(double x, double extent) const {
    if (padding == kZeros) return x;
    if (padding == kReflection) {
      const double period = 2 * Within(Span(extent), 1, extent + 1);
      const double distance = x - Edge();
      x = Edge() + fabs(distance - rint(distance / period) * period);
    }
    return Within(x, 0, extent - 1);
  }

  int width = 2;  // 1 for nearest, 2 for linear and 4 for cubic.
  Padding padding = kZeros;
  bool align_corners = false;
};

// GridSample. The counters are the result, the plane of input 0, and the grid's point.
struct SampleGrid {
  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    Taps taps[kMaxImageAxes];
    for (int i = 0; i < image.rank; ++i) {
      const auto extent = static_cast<double>(image.axes[i].input);
      const double x = filter.Locate(io.Real(1, at.of[2] + i * coordinate_stride), extent);
      if (!isfinite(x)) return io.SetReal(kResult, at.of[0], NAN);
      for (int tap = 0; tap < filter.width; ++tap) {
        taps[i].Add(filter.TapAt(x, tap, extent), image.axes[i]);
      }
    }
    if (filter.width > 1) {
      return io.SetReal(kResult, at.of[0], Blend(io, at.of[1], taps, image.rank));
    }
    int64_t offset = at.of[1];
    for (int i = 0; i < image.rank; ++i) {
      if (taps[i].count == 0) return io.SetBits(kResult, at.of[0], 0);
      offset += taps[i].offsets[0];
    }
    io.SetBits(kResult, at.of[0], io.Bits(0, offset));
  }

  Window image;
  int64_t coordinate_stride = 0;
  GridFilter filter;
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
      const double x = static_cast<double>(plain) + io.Real(1, at.of[2] + ShiftsOf(i));
      if (portable::IsNan(x)) return io.SetReal(kResult, at.of[0], x);
      taps[i].AddLinear(x, axis);
    }
    const double mask = io.Has(2) ? io.Real(2, at.of[3]) : 1;
    io.SetReal(kResult, at.of[0], mask * Blend(io, at.of[1], taps, window.rank));
  }

  // Where a tap's shifts along an axis begin, from its first.
  BRAID_HOST_DEVICE int64_t ShiftsOf(int axis) const { return (window.rank - 1 - axis) * places; }

  Window window;
  int64_t places = 1;
};

// What RoiAlign and MaxRoiPool share. The counters are the result, the channel of input 0, the
// region's number, and the bin's column and row. An axis' `places` are its bins.
struct Regions {
  // In input 1. Coordinate 0 is the left and 3 the bottom.
  BRAID_HOST_DEVICE int64_t EdgeAt(int64_t region, int coordinate) const {
    return region * region_stride + (first + coordinate) * coordinate_stride;
  }
  template <class Io>
  BRAID_HOST_DEVICE double Edge(const Io& io, const Position& at, int coordinate) const {
    return io.Real(1, EdgeAt(at.of[2], coordinate));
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
      // A sample that lies exactly on an edge counts, however its position was rounded.
      constexpr double kSlack = 1e-9;
      if (x >= -1 - kSlack && x <= extent + kSlack) taps.AddLinear(Within(x, 0, extent - 1), axis);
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
    const Samples columns = Place(0, regions.Edge(io, at, 0), regions.Edge(io, at, 2), at.of[3]);
    const Samples rows = Place(1, regions.Edge(io, at, 1), regions.Edge(io, at, 3), at.of[4]);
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

  BRAID_HOST_DEVICE int64_t MostSamples(int i) const {
    return ratio > 0 ? ratio : 2 * regions.image.axes[i].input + 8;
  }

  // A bin of axis `i`, for a region between these edges.
  BRAID_HOST_DEVICE Samples Place(int i, double low, double high, int64_t number) const {
    const Window::Axis& axis = regions.image.axes[i];
    low *= regions.scale;
    double size = high * regions.scale - low;
    if (!half_pixel && size < 1 && isfinite(size)) size = 1;
    const double bin = size / static_cast<double>(axis.output);
    Samples samples{.start = low - (half_pixel ? 0.5 : 0) + static_cast<double>(number) * bin,
                    .all = ratio > 0 ? static_cast<double>(ratio) : fmax(ceil(bin), 0.0),
                    .count = ratio};
    samples.step = bin / samples.all;
    if (ratio > 0 || !isfinite(samples.start) || samples.all == 0) return samples;
    // Several samples in a bin are over half a pixel apart.
    if (samples.all > 1) samples.first = fmax(floor((-1 - samples.start) / samples.step) - 1, 0.0);
    const auto most = static_cast<double>(MostSamples(i));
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
  struct Pixels {
    int64_t begin = 0;
    int64_t end = 0;
  };

  // A bin of axis `i`, for a region between these edges.
  BRAID_HOST_DEVICE Pixels Place(int i, double low, double high, int64_t number) const {
    const auto extent = static_cast<double>(regions.image.axes[i].input);
    const auto bins = static_cast<double>(regions.image.axes[i].output);
    const auto bin = static_cast<double>(number);
    low = round(low * regions.scale);
    high = round(high * regions.scale);
    if (!isfinite(low) || !isfinite(high)) return {};
    const double size = fmax(high - low + 1, 1.0);
    return {static_cast<int64_t>(fmin(fmax(low + floor(bin * size / bins), 0.0), extent)),
            static_cast<int64_t>(fmin(fmax(low + ceil((bin + 1) * size / bins), 0.0), extent))};
  }

  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    const double image = regions.Edge(io, at, -1);
    if (!(image >= 0 && image < static_cast<double>(regions.images))) {
      io.ReportOutOfRange();
      return io.SetBits(kResult, at.of[0], 0);
    }
    const Pixels columns = Place(0, regions.Edge(io, at, 0), regions.Edge(io, at, 2), at.of[3]);
    const Pixels rows = Place(1, regions.Edge(io, at, 1), regions.Edge(io, at, 3), at.of[4]);
    const int64_t plane = at.of[1] + static_cast<int64_t>(image) * regions.batch_stride;
    double peak = columns.begin < columns.end && rows.begin < rows.end ? -INFINITY : 0;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      for (int64_t column = columns.begin; column < columns.end; ++column) {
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
