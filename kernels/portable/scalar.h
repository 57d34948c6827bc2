// Arithmetic on single elements that is defined for every input. This header, functors.h and
// index.h compile under g++, nvcc and NVRTC; the last has no standard library and speaks C++17.

#ifndef BRAID_KERNELS_PORTABLE_SCALAR_H_
#define BRAID_KERNELS_PORTABLE_SCALAR_H_

#ifndef __CUDACC_RTC__
#include <math.h>  // Unlike <cmath>, this promises the global overloads that device code has.

#include <cstdint>
#endif

#include "engine/core/half.h"
#include "engine/core/host_device.h"  // IWYU pragma: export

namespace braid::portable {

#ifdef __CUDACC_RTC__
using int64_t = long long;
using uint64_t = unsigned long long;
using uint32_t = unsigned;
#endif

template <class A, class B>
inline constexpr bool kSame = false;
template <class T>
inline constexpr bool kSame<T, T> = true;

// Functors see only built-in types: a launcher widens 16-bit floats to float, and rounds the
// result.
template <class T>
inline constexpr bool kIsFloat = kSame<T, float> || kSame<T, double>;
template <class T>
inline constexpr bool kIsInteger = !kIsFloat<T> && !kSame<T, bool>;
template <class T>
inline constexpr bool kIsSigned = static_cast<T>(-1) < static_cast<T>(1);

template <class T>
BRAID_HOST_DEVICE constexpr bool IsNegative([[maybe_unused]] T x) {
  if constexpr (kIsSigned<T>) {
    return x < T{0};
  } else {
    return false;
  }
}

template <class T>
BRAID_HOST_DEVICE constexpr bool IsNan([[maybe_unused]] T x) {
  if constexpr (kIsFloat<T>) {
    return x != x;  // NOLINT(misc-redundant-expression)
  } else {
    return false;
  }
}

// The extremes of an integer type.
template <class T>
inline constexpr T kHighest = static_cast<T>(~uint64_t{0} >> (64 - 8 * sizeof(T) + kIsSigned<T>));
template <class T>
inline constexpr T kLowest = static_cast<T>(~kHighest<T>);

// `x` in a type whose sums and products wrap around: unsigned, and too wide to be promoted to int.
template <class T>
BRAID_HOST_DEVICE constexpr auto Wrapping(T x) {
  if constexpr (kIsFloat<T>) {
    return x;
  } else if constexpr (sizeof(T) <= 4) {
    return static_cast<uint32_t>(x);  // NOLINT(bugprone-signed-char-misuse)
  } else {
    return static_cast<uint64_t>(x);
  }
}

// The rules of Cast. Anything but zero is true, and integers wrap around. Floats become integers by
// dropping the fraction, with NaN as 0 and the nearest extreme for what is out of range.
template <class To, class From>
BRAID_HOST_DEVICE constexpr To Convert(From x) {
  if constexpr (kSame<To, bool>) {
    return x != From{0};
  } else if constexpr (kIsInteger<To> && kIsFloat<From>) {
    if (IsNan(x)) return To{0};
    // The upper bound may round up to a power of two, which is itself out of range.
    if (x >= static_cast<From>(kHighest<To>)) return kHighest<To>;
    if (x <= static_cast<From>(kLowest<To>)) return kLowest<To>;
    return static_cast<To>(x);
  } else {
    return static_cast<To>(x);  // NOLINT(bugprone-signed-char-misuse)
  }
}

}  // namespace braid::portable

#endif  // BRAID_KERNELS_PORTABLE_SCALAR_H_
