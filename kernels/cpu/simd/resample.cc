#include "kernels/cpu/simd/resample.h"

#include <algorithm>
#include <cmath>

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

// As FindTaps, for the places from entry `i` on. The pixel at or before a place is its first tap.
HWY_INLINE void StoreTaps(const generic::ResizedAxis& axis, Reals places, int64_t i,
                          PlaceBlock& block) {
  const int64_t stride = block.tap_stride;
  const Reals x = Coordinates(axis.exact, places);
  Reals weights[PlaceBlock::kMostTaps];
  Reals sum = Real(0);
  for (int64_t tap = 0; tap < axis.taps; ++tap) {
    const int64_t offset = 2 * tap <= axis.taps ? tap : tap - axis.taps;
    const Reals pixels = hn::Add(hn::Floor(x), Real(static_cast<double>(offset)));
    const Reals clamped = StorePixels(pixels, axis.last, block.pixels + tap * stride + i);
    weights[tap] = Weights(axis, hn::Sub(pixels, x));
    if (axis.excludes_outside) {
      weights[tap] = hn::IfThenElseZero(hn::Eq(clamped, pixels), weights[tap]);
    }
    sum = hn::Add(sum, weights[tap]);
  }
  const Reals scale = hn::Div(Real(1), hn::IfThenElse(hn::Eq(sum, Real(0)), Real(1), sum));
  for (int64_t tap = 0; tap < axis.taps; ++tap) {
    hn::StoreU(hn::DemoteTo(kSingles, hn::Mul(weights[tap], scale)), kSingles,
               block.weights + tap * stride + i);
  }
}

// Gives each element of a pixel an entry. Those of the padding repeat the last.
void SpreadEntries(int64_t places, int64_t width, PlaceBlock& block) {
  for (int64_t tap = 0; tap < block.taps; ++tap) {
    int32_t* const pixels = block.pixels + tap * block.tap_stride;
    float* const weights = block.weights + tap * block.tap_stride;
    for (int64_t place = places - 1; width > 1 && place >= 0; --place) {
      const auto first = static_cast<int32_t>(pixels[place] * width);
      const float weight = block.taps > 1 ? weights[place] : 1;
      for (int32_t i = 0; i < width; ++i) {
        pixels[place * width + i] = first + i;
        weights[place * width + i] = weight;
      }
    }
    std::fill(pixels + block.count, pixels + block.tap_stride, pixels[block.count - 1]);
    std::fill(weights + block.count, weights + block.tap_stride, 0.0F);
  }
}

// Settles what the block covers, and whether permutations can stand in for gathers.
void FindWindows(PlaceBlock& block) {
  const int64_t vectors = portable::CeilDiv(block.count, kLanes);
  int32_t widest = 0;
  int32_t first = block.pixels[0];
  int32_t last = first;
  for (int64_t v = 0; v < vectors; ++v) {
    auto low = hn::Load(kInts, block.pixels + v * kLanes);
    auto high = low;
    for (int64_t tap = 1; tap < block.taps; ++tap) {
      const auto pixels = hn::Load(kInts, block.pixels + tap * block.tap_stride + v * kLanes);
      low = hn::Min(low, pixels);
      high = hn::Max(high, pixels);
    }
    const int32_t start = block.starts[v] = hn::ReduceMin(kInts, low);
    const int32_t end = hn::ReduceMax(kInts, high);
    widest = std::max(widest, end - start);
    first = std::min(first, start);
    last = std::max(last, end);
  }
  block.first = first;
  block.length = last - first + 1;
  block.window = widest < 2 * kLanes ? widest / kLanes + 1 : 0;
  if (block.length < block.window * kLanes) block.window = 0;
  for (int64_t v = 0; v < vectors; ++v) {
    block.starts[v] =
        std::min<int32_t>(block.starts[v] - first, block.length - block.window * kLanes);
  }
  for (int64_t i = 0; i < block.taps * block.tap_stride; i += kLanes) {
    hn::Store(hn::Sub(hn::Load(kInts, block.pixels + i), hn::Set(kInts, first)), kInts,
              block.pixels + i);
  }
}

void Locate(const generic::ResizedAxis& given, int64_t begin, int64_t end, int64_t width,
            PlaceBlock& block) {
  const generic::ResizedAxis axis = given;
  block.count = (end - begin) * width;
  block.taps = axis.taps;
  block.tap_stride = portable::RoundUp(block.count, PlaceBlock::kPadding);
  Reals places = hn::Iota(kDoubles, static_cast<double>(begin));
  for (int64_t i = 0; i < end - begin; i += kRealLanes) {
    if (axis.filter == generic::ResizedAxis::kNearest) {
      StorePixels(NearestPixels(axis, places), axis.last, block.pixels + i);
    } else {
      StoreTaps(axis, places, i, block);
    }
    places = hn::Add(places, Real(kRealLanes));
  }
  SpreadEntries(end - begin, width, block);
  FindWindows(block);
}

// Notes whether any result is not finite.
class FiniteWatch {
 public:
  HWY_INLINE FiniteWatch() : flags_(hn::Zero(kFloats)) {}

  HWY_INLINE Vec Pass(Vec y) {
    flags_ = hn::Or(flags_, hn::Sub(y, y));
    return y;
  }
  HWY_INLINE bool AllFinite() const { return hn::AllFalse(kFloats, hn::IsNaN(flags_)); }

 private:
  Vec flags_;
};

// `element(tap)` gives a tap's element. A weight of 0 would make NaN of an infinite one.
template <class Element>
HWY_INLINE void Mend(const PlaceBlock& block, int64_t entry, Element element, float& y) {
  if (std::isfinite(y)) return;
  double sum = 0;
  for (int64_t tap = 0; tap < block.taps; ++tap) {
    const double weight = block.weights[tap * block.tap_stride + entry];
    if (weight != 0) sum += weight * element(tap);
  }
  y = static_cast<float>(sum);
}

// The part of the input that one vector of entries reads.
template <int kWindow>
class TapWindow {
 public:
  HWY_INLINE TapWindow(const float* x, int32_t start)
      : x_(x),
        start_(hn::Set(kInts, start)),
        low_(kWindow > 0 ? hn::LoadU(kFloats, x + start) : hn::Zero(kFloats)),
        high_(kWindow > 1 ? hn::LoadU(kFloats, x + start + kLanes) : low_) {}

  HWY_INLINE Vec Pick(const int32_t* entries) const {
    const auto pixels = hn::Load(kInts, entries);
    if constexpr (kWindow == 0) return hn::GatherIndex(kFloats, x_, pixels);
    const auto lanes = hn::IndicesFromVec(kFloats, hn::Sub(pixels, start_));
    if constexpr (kWindow == 1) return hn::TableLookupLanes(low_, lanes);
    return hn::TwoTablesLookupLanes(kFloats, low_, high_, lanes);
  }

 private:
  const float* x_;
  hn::Vec<Ints> start_;
  Vec low_;
  Vec high_;
};

// A `kTaps` of 0 stands for any number.
template <int kTaps, int kWindow>
void BlendElementsBy(const PlaceBlock& block, const float* x, float* y) {
  const int64_t taps = kTaps > 0 ? kTaps : block.taps;
  const int64_t count = block.count;
  const int64_t stride = block.tap_stride;
  FiniteWatch watch;
  for (int64_t i = 0, v = 0; i < count; i += kLanes, ++v) {
    const TapWindow<kWindow> window(x, block.starts[v]);
    const Vec first = window.Pick(block.pixels + i);
    Vec sum = first;
    for (int64_t tap = 1, entry = stride + i; tap < taps; ++tap, entry += stride) {
      sum = hn::MulAdd(hn::Sub(window.Pick(block.pixels + entry), first),
                       hn::Load(kFloats, block.weights + entry), sum);
    }
    StoreUpTo(kTaps == 1 ? sum : watch.Pass(sum), y + i, count - i);
  }
  if (kTaps == 1 || watch.AllFinite()) return;
  for (int64_t i = 0; i < count; ++i) {
    Mend(block, i, [&](int64_t tap) { return x[block.pixels[tap * stride + i]]; }, y[i]);
  }
}

template <int kTaps>
HWY_INLINE void BlendElementTaps(const PlaceBlock& block, const float* x, float* y) {
  if (block.window == 1) return BlendElementsBy<kTaps, 1>(block, x, y);
  if (block.window == 2) return BlendElementsBy<kTaps, 2>(block, x, y);
  BlendElementsBy<kTaps, 0>(block, x, y);
}

void BlendElements(const PlaceBlock& block, const float* x, float* y) {
  if (block.taps == 1) return BlendElementTaps<1>(block, x, y);
  if (block.taps == 2) return BlendElementTaps<2>(block, x, y);
  BlendElementTaps<0>(block, x, y);
}

// The sources and weights of one place.
template <int kTaps>
struct PlaceTaps {
  HWY_INLINE Vec Blend(int64_t i, int64_t left) const {
    const Vec first = LoadUpTo(sources[0] + i, left);
    Vec sum = first;
#pragma GCC unroll 4
    for (int64_t tap = 1; tap < (kTaps > 0 ? kTaps : taps); ++tap) {
      sum = hn::MulAdd(hn::Sub(LoadUpTo(sources[tap] + i, left), first), Splat(weights[tap]), sum);
    }
    return sum;
  }

  // Reads `length` elements from `offset` on.
  HWY_INLINE void Run(const PlaceBlock& block, int64_t place, int64_t offset, int64_t length,
                      float* y) const {
    FiniteWatch watch;
    if (length < kLanes) {
      hn::StoreN(watch.Pass(Blend(offset, length)), kFloats, y, length);
    } else {
      // The last vector overlaps the one before.
      const int64_t last = length - kLanes;
      for (int64_t i = 0; i < last; i += kLanes) {
        hn::StoreU(watch.Pass(Blend(offset + i, kLanes)), kFloats, y + i);
      }
      hn::StoreU(watch.Pass(Blend(offset + last, kLanes)), kFloats, y + last);
    }
    if (HWY_LIKELY(watch.AllFinite())) return;
    for (int64_t i = 0; i < length; ++i) {
      Mend(block, place, [&](int64_t tap) { return sources[tap][offset + i]; }, y[i]);
    }
  }

  int64_t taps;
  const float* sources[kTaps > 0 ? kTaps : PlaceBlock::kMostTaps];
  float weights[kTaps > 0 ? kTaps : PlaceBlock::kMostTaps];
};

template <int kTaps>
void BlendPixelsBy(const PlaceBlock& block, const float* x, int64_t width, float* y,
                   int64_t y_step) {
  PlaceTaps<kTaps> own;
  own.taps = kTaps > 0 ? kTaps : block.taps;
  for (int64_t place = 0; place < block.count; ++place) {
#pragma GCC unroll 4
    for (int64_t tap = 0; tap < own.taps; ++tap) {
      own.sources[tap] = x + block.pixels[tap * block.tap_stride + place] * width;
      own.weights[tap] = block.weights[tap * block.tap_stride + place];
    }
    own.Run(block, place, 0, width, y + place * y_step);
  }
}

void BlendPixels(const PlaceBlock& block, const float* x, int64_t width, float* y, int64_t y_step) {
  if (block.taps == 2) return BlendPixelsBy<2>(block, x, width, y, y_step);
  if (block.taps == 4) return BlendPixelsBy<4>(block, x, width, y, y_step);
  BlendPixelsBy<0>(block, x, width, y, y_step);
}

template <int kTaps>
void BlendRowsBy(const PlaceBlock& block, int64_t place, const float* const* sources,
                 const Runs& runs, float* y) {
  PlaceTaps<kTaps> own;
  own.taps = kTaps > 0 ? kTaps : block.taps;
#pragma GCC unroll 4
  for (int64_t tap = 0; tap < own.taps; ++tap) {
    own.sources[tap] = sources[tap];
    own.weights[tap] = block.weights[tap * block.tap_stride + place];
  }
  for (int64_t i = 0; i < runs.count; ++i) {
    own.Run(block, place, i * runs.length, runs.length, y + i * runs.y_step);
  }
}

void BlendRows(const PlaceBlock& block, int64_t place, const float* const* sources,
               const Runs& runs, float* y) {
  if (block.taps == 2) return BlendRowsBy<2>(block, place, sources, runs, y);
  if (block.taps == 4) return BlendRowsBy<4>(block, place, sources, runs, y);
  BlendRowsBy<0>(block, place, sources, runs, y);
}

template <class T>
void WidenRow(const void* from, int64_t count, float* y) {
  constexpr hn::Rebind<T, Floats> kNarrow;
  const T* const x = static_cast<const T*>(from);
  for (int64_t i = 0, left = count; left > 0; i += kLanes, left -= kLanes) {
    const auto v = left >= kLanes ? hn::LoadU(kNarrow, x + i) : hn::LoadN(kNarrow, x + i, left);
    if constexpr (sizeof(T) == 1) {
      StoreUpTo(hn::ConvertTo(kFloats, hn::PromoteTo(kInts, v)), y + i, left);
    } else {
      StoreUpTo(hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), v)), y + i,
                left);
    }
  }
}

template <class T>
void NarrowRow(const float* x, int64_t count, void* to) {
  constexpr hn::Rebind<T, Floats> kNarrow;
  T* const y = static_cast<T*>(to);
  for (int64_t i = 0, left = count; left > 0; i += kLanes, left -= kLanes) {
    hn::Vec<decltype(kNarrow)> v;
    if constexpr (sizeof(T) == 1) {
      v = hn::DemoteTo(kNarrow, hn::NearestInt(LoadUpTo(x + i, left)));
    } else {
      v = hn::BitCast(kNarrow,
                      hn::DemoteTo(hn::Rebind<hwy::float16_t, Floats>(), LoadUpTo(x + i, left)));
    }
    if (left >= kLanes) {
      hn::StoreU(v, kNarrow, y + i);
    } else {
      hn::StoreN(v, kNarrow, y + i, left);
    }
  }
}

const ResampleFunctions* ResampleTable() {
  // Highway's own conversion of float16, for a processor without one, loses the infinities.
  constexpr bool kHasHalves = HWY_TARGET <= HWY_AVX2;
  static constexpr ResampleFunctions kTable = {
      .lanes = kLanes,
      .locate = Locate,
      .blend_elements = BlendElements,
      .blend_pixels = BlendPixels,
      .blend_rows = BlendRows,
      .uint8 = {WidenRow<uint8_t>, NarrowRow<uint8_t>},
      .int8 = {WidenRow<int8_t>, NarrowRow<int8_t>},
      .float16 =
          kHasHalves ? RowConversion{WidenRow<uint16_t>, NarrowRow<uint16_t>} : RowConversion{},
  };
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
