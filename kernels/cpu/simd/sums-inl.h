// Sums along a contiguous float32 row.

// Highway's include guard, which lets the file in once for each target.
#if defined(BRAID_KERNELS_CPU_SIMD_SUMS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_KERNELS_CPU_SIMD_SUMS_INL_H_
#undef BRAID_KERNELS_CPU_SIMD_SUMS_INL_H_
#else
#define BRAID_KERNELS_CPU_SIMD_SUMS_INL_H_
#endif

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {

inline constexpr hn::ScalableTag<double> kDoubles;

// Long rows are summed in float32 a block at a time, and the blocks in double.
inline constexpr int64_t kSumBlock = 64 * kLanes;

// The sum of `term(i, left)`, which gives the lanes from element i with zeros past the last.
template <class Term>
HWY_INLINE double SumOf(int64_t count, Term term) {
  double total = 0;
  for (int64_t begin = 0; begin < count; begin += kSumBlock) {
    const int64_t end = std::min(count, begin + kSumBlock);
    Vec even = hn::Zero(kFloats);
    Vec odd = even;
    int64_t i = begin;
    for (; i + 2 * kLanes <= end; i += 2 * kLanes) {
      even = hn::Add(even, term(i, kLanes));
      odd = hn::Add(odd, term(i + kLanes, kLanes));
    }
    for (; i < end; i += kLanes) even = hn::Add(even, term(i, end - i));
    total += hn::ReduceSum(kFloats, hn::Add(even, odd));
  }
  return total;
}

HWY_INLINE Vec KeepFirst(Vec v, int64_t count) {
  return count >= kLanes ? v : hn::IfThenElseZero(hn::FirstN(kFloats, count), v);
}

inline double Sum(const float* x, int64_t count) {
  constexpr int kChains = 4;
  constexpr hn::Half<Floats> kHalf;
  const auto zero = hn::Zero(kDoubles);
  hn::Vec<decltype(kDoubles)> sums[kChains] = {zero, zero, zero, zero};
  int64_t i = 0;
  while (i + kChains * kLanes / 2 <= count) {
#pragma GCC unroll 4
    for (auto& sum : sums) {
      sum = hn::Add(sum, hn::PromoteTo(kDoubles, hn::LoadU(kHalf, x + i)));
      i += kLanes / 2;
    }
  }
  for (; i < count; i += kLanes) {
    const Vec v = LoadUpTo(x + i, count - i);
    sums[0] = hn::Add(sums[0], hn::PromoteLowerTo(kDoubles, v));
    sums[1] = hn::Add(sums[1], hn::PromoteUpperTo(kDoubles, v));
  }
  return hn::ReduceSum(kDoubles, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
}

// Gives a row's elements a mean of 0 and a deviation of 1.
struct Normalizer {
  HWY_INLINE Normalizer(const float* x, int64_t count, float epsilon) {
    const double share = 1 / static_cast<double>(count);
    const double exact = Sum(x, count) / static_cast<double>(count);
    mean = static_cast<float>(exact);
    rest = static_cast<float>(exact - mean);
    const double squares = SumOf(count, [&](int64_t i, int64_t left) HWY_ATTR {
      const Vec deviation = KeepFirst(Centre(LoadUpTo(x + i, left)), left);
      return hn::Mul(deviation, deviation);
    });
    inverse = 1 / std::sqrt(static_cast<float>(squares * share) + epsilon);
  }

  HWY_INLINE Vec Centre(Vec x) const { return hn::Sub(hn::Sub(x, Splat(mean)), Splat(rest)); }
  HWY_INLINE Vec Apply(Vec x) const { return hn::Mul(Centre(x), Splat(inverse)); }

  float mean = 0;
  float rest = 0;  // What rounding took from the mean, which would swamp a small spread.
  float inverse = 0;
};

}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // BRAID_KERNELS_CPU_SIMD_SUMS_INL_H_
