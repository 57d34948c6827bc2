#include "kernels/cpu/simd/filters.h"

#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/filters.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/keys-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int64_t kWordBits = 64;

// A bit for each of the next bytes, up to a word of them.
HWY_INLINE uint64_t TrueBits(const uint8_t* mask, int64_t left) {
  const hn::CappedTag<uint8_t, kWordBits> d;
  uint64_t bits = 0;
  if (left < kWordBits) {
    for (int64_t i = 0; i < left; ++i) bits |= uint64_t{mask[i] != 0} << i;
    return bits;
  }
  for (size_t i = 0; i < kWordBits; i += hn::MaxLanes(d)) {
    bits |= hn::BitsFromMask(d, hn::Ne(hn::LoadU(d, mask + i), hn::Zero(d))) << i;
  }
  return bits;
}

int64_t CountTrue(const uint8_t* mask, int64_t count) {
  int64_t found = 0;
  for (int64_t i = 0; i < count; i += kWordBits)
    found += hwy::PopCount(TrueBits(mask + i, count - i));
  return found;
}

int64_t ListTrue(const uint8_t* mask, int64_t begin, int64_t end, int64_t* positions) {
  int64_t found = 0;
  for (int64_t i = begin; i < end; i += kWordBits) {
    for (uint64_t bits = TrueBits(mask + i, end - i); bits != 0; bits &= bits - 1) {
      positions[found++] = i + std::countr_zero(bits);
    }
  }
  return found;
}

int64_t ListScores(const float* scores, int64_t count, const float* threshold, uint64_t* entries) {
  const hn::ScalableTag<float> d;
  const hn::RebindToSigned<decltype(d)> di;
  constexpr int64_t kN = hn::MaxLanes(d);
  const auto bound = hn::Set(d, threshold != nullptr ? *threshold : 0);
  int64_t found = 0;
  for (int64_t i = 0; i < count; i += kN) {
    const bool is_whole = count - i >= kN;
    const auto v = is_whole ? hn::LoadU(d, scores + i) : hn::LoadN(d, scores + i, count - i);
    uint64_t bits = (uint64_t{1} << (is_whole ? kN : count - i)) - 1;
    if (threshold != nullptr) bits &= hn::BitsFromMask(d, hn::Gt(v, bound));
    if (bits == 0) continue;
    HWY_ALIGN int32_t keys[kN];
    hn::Store(KeysOf(v), di, keys);
    for (; bits != 0; bits &= bits - 1) {
      const int lane = std::countr_zero(bits);
      entries[found++] = EntryOf(keys[lane], static_cast<int32_t>(i + lane));
    }
  }
  return found;
}

// A NaN coordinate makes an area NaN, and so the ratio.
bool Overlaps(const double* box, const double* others, int64_t row_stride, int64_t count,
              float threshold) {
  const hn::ScalableTag<double> d;
  const hn::Rebind<float, decltype(d)> df;
  constexpr int64_t kN = hn::MaxLanes(d);
  for (int64_t i = 0; i < count; i += kN) {
    const auto other = [&](BoxField field)
                           HWY_ATTR { return hn::LoadU(d, others + field * row_stride + i); };
    const auto side = [&](BoxField low, BoxField high) HWY_ATTR {
      return hn::Sub(hn::Min(hn::Set(d, box[high]), other(high)),
                     hn::Max(hn::Set(d, box[low]), other(low)));
    };
    const auto height = side(kLowY, kHighY);
    const auto width = side(kLowX, kHighX);
    const auto shared = hn::Mul(height, width);
    const auto areas = hn::Add(hn::Set(d, box[kBoxArea]), other(kBoxArea));
    const auto ratio = hn::DemoteTo(df, hn::Div(shared, hn::Sub(areas, shared)));
    const uint64_t hits = hn::BitsFromMask(d, hn::Gt(hn::Min(height, width), hn::Zero(d))) &
                          hn::BitsFromMask(df, hn::Gt(ratio, hn::Set(df, threshold)));
    if (hits != 0) return i + std::countr_zero(hits) < count;
  }
  return false;
}

const FilterFunctions* ChooseFilters() {
  static constexpr FilterFunctions kFunctions = {CountTrue, ListTrue, ListScores, Overlaps};
  return &kFunctions;
}

}  // namespace
}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu::simd {

HWY_EXPORT(ChooseFilters);

const FilterFunctions& Filters() { return *HWY_DYNAMIC_DISPATCH(ChooseFilters)(); }

}  // namespace braid::cpu::simd
#endif
