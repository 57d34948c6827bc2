#include "kernels/cpu/simd/byte_sums.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/byte_sums.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

using ByteVec = hn::Vec<decltype(kBytes)>;

// The lanes from `left` on are 0 before the flip.
HWY_INLINE ByteVec LoadFlipped(const uint8_t* x, int64_t left, uint8_t flip) {
  return hn::Xor(left >= kVectorBytes ? hn::LoadU(kBytes, x) : hn::LoadN(kBytes, x, left),
                 hn::Set(kBytes, flip));
}

int64_t SumRow(const uint8_t* x, int64_t count, bool is_signed) {
  constexpr hn::Repartition<uint64_t, Floats> kLongs;
  const uint8_t flip = is_signed ? 128 : 0;
  auto sums = hn::Zero(kLongs);
  int64_t i = 0;
  for (; i < count; i += kVectorBytes)
    sums = hn::Add(sums, hn::SumsOf8(LoadFlipped(x + i, count - i, flip)));
  return static_cast<int64_t>(hn::ReduceSum(kLongs, sums)) - flip * i;
}

// A 16-bit lane holds an even column and an odd one. Its sums wrap around, and the odd column's own
// sum gives back the even one's.
void SumColumns(const uint8_t* x, int64_t rows, int64_t row_stride, int64_t columns, bool is_signed,
                int64_t* totals) {
  constexpr hn::Repartition<uint16_t, Floats> kWords;
  constexpr int64_t kMostRows = 256;
  const uint8_t flip = is_signed ? 128 : 0;
  for (int64_t top = 0; top < rows; top += kMostRows) {
    const int64_t height = std::min(kMostRows, rows - top);
    for (int64_t first = 0; first < columns; first += kVectorBytes) {
      auto both = hn::Zero(kWords);
      auto odd = hn::Zero(kWords);
      for (int64_t row = top; row < top + height; ++row) {
        const auto words =
            hn::BitCast(kWords, LoadFlipped(x + row * row_stride + first, columns - first, flip));
        both = hn::Add(both, words);
        odd = hn::Add(odd, hn::ShiftRight<8>(words));
      }
      HWY_ALIGN uint16_t sums[kVectorBytes];
      hn::StoreInterleaved2(hn::Sub(both, hn::ShiftLeft<8>(odd)), odd, kWords, sums);
      for (int64_t i = 0; i < std::min(kVectorBytes, columns - first); ++i)
        totals[first + i] += sums[i] - flip * height;
    }
  }
}

// A byte becomes the low digits of 2^23, which converts it. The lanes of the four vectors are in
// the order that packing within blocks undoes.
HWY_INLINE void DequantizeQuarters(ByteVec bytes, const ByteFormat& format, Vec (&quarters)[4]) {
  constexpr float kBase = 0x1p23F;
  const ShortVec exponent = hn::Set(kShorts, 0x4B00);
  const ShortVec halves[] = {
      hn::BitCast(kShorts, hn::InterleaveLower(kBytes, bytes, hn::Zero(kBytes))),
      hn::BitCast(kShorts, hn::InterleaveUpper(kBytes, bytes, hn::Zero(kBytes)))};
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const ShortVec words = i % 2 == 0 ? hn::InterleaveLower(kShorts, halves[i / 2], exponent)
                                      : hn::InterleaveUpper(kShorts, halves[i / 2], exponent);
    quarters[i] = RoundedProduct(
        hn::Sub(hn::BitCast(kFloats, words), Splat(kBase + static_cast<float>(format.zero))),
        Splat(format.scale));
  }
}

template <bool kMultiplies>
void CombinePairs(const BytePairs& given) {
  const BytePairs pairs = given;
  const Divider steps_of(pairs.y_format.scale);
  const ShortVec zero = hn::Set(kShorts, static_cast<int16_t>(pairs.y_format.zero));
  for (int64_t i = 0, left = pairs.count; left > 0; i += kVectorBytes, left -= kVectorBytes) {
    Vec a[4];
    Vec b[4];
    DequantizeQuarters(LoadFlipped(pairs.a + i, left, pairs.a_format.flip), pairs.a_format, a);
    DequantizeQuarters(LoadFlipped(pairs.b + i, left, pairs.b_format.flip), pairs.b_format, b);
    hn::Vec<Ints> steps[4];
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) {
      const Vec y = kMultiplies ? RoundedProduct(a[j], b[j]) : hn::Add(a[j], b[j]);
      steps[j] = hn::NearestIntInRange(kInts, steps_of.OfModerate(y));
    }
    const ShortVec low = hn::SaturatedAdd(hn::ReorderDemote2To(kShorts, steps[0], steps[1]), zero);
    const ShortVec high = hn::SaturatedAdd(hn::ReorderDemote2To(kShorts, steps[2], steps[3]), zero);
    const ByteVec bytes =
        hn::Xor(hn::ReorderDemote2To(kBytes, low, high), hn::Set(kBytes, pairs.y_format.flip));
    if (left >= kVectorBytes) {
      hn::StoreU(bytes, kBytes, pairs.y + i);
    } else {
      hn::StoreN(bytes, kBytes, pairs.y + i, left);
    }
  }
}

const ByteSumFunctions* ChooseByteSums() {
  static constexpr ByteSumFunctions kFunctions = {SumRow, SumColumns, CombinePairs<false>,
                                                  CombinePairs<true>};
  return &kFunctions;
}

}  // namespace
}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu::simd {

HWY_EXPORT(ChooseByteSums);

const ByteSumFunctions& ByteSums() { return *HWY_DYNAMIC_DISPATCH(ChooseByteSums)(); }

}  // namespace braid::cpu::simd
#endif
