#include "kernels/cpu/simd/resample.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/resample.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

using Doubles = hn::ScalableTag<double>;
using Reals = hn::Vec<Doubles>;

constexpr Doubles kDoubles;
constexpr hn::Rebind<float, Doubles> kSingles;
constexpr hn::Rebind<int32_t, Doubles> kPixels;
constexpr int64_t kRealLanes = hn::MaxLanes(kDoubles);

HWY_INLINE Reals Real(double x) { return hn::Set(kDoubles, x); }

template <class V>
HWY_INLINE V Quotient(const generic::Placement& placement, V place) {
  using T = hn::TFromV<V>;
  constexpr hn::DFromV<V> kTag;
  const V stretched = hn::Mul(hn::Mul(place, hn::Set(kTag, static_cast<T>(placement.width))),
                              hn::Set(kTag, static_cast<T>(placement.factor)));
  return hn::Div(stretched, hn::Set(kTag, static_cast<T>(placement.divisor)));
}

// As Placement's own operator.
HWY_INLINE Reals Coordinates(const generic::Placement& placement, Reals places) {
  places = hn::Add(places, Real(placement.shift));
  const Reals quotient =
      placement.precision == generic::Placement::kDouble
          ? Quotient(placement, places)
          : hn::PromoteTo(kDoubles, Quotient(placement, hn::DemoteTo(kSingles, places)));
  return hn::Add(hn::Add(Real(placement.base), quotient), Real(placement.tail));
}

HWY_INLINE Reals Rounded(const generic::ResizedAxis& axis, const generic::Placement& placement,
                         Reals places) {
  const Reals x = hn::Add(Coordinates(placement, places), Real(axis.bias));
  return axis.rounds_up ? hn::Ceil(x) : hn::Floor(x);
}

HWY_INLINE Reals StorePixels(Reals pixels, double last, int32_t* to) {
  pixels = hn::Min(hn::Max(pixels, Real(0)), Real(last));
  hn::StoreU(hn::DemoteInRangeTo(kPixels, pixels), kPixels, to);
  return pixels;
}

// As ResizedAxis::NearestPixel.
HWY_INLINE Reals NearestPixels(const generic::ResizedAxis& axis, Reals places) {
  const Reals pixels = Rounded(axis, axis.framework, places);
  const auto differ = hn::Ne(pixels, Rounded(axis, axis.runtime, places));
  if (hn::AllFalse(kDoubles, differ)) return pixels;
  return hn::IfThenElse(differ, Rounded(axis, axis.exact, places), pixels);
}

// As ResizedAxis::Weight.
HWY_INLINE Reals Weights(const generic::ResizedAxis& axis, Reals distance) {
  const Reals d = hn::Mul(hn::Abs(distance), Real(axis.shrink));
  if (axis.filter == generic::ResizedAxis::kLinear) return hn::Max(hn::Sub(Real(1), d), Real(0));
  const Reals slope = hn::MulSub(Real(axis.cubic_a + 2), d, Real(axis.cubic_a + 3));
  const Reals near = hn::MulAdd(hn::Mul(slope, d), d, Real(1));
  const Reals rest = hn::Min(hn::Sub(d, Real(2)), Real(0));
  const Reals far = hn::Mul(hn::Mul(hn::Mul(Real(axis.cubic_a), hn::Sub(d, Real(1))), rest), rest);
  return hn::IfThenElse(hn::Le(d, Real(1)), near, far);
}

// As FindTaps, for the places from entry `i` on.
HWY_INLINE void StoreTaps(const generic::ResizedAxis& axis, Reals places, int64_t i,
                          PlaceBlock& block) {
  const int64_t stride = block.tap_stride;
  const int64_t end = axis.taps * stride;
  const int64_t radius = axis.taps / 2;
  const Reals x = Coordinates(axis.exact, places);
  Reals pixels = hn::Add(hn::Floor(x), Real(static_cast<double>(1 - radius)));
  Reals sum = Real(0);
  for (int64_t entry = i; entry < end; entry += stride, pixels = hn::Add(pixels, Real(1))) {
    const Reals clamped = StorePixels(pixels, axis.last, block.pixels + entry);
    Reals weights = Weights(axis, hn::Sub(pixels, x));
    if (axis.excludes_outside) weights = hn::IfThenElseZero(hn::Eq(clamped, pixels), weights);
    hn::StoreU(weights, kDoubles, block.weights + entry);
    sum = hn::Add(sum, weights);
  }
  const Reals scale = hn::Div(Real(1), hn::IfThenElse(hn::Eq(sum, Real(0)), Real(1), sum));
  for (int64_t entry = i; entry < end; entry += stride) {
    double* const weights = block.weights + entry;
    hn::StoreU(hn::Mul(hn::LoadU(kDoubles, weights), scale), kDoubles, weights);
  }
}

void Locate(const generic::ResizedAxis& given, int64_t begin, PlaceBlock& block) {
  const generic::ResizedAxis axis = given;
  const int64_t count = block.count;
  block.taps = axis.taps;
  block.tap_stride = portable::RoundUp(count, PlaceBlock::kPadding);
  Reals places = hn::Iota(kDoubles, static_cast<double>(begin));
  for (int64_t i = 0; i < count; i += kRealLanes, places = hn::Add(places, Real(kRealLanes))) {
    if (axis.filter == generic::ResizedAxis::kNearest) {
      StorePixels(NearestPixels(axis, places), axis.last, block.pixels + i);
    } else {
      StoreTaps(axis, places, i, block);
    }
  }
}

// These pass over a weight of 0, which would make NaN of an infinite pixel. A `kTaps` of 0 stands
// for any number.
template <int kTaps>
HWY_INLINE void BlendElements(const PlaceBlock& block, const float* x, int64_t width, float* y) {
  const int64_t taps = kTaps > 0 ? kTaps : block.taps;
  for (int64_t place = 0; place < block.count; ++place) {
    double sum = 0;
#pragma GCC unroll 4
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t entry = tap * block.tap_stride + place;
      const double weight = block.weights[entry];
      if (weight != 0) sum += weight * x[block.pixels[entry] * width];
    }
    y[place * width] = static_cast<float>(sum);
  }
}

template <int kTaps>
HWY_INLINE void BlendRow(const PlaceBlock& block, int64_t place, const float* x, int64_t width,
                         float* y) {
  const int64_t taps = kTaps > 0 ? kTaps : block.taps;
  const int64_t stride = block.tap_stride;
  for (int64_t next = 0; next < width; next += kRealLanes) {
    // The last vector overlaps the one before.
    const int64_t i = std::min(next, width - kRealLanes);
    Reals sum = Real(0);
#pragma GCC unroll 4
    for (int64_t tap = 0; tap < taps; ++tap) {
      const double weight = block.weights[tap * stride + place];
      if (weight == 0) continue;
      const float* const pixel = x + block.pixels[tap * stride + place] * width;
      sum = hn::MulAdd(hn::PromoteTo(kDoubles, hn::LoadU(kSingles, pixel + i)), Real(weight), sum);
    }
    hn::StoreU(hn::DemoteTo(kSingles, sum), kSingles, y + i);
  }
}

template <int kTaps>
void BlendTaps(const PlaceBlock& block, const float* x, int64_t width, float* y) {
  if (width < kRealLanes) {
    for (int64_t i = 0; i < width; ++i) BlendElements<kTaps>(block, x + i, width, y + i);
    return;
  }
  for (int64_t place = 0; place < block.count; ++place) {
    BlendRow<kTaps>(block, place, x, width, y + place * width);
  }
}

void Blend(const PlaceBlock& block, const float* x, int64_t width, float* y) {
  if (block.taps == 2) return BlendTaps<2>(block, x, width, y);
  if (block.taps == 4) return BlendTaps<4>(block, x, width, y);
  BlendTaps<0>(block, x, width, y);
}

const ResampleFunctions* ResampleTable() {
  static constexpr ResampleFunctions kTable = {Locate, Blend};
  return &kTable;
}

}  // namespace
}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu::simd {

HWY_EXPORT(ResampleTable);

const ResampleFunctions& Resamplers() { return *HWY_DYNAMIC_DISPATCH(ResampleTable)(); }

}  // namespace braid::cpu::simd
#endif
