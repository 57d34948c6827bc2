// The 16-bit floats, as storage. They round to the nearest, with ties to even, and only once.
//
// Eigen's types cannot serve here: they round a double twice, and fused kernels compile this text
// with NVRTC, which has no standard library and, on most machines, no cuda_fp16.h.

#ifndef BRAID_ENGINE_CORE_HALF_H_
#define BRAID_ENGINE_CORE_HALF_H_

#ifndef __CUDACC_RTC__
#include <math.h>
#endif

#include "engine/core/host_device.h"

namespace braid::engine {

template <class To, class From>
BRAID_HOST_DEVICE To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  return __builtin_bit_cast(To, from);
}

// Toward zero, with the last bit set if anything was lost. Rounding that to fewer bits gives what
// rounding `x` itself would.
BRAID_HOST_DEVICE inline float RoundToOdd(double x) {
  const auto nearest = static_cast<float>(x);
  const double back = nearest;
  if (!(back < x || back > x)) return nearest;  // Exact, or NaN.
  const unsigned overshot = ::fabs(back) > ::fabs(x) ? 1 : 0;
  return BitCast<float>((BitCast<unsigned>(nearest) - overshot) | 1);
}

// Drops the low bits, to the nearest and with ties to even.
BRAID_HOST_DEVICE inline unsigned RoundOffBits(unsigned bits, int dropped) {
  return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

struct Float16 {
  // The difference between the exponent biases of float32 and float16, in float32's exponent field.
  static constexpr unsigned kRebias = (127U - 15) << 23;

  BRAID_HOST_DEVICE static Float16 Round(float x) {
#ifdef __CUDA_ARCH__
    Float16 narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
    return narrow;
#else
    const float size = ::fabsf(x);
    unsigned magnitude = 0x7e00;  // NaN.
    if (size < 0x1p-14F) {
      magnitude = static_cast<unsigned>(::lrintf(size * 0x1p24F));
    } else if (size < 65520) {
      magnitude = RoundOffBits(BitCast<unsigned>(size) - kRebias, 13);
    } else if (size >= 65520) {
      magnitude = 0x7c00;
    }
    return {static_cast<unsigned short>((BitCast<unsigned>(x) >> 16 & 0x8000) | magnitude)};
#endif
  }
  BRAID_HOST_DEVICE static Float16 Round(double x) { return Round(RoundToOdd(x)); }

  BRAID_HOST_DEVICE float Widen() const {
#ifdef __CUDA_ARCH__
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
    return wide;
#else
    const unsigned magnitude = bits & 0x7fff;
    unsigned wide = (magnitude << 13) + kRebias;
    if (magnitude >= 0x7c00) wide |= 0x7f800000;
    if (magnitude < 0x0400) wide = BitCast<unsigned>(static_cast<float>(magnitude) * 0x1p-24F);
    return BitCast<float>((unsigned{bits} & 0x8000) << 16 | wide);
#endif
  }

  unsigned short bits;
};

// The upper half of a float32.
struct BFloat16 {
  BRAID_HOST_DEVICE static BFloat16 Round(float x) {
    const auto wide = BitCast<unsigned>(x);
    const bool is_nan = (wide & 0x7fffffff) > 0x7f800000;
    return {static_cast<unsigned short>(is_nan ? 0x7fff : RoundOffBits(wide, 16))};
  }
  BRAID_HOST_DEVICE static BFloat16 Round(double x) { return Round(RoundToOdd(x)); }

  BRAID_HOST_DEVICE float Widen() const { return BitCast<float>(unsigned{bits} << 16); }

  unsigned short bits;
};

template <class T>
inline constexpr bool kIsHalf = false;
template <>
inline constexpr bool kIsHalf<Float16> = true;
template <>
inline constexpr bool kIsHalf<BFloat16> = true;

// An element in a built-in type: a 16-bit float as a float, and any other as it is.
template <class T>
BRAID_HOST_DEVICE auto Widened(T x) {
  if constexpr (kIsHalf<T>) {
    return x.Widen();
  } else {
    return x;
  }
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_HALF_H_
