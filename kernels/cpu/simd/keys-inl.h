// Signed integers that sort as elements do. Both zeros are equal, and NaN is above all else.

// Highway's include guard, which lets the file in once for each target.
#if defined(BRAID_KERNELS_CPU_SIMD_KEYS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_KERNELS_CPU_SIMD_KEYS_INL_H_
#undef BRAID_KERNELS_CPU_SIMD_KEYS_INL_H_
#else
#define BRAID_KERNELS_CPU_SIMD_KEYS_INL_H_
#endif

#include <cstdint>

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class V>
HWY_INLINE auto KeysOf(V v) {
  using T = hn::TFromV<V>;
  if constexpr (hwy::IsFloat<T>()) {
    const hn::RebindToSigned<hn::DFromV<V>> d;
    const auto sign = hn::BroadcastSignBit(hn::BitCast(d, v));
    const auto key = hn::Sub(hn::Xor(hn::BitCast(d, hn::Abs(v)), sign), sign);
    return hn::IfThenElse(hn::RebindMask(d, hn::IsNaN(v)),
                          hn::Set(d, hwy::LimitsMax<hwy::MakeSigned<T>>()), key);
  } else {
    return v;
  }
}

// An entry that sorts before those of lower keys, and of equal keys at later positions.
HWY_INLINE uint64_t EntryOf(int32_t key, int32_t position) {
  return uint64_t{static_cast<uint32_t>(key ^ INT32_MAX)} << 32 | static_cast<uint32_t>(position);
}
HWY_INLINE hwy::uint128_t EntryOf(int64_t key, int64_t position) {
  return {.lo = static_cast<uint64_t>(position), .hi = static_cast<uint64_t>(key ^ INT64_MAX)};
}

HWY_INLINE int64_t PositionIn(uint64_t entry) { return static_cast<uint32_t>(entry); }
HWY_INLINE int64_t PositionIn(const hwy::uint128_t& entry) {
  return static_cast<int64_t>(entry.lo);
}

}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // BRAID_KERNELS_CPU_SIMD_KEYS_INL_H_
