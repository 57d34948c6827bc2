// Covers the contiguous channels of a pixel with vectors.

// Highway's include guard, which lets the file in once for each target.
#if defined(BRAID_KERNELS_CPU_SIMD_CHANNELS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_KERNELS_CPU_SIMD_CHANNELS_INL_H_
#undef BRAID_KERNELS_CPU_SIMD_CHANNELS_INL_H_
#else
#define BRAID_KERNELS_CPU_SIMD_CHANNELS_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "hwy/highway.h"
#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {

// Calls `visit.Run<vectors>(channel)`, with up to `kMostVectors` at a time. There must be a whole
// vector of channels, because the last one overlaps the one before.
template <int kMostVectors, class Visitor>
HWY_INLINE void ForEachChannelBlock(int64_t channels, const Visitor& visit) {
  int64_t i = 0;
  for (; i + kMostVectors * kLanes <= channels; i += kMostVectors * kLanes) {
    visit.template Run<kMostVectors>(i);
  }
  for (; i + kLanes < channels && channels >= 2 * kLanes; i += 2 * kLanes) {
    visit.template Run<2>(std::min(i, channels - 2 * kLanes));
  }
  for (; i < channels; i += kLanes) visit.template Run<1>(std::min(i, channels - kLanes));
}

// NaN if either side is, in fewer instructions than Larger, which keeps the NaN's bits.
HWY_INLINE Vec Peak(Vec a, Vec b) {
  return hn::Or(hn::Max(a, b), hn::VecFromMask(kFloats, hn::IsEitherNaN(a, b)));
}

}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // BRAID_KERNELS_CPU_SIMD_CHANNELS_INL_H_
