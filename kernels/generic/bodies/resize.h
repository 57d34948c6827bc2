// Resize, one axis at a time. A pass fills a table in scratch with each place's pixels and weights,
// and the next applies it.

#ifndef BRAID_KERNELS_GENERIC_BODIES_RESIZE_H_
#define BRAID_KERNELS_GENERIC_BODIES_RESIZE_H_

#include "kernels/generic/bodies/io.h"

namespace braid::generic {

// Where in the input a place of the result lies. Every coordinate transformation has this form,
// and its order of operations leaves a compiler nothing to contract.
struct Placement {
  // ONNX Runtime and the frameworks compute in float32.
  enum Precision : int { kDouble, kSingleQuotient, kSingle };

  BRAID_HOST_DEVICE double operator()(double place) const {
    if (precision == kDouble) return base + (place + shift) * width * factor / divisor + tail;
    const float quotient = static_cast<float>(place + shift) * static_cast<float>(width) *
                           static_cast<float>(factor) / static_cast<float>(divisor);
    const double sum = base + quotient + tail;
    return precision == kSingle ? static_cast<float>(sum) : sum;
  }

  Precision precision = kDouble;
  double base = 0;
  double shift = 0;
  double width = 1;
  double factor = 1;
  double divisor = 1;
  double tail = 0;
};

struct ResizedAxis {
  enum Filter : int { kNearest, kLinear, kCubic };

  // A region such as 0.1 to 1.1 is a little off, which must not push a pixel over the edge.
  BRAID_HOST_DEVICE bool IsInside(double place) const {
    const auto is_inside = [&](double x) { return x >= 0 && x <= last; };
    return !crops || is_inside(exact(place)) || is_inside(runtime(place));
  }

  // A float32 scale such as 1/3 is a little off, which in exact arithmetic can pick the wrong
  // pixel.
  BRAID_HOST_DEVICE double NearestPixel(double place) const {
    const auto pixel = [&](double x) { return rounds_up ? ceil(x + bias) : floor(x + bias); };
    const double agreed = pixel(framework(place));
    return pixel(runtime(place)) == agreed ? agreed : pixel(exact(place));
  }

  BRAID_HOST_DEVICE double Weight(double distance) const {
    const double d = fabs(distance) * shrink;
    if (filter == kLinear) return d < 1 ? 1 - d : 0;
    if (d <= 1) return ((cubic_a + 2) * d - (cubic_a + 3)) * d * d + 1;
    return d < 2 ? cubic_a * (d - 1) * (d - 2) * (d - 2) : 0;
  }

  // Taps outside the input read its edge.
  BRAID_HOST_DEVICE int64_t Clamp(double pixel) const {
    return static_cast<int64_t>(pixel > last ? last : pixel > 0 ? pixel : 0);
  }

  Filter filter = kNearest;
  int64_t places = 0;  // The result's extent.
  double last = 0;     // The input's last pixel.
  bool crops = false;

  Placement exact;
  Placement runtime;    // With ONNX Runtime's rounding.
  Placement framework;  // With PyTorch's and TensorFlow's.
  bool rounds_up = false;
  double bias = 0;

  int64_t taps = 1;
  double shrink = 1;  // Antialiasing stretches the filter by the inverse of this.
  double cubic_a = 0;
  bool excludes_outside = false;
};

// An entry of the table, which has `taps` of them for each place.
struct ResizeTap {
  int64_t pixel;
  double weight;
};

// The counter is the place.
struct FindTaps {
  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    ResizeTap* const taps = static_cast<ResizeTap*>(io.scratch()) + at.of[0] * axis.taps;
    const auto place = static_cast<double>(at.of[0]);
    const bool inside = axis.IsInside(place);
    if (axis.filter == ResizedAxis::kNearest) {
      *taps = {inside ? axis.Clamp(axis.NearestPixel(place)) : 0, 1};
      return;
    }
    const double x = inside ? axis.exact(place) : 0;
    const int64_t radius = axis.taps / 2;
    const double first = floor(x) + static_cast<double>(1 - radius);
    double sum = 0;
    for (int64_t i = 0; i < axis.taps; ++i) {
      const double pixel = first + static_cast<double>(i);
      const bool excluded = axis.excludes_outside && (pixel < 0 || pixel > axis.last);
      taps[i] = {axis.Clamp(pixel), excluded ? 0 : axis.Weight(pixel - x)};
      sum += taps[i].weight;
    }
    for (int64_t i = 0; sum != 0 && sum != 1 && i < axis.taps; ++i) taps[i].weight /= sum;
  }

  ResizedAxis axis;
};

// The counters are the operand `to`, the operand `from` at pixel 0, and the place's first tap.
struct Resample {
  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    const ResizeTap* const first = static_cast<const ResizeTap*>(io.scratch()) + at.of[2];
    if (taps == 1) return io.SetBits(to, at.of[0], io.Bits(from, at.of[1] + first->pixel * stride));
    double sum = 0;
    for (const ResizeTap* tap = first; tap < first + taps; ++tap) {
      if (tap->weight != 0) sum += tap->weight * io.Real(from, at.of[1] + tap->pixel * stride);
    }
    io.SetReal(to, at.of[0], sum);
  }

  int from = 0;
  int to = kResult;
  int64_t taps = 1;
  int64_t stride = 0;
};

// Overwrites what a cropped region takes from outside the input. The counters are the result and
// the place.
struct Extrapolate {
  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    if (!axis.IsInside(static_cast<double>(at.of[1]))) io.SetReal(kResult, at.of[0], value);
  }

  ResizedAxis axis;
  double value = 0;
};

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_BODIES_RESIZE_H_
