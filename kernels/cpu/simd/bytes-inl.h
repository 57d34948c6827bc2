// What the loops on 8-bit integers share.

// Highway's include guard, which lets the file in once for each target.
#if defined(BRAID_KERNELS_CPU_SIMD_BYTES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_KERNELS_CPU_SIMD_BYTES_INL_H_
#undef BRAID_KERNELS_CPU_SIMD_BYTES_INL_H_
#else
#define BRAID_KERNELS_CPU_SIMD_BYTES_INL_H_
#endif

#include <cstdint>
#include <cstring>

#include "hwy/highway.h"
#include "kernels/cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {

using IntVec = hn::Vec<Ints>;

inline constexpr hn::Repartition<uint8_t, Floats> kBytes;
inline constexpr hn::Repartition<int8_t, Floats> kSignedBytes;
inline constexpr hn::Repartition<int16_t, Floats> kShorts;
using ShortVec = hn::Vec<decltype(kShorts)>;
inline constexpr int64_t kVectorBytes = 4 * kLanes;

// The first `count` bytes, or a lane's worth if that is fewer, each in a lane of its own.
HWY_INLINE IntVec LoadBytes(const uint8_t* p, int64_t count) {
  constexpr hn::Rebind<uint8_t, Floats> kTag;
  return hn::PromoteTo(kInts, count >= kLanes ? hn::LoadU(kTag, p) : hn::LoadN(kTag, p, count));
}

// Four bytes, in every lane. As a float they take no arithmetic unit on AMD's processors.
HWY_INLINE IntVec SplatWord(const void* p) {
  float word = 0;
  std::memcpy(&word, p, sizeof(word));
  return hn::BitCast(kInts, Splat(word));
}

// Adds to each lane the four products of its unsigned and signed bytes, exactly. Highway has the
// instruction only in a target of its own, which would compile all else again.
HWY_INLINE IntVec AddQuads(IntVec sum, IntVec unsigned_bytes, IntVec signed_bytes) {
#if HWY_TARGET == HWY_AVX3
  asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(unsigned_bytes.raw), "v"(signed_bytes.raw));
  return sum;
#elif HWY_TARGET == HWY_AVX2
  asm("%{vex%} vpdpbusd %2, %1, %0"
      : "+x"(sum.raw)
      : "x"(unsigned_bytes.raw), "x"(signed_bytes.raw));
  return sum;
#else
  return hn::SumOfMulQuadAccumulate(kInts, hn::BitCast(kBytes, unsigned_bytes),
                                    hn::BitCast(kSignedBytes, signed_bytes), sum);
#endif
}

// The sum of each two neighbouring products, saturated to 16 bits.
HWY_INLINE ShortVec PairProducts(IntVec unsigned_bytes, IntVec signed_bytes) {
  return hn::SatWidenMulPairwiseAdd(kShorts, hn::BitCast(kBytes, unsigned_bytes),
                                    hn::BitCast(kSignedBytes, signed_bytes));
}

// In one instruction, which hn::SumsOf2 is not.
HWY_INLINE IntVec SumPairs(ShortVec shorts) {
  return hn::WidenMulPairwiseAdd(kInts, shorts, hn::Set(kShorts, 1));
}

// Whether AddQuads may be called. The baseline emulates it, so every machine can test its callers.
inline bool HasQuads() {
#if HWY_TARGET == HWY_AVX3
  return __builtin_cpu_supports("avx512vnni") != 0;
#elif HWY_TARGET == HWY_AVX2
  return __builtin_cpu_supports("avxvnni") != 0;
#else
  return true;
#endif
}

// A product that the compiler cannot fuse with a sum. The graph rounds it, and the last digit
// decides which way a later quantization goes.
HWY_INLINE Vec RoundedProduct(Vec a, Vec b) {
  Vec product = hn::Mul(a, b);
  asm("" : "+v"(product.raw));
  return product;
}

// Gives the quotients that division would, in a fraction of its time. One correction of the product
// by the reciprocal rounds correctly, by Brisebarre, Muller and Raina's theorem for known divisors.
// Only a quotient too small for any step may differ.
class Divider {
 public:
  explicit Divider(float divisor)
      : divisor_(Splat(divisor)),
        reciprocal_(Splat(1 / divisor)),
        is_ordinary_(HWY_NATIVE_FMA && divisor > 0x1p-60F && divisor < 0x1p60F) {}

  HWY_INLINE Vec operator()(Vec x) const {
    if (HWY_UNLIKELY(!is_ordinary_)) return hn::Div(x, divisor_);
    const Vec exact = OfModerate(x);
    return hn::IfThenElse(hn::IsNaN(exact), hn::Mul(x, reciprocal_), exact);
  }

  // For an ordinary divisor, and a finite quotient.
  HWY_INLINE Vec OfModerate(Vec x) const {
    if (!HWY_NATIVE_FMA) return hn::Div(x, divisor_);
    const Vec rough = hn::Mul(x, reciprocal_);
    return hn::MulAdd(hn::NegMulAdd(rough, divisor_, x), reciprocal_, rough);
  }

 private:
  Vec divisor_;
  Vec reciprocal_;
  bool is_ordinary_;
};

// Turns numbers of steps into bytes: rounded, clamped, and moved by the zero point.
class ByteRounder {
 public:
  // `low` and `high` count steps, and only narrow what a byte can hold. See ByteFormat.
  ByteRounder(int zero, uint8_t flip, float low = -kInfinity, float high = kInfinity)
      : high_(Splat(Within(high, zero))),
        low_(Rounded(Splat(Within(low, zero)), Splat(Within(low, zero)))),
        zero_(hn::Set(kShorts, static_cast<int16_t>(zero ^ flip))) {}

  // Stores the first `count` of two vectors. NaN gives the lowest.
  HWY_INLINE void Store(Vec first, Vec second, uint8_t* to, int64_t count) const {
    const auto steps = hn::Max(Rounded(first, second), low_);
    const auto bytes = hn::TruncateTo(
        kPair, hn::BitCast(hn::RebindToUnsigned<decltype(kShorts)>(), hn::Add(steps, zero_)));
    if (count >= 2 * kLanes) {
      hn::StoreU(bytes, kPair, to);
    } else {
      hn::StoreN(bytes, kPair, to, count);
    }
  }

 private:
  static constexpr hn::Rebind<uint8_t, decltype(kShorts)> kPair{};

  static float Within(float steps, int zero) {
    return HWY_MIN(HWY_MAX(steps, static_cast<float>(-zero)), static_cast<float>(255 - zero));
  }

  // x86's minimum keeps a NaN on its right. That, and whatever is too low, converts to the lowest.
  HWY_INLINE ShortVec Rounded(Vec first, Vec second) const {
    return hn::OrderedDemote2To(kShorts, hn::NearestIntInRange(kInts, hn::Min(high_, first)),
                                hn::NearestIntInRange(kInts, hn::Min(high_, second)));
  }

  Vec high_;
  ShortVec low_;
  ShortVec zero_;
};

}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // BRAID_KERNELS_CPU_SIMD_BYTES_INL_H_
