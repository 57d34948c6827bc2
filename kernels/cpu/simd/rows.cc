#include "kernels/cpu/simd/rows.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/rows.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/math-inl.h"
#include "kernels/cpu/simd/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

// A NaN may be missed here, but it spreads through the sum.
HWY_INLINE Vec Peak(const float* x, int64_t count) {
  Vec peak = Splat(-kInfinity);
  int64_t i = 0;
  const auto pair = [x](int64_t at) HWY_ATTR {
    return hn::Max(hn::LoadU(kFloats, x + at), hn::LoadU(kFloats, x + at + kLanes));
  };
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    peak = hn::Max(peak, hn::Max(pair(i), pair(i + 2 * kLanes)));
  }
  for (; i < count; i += kLanes) peak = hn::Max(peak, LoadUpTo(x + i, count - i, -kInfinity));
  return hn::MaxOfLanes(kFloats, peak);
}

void Softmax(const float* x, float* y, int64_t count) {
  const Vec peak = Peak(x, count);
  const double sum = SumOf(count, [&](int64_t i, int64_t left) HWY_ATTR {
    const Vec e = ExpOfNegative(hn::Sub(LoadUpTo(x + i, left, -kInfinity), peak));
    StoreUpTo(e, y + i, left);
    return e;
  });
  const Vec inverse = Splat(1 / static_cast<float>(sum));
  for (int64_t i = 0; i < count; i += kLanes) {
    StoreUpTo(hn::Mul(LoadUpTo(y + i, count - i), inverse), y + i, count - i);
  }
}

void LogSoftmax(const float* x, float* y, int64_t count) {
  const Vec peak = Peak(x, count);
  // The peaks' ones are counted apart, since they would swamp a small rest.
  size_t peaks = 0;
  const double rest = SumOf(count, [&](int64_t i, int64_t left) HWY_ATTR {
    const Vec shifted = hn::Sub(LoadUpTo(x + i, left, -kInfinity), peak);
    const auto is_peak = hn::Eq(shifted, hn::Zero(kFloats));
    peaks += hn::CountTrue(kFloats, is_peak);
    return hn::IfThenZeroElse(is_peak, ExpOfNegative(shifted));
  });
  const Vec log_sum =
      Splat(static_cast<float>(std::log1p(rest + (static_cast<double>(peaks) - 1))));
  for (int64_t i = 0; i < count; i += kLanes) {
    StoreUpTo(hn::Sub(hn::Sub(LoadUpTo(x + i, count - i), peak), log_sum), y + i, count - i);
  }
}

// Applies `keep` and `mask` to a row's scores from column i, where `left` columns remain.
HWY_INLINE Vec Masked(const Scores& scores, int64_t row, int64_t i, int64_t left, Vec v) {
  constexpr hn::Rebind<uint8_t, Floats> kBytes;
  if (scores.keep.data != nullptr) {
    const uint8_t* keep = scores.keep.data + row * scores.keep.row_stride;
    const auto kept =
        scores.keep.column_stride == 0 ? hn::Set(kBytes, *keep) : hn::LoadN(kBytes, keep + i, left);
    const auto dropped = hn::Eq(hn::PromoteTo(kInts, kept), hn::Zero(kInts));
    v = hn::IfThenElse(hn::RebindMask(kFloats, dropped), Splat(scores.fill), v);
  }
  if (scores.mask.data != nullptr) {
    const float* mask = scores.mask.data + row * scores.mask.row_stride;
    v = hn::Add(v, scores.mask.column_stride == 0 ? Splat(*mask) : LoadUpTo(mask + i, left));
  }
  return left < kLanes ? hn::IfThenElse(hn::FirstN(kFloats, left), v, Splat(-kInfinity)) : v;
}

// Scales and masks a row, pads it with minus infinity, and returns its peak.
HWY_INLINE float MaskRow(const Scores& scores, int64_t row) {
  float* const x = scores.data + row * scores.row_stride;
  const auto [begin, end] =
      scores.ranges != nullptr ? scores.ranges[row] : portable::KeyRange{0, scores.columns};
  Vec peak = Splat(-kInfinity);
  // The first `hidden` lanes are before the row's range.
  const auto put = [&](int64_t i, int64_t left, int64_t hidden) HWY_ATTR
      __attribute__((always_inline)) {
        Vec v = Masked(scores, row, i, left, hn::Mul(LoadUpTo(x + i, left), Splat(scores.scale)));
        if (hidden > 0) v = hn::IfThenElse(hn::FirstN(kFloats, hidden), Splat(-kInfinity), v);
        hn::StoreU(v, kFloats, x + i);
        peak = hn::Max(peak, v);
      };
  int64_t i = 0;
  for (; i < begin && i < end; i += kLanes) put(i, end - i, std::min(begin - i, kLanes));
  for (; i + kLanes <= end; i += kLanes) put(i, kLanes, 0);
  for (; i < end; i += kLanes) put(i, end - i, 0);
  for (; i < scores.columns; i += kLanes) hn::StoreU(Splat(-kInfinity), kFloats, x + i);
  return hn::ReduceMax(kFloats, peak);
}

// Goes inward from both ends of each row. The last row is first, since it is a causal band's
// widest.
Unmasked FindUnmasked(const Scores& given) {
  const Scores scores = given;
  const bool rows_differ = scores.keep.row_stride != 0 || scores.mask.row_stride != 0;
  Unmasked found{{scores.columns, 0}, kInfinity};
  for (int64_t row = rows_differ ? scores.rows : 1; row-- > 0;) {
    Vec hidden = Splat(-kInfinity);
    Vec levels = hidden;
    const auto hides = [&](int64_t i) HWY_ATTR __attribute__((always_inline)) {
      levels = Masked(scores, row, i, scores.columns - i, hn::Zero(kFloats));
      if (!hn::AllTrue(kFloats, hn::Le(levels, Splat(portable::kHiddenLevel)))) return false;
      hidden = hn::Max(hidden, levels);
      return true;
    };
    int64_t last = (scores.columns - 1) / kLanes * kLanes;
    while (last >= 0 && hides(last)) last -= kLanes;
    float seen = -kInfinity;
    if (last >= 0) {
      int64_t first = 0;
      while (hides(first)) first += kLanes;
      seen = hn::ReduceMax(kFloats, levels);
      found.range = {std::min(found.range.begin, first),
                     std::max(found.range.end, std::min(last + kLanes, scores.columns))};
      if (found.range.end - found.range.begin == scores.columns) break;
    }
    // A NaN level may spoil the gap, but its row is NaN whatever is skipped.
    found.gap = std::min(found.gap, portable::LevelGap(seen, hn::ReduceMax(kFloats, hidden)));
  }
  return found;
}

// Each pass goes over a few rows, so that one row's reduction overlaps the next one's loop.
void Weigh(const Scores& given) {
  constexpr int64_t kRows = 6;
  const Scores scores = given;
  const int64_t padded = (scores.columns + kLanes - 1) / kLanes * kLanes;
  for (int64_t first = 0; first < scores.rows; first += kRows) {
    const int64_t rows = std::min(kRows, scores.rows - first);
    float* const block = scores.data + first * scores.row_stride;
    float peaks[kRows];
    float inverses[kRows];
    for (int64_t row = 0; row < rows; ++row) peaks[row] = MaskRow(scores, first + row);
    for (int64_t row = 0; row < rows; ++row) {
      float* const x = block + row * scores.row_stride;
      const Vec peak = Splat(peaks[row]);
      const double sum = SumOf(padded, [&](int64_t i, int64_t /*left*/) HWY_ATTR {
        const Vec e = ExpOfNegative(hn::Sub(hn::LoadU(kFloats, x + i), peak));
        hn::StoreU(e, kFloats, x + i);
        return e;
      });
      inverses[row] = 1 / static_cast<float>(sum);
    }
    for (int64_t row = 0; row < rows; ++row) {
      float* const x = block + row * scores.row_stride;
      if (scores.zero_nans && std::isnan(inverses[row])) {
        std::fill_n(x, padded, 0.0F);
        continue;
      }
      const Vec inverse = Splat(inverses[row]);
      for (int64_t i = 0; i < padded; i += kLanes) {
        hn::StoreU(hn::Mul(hn::LoadU(kFloats, x + i), inverse), kFloats, x + i);
      }
    }
  }
}

void Rotate(const Rotation& rotation, const float* x, const float* cos, const float* sin,
            float* y) {
  const auto [pairs, interleaved, second] = rotation;
  for (int64_t i = 0, left = pairs; left > 0; i += kLanes, left -= kLanes) {
    // Interleaved pairs take two vectors, of which the second may be empty.
    const int64_t more = 2 * left - kLanes;
    Vec a = interleaved ? LoadUpTo(x + 2 * i, 2 * left) : LoadUpTo(x + i, left);
    Vec b = hn::Zero(kFloats);
    if (interleaved) {
      if (more > 0) b = LoadUpTo(x + 2 * i + kLanes, more);
      const Vec even = hn::ConcatEven(kFloats, b, a);
      b = hn::ConcatOdd(kFloats, b, a);
      a = even;
    } else {
      b = LoadUpTo(x + pairs + i, left);
    }
    const Vec first =
        hn::NegMulAdd(b, LoadUpTo(sin + i, left), hn::Mul(a, LoadUpTo(cos + i, left)));
    const Vec last = hn::MulAdd(a, LoadUpTo(sin + second + i, left),
                                hn::Mul(b, LoadUpTo(cos + second + i, left)));
    if (interleaved) {
      StoreUpTo(hn::InterleaveWholeLower(kFloats, first, last), y + 2 * i, 2 * left);
      if (more > 0)
        StoreUpTo(hn::InterleaveWholeUpper(kFloats, first, last), y + 2 * i + kLanes, more);
    } else {
      StoreUpTo(first, y + i, left);
      StoreUpTo(last, y + pairs + i, left);
    }
  }
}

void RmsNorm(const float* x, const float* scale, float epsilon, float* y, int64_t count) {
  const double squares = SumOf(count, [&](int64_t i, int64_t left) HWY_ATTR {
    const Vec v = LoadUpTo(x + i, left);
    return hn::Mul(v, v);
  });
  const auto mean = static_cast<float>(squares / static_cast<double>(count));
  const Vec inverse = Splat(1 / std::sqrt(mean + epsilon));
  for (int64_t i = 0, left = count; left > 0; i += kLanes, left -= kLanes) {
    const Vec normal = hn::Mul(LoadUpTo(x + i, left), inverse);
    StoreUpTo(hn::Mul(normal, LoadUpTo(scale + i, left)), y + i, left);
  }
}

Moments LayerNorm(const float* x, const float* scale, const float* bias, float epsilon, float* y,
                  int64_t count) {
  const Normalizer normalizer(x, count, epsilon);
  for (int64_t i = 0, left = count; left > 0; i += kLanes, left -= kLanes) {
    const Vec shift = bias != nullptr ? LoadUpTo(bias + i, left) : hn::Zero(kFloats);
    const Vec normal = normalizer.Apply(LoadUpTo(x + i, left));
    StoreUpTo(hn::MulAdd(normal, LoadUpTo(scale + i, left), shift), y + i, left);
  }
  return {normalizer.mean, normalizer.inverse};
}

template <bool kMax, class T>
T Extreme(const T* x, int64_t count) {
  constexpr hn::ScalableTag<T> kTag;
  constexpr int64_t kWidth = hn::MaxLanes(kTag);
  const auto identity = hn::Set(kTag, kMax ? -kInfinity : kInfinity);
  auto best = identity;
  auto unordered = hn::MaskFalse(kTag);
  const auto better = [](auto a, auto b) HWY_ATTR { return kMax ? hn::Max(a, b) : hn::Min(a, b); };
  int64_t i = 0;
  for (; i + 4 * kWidth <= count; i += 4 * kWidth) {
    const auto at = [&](int v) HWY_ATTR { return hn::LoadU(kTag, x + i + v * kWidth); };
    best = better(best, better(better(at(0), at(1)), better(at(2), at(3))));
    unordered =
        hn::Or(unordered, hn::Or(hn::IsEitherNaN(at(0), at(1)), hn::IsEitherNaN(at(2), at(3))));
  }
  for (; i < count; i += kWidth) {
    const auto v = count - i >= kWidth ? hn::LoadU(kTag, x + i)
                                       : hn::LoadNOr(identity, kTag, x + i, count - i);
    best = better(best, v);
    unordered = hn::Or(unordered, hn::IsNaN(v));
  }
  if (!hn::AllFalse(kTag, unordered)) return std::numeric_limits<T>::quiet_NaN();
  return kMax ? hn::ReduceMax(kTag, best) : hn::ReduceMin(kTag, best);
}

// Without their signs, floats sort as integers do, and NaNs are the highest.
float Magnitude(const float* x, int64_t count) {
  auto best = hn::Zero(kInts);
  for (int64_t i = 0; i < count; i += kLanes) {
    best = hn::Max(best, hn::BitCast(kInts, hn::Abs(LoadUpTo(x + i, count - i))));
  }
  return hn::GetLane(hn::BitCast(kFloats, hn::MaxOfLanes(kInts, best)));
}

const RowFunctions* Table() {
  static constexpr RowFunctions kTable = {
      .softmax = Softmax,
      .log_softmax = LogSoftmax,
      .weigh = Weigh,
      .find_unmasked = FindUnmasked,
      .rotate = Rotate,
      .rms_norm = RmsNorm,
      .layer_norm = LayerNorm,
      .sum = Sum,
      .max = Extreme<true>,
      .min = Extreme<false>,
      .wide_max = Extreme<true>,
      .wide_min = Extreme<false>,
      .magnitude = Magnitude,
  };
  return &kTable;
}

}  // namespace
}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu::simd {

HWY_EXPORT(Table);

const RowFunctions& Rows() { return *HWY_DYNAMIC_DISPATCH(Table)(); }

}  // namespace braid::cpu::simd
#endif
