// The passes of an FFT, in double, with a transform in each lane of a vector.

#ifndef BRAID_KERNELS_CPU_SIMD_BUTTERFLIES_H_
#define BRAID_KERNELS_CPU_SIMD_BUTTERFLIES_H_

#include <cstdint>

namespace braid::cpu::simd {

inline constexpr int64_t kLargestRadix = 61;

struct Complex {
  friend Complex operator*(Complex a, Complex b) {
    return {a.real * b.real - a.imaginary * b.imaginary,
            a.real * b.imaginary + a.imaginary * b.real};
  }

  double real = 0;
  double imaginary = 0;
};

// One pass of Stockham's FFT, which needs no reordering at the end. An element is a vector of real
// parts and then one of imaginary parts.
struct FftPass {
  int64_t length = 1;
  int64_t radix = 1;               // 2, 4 or odd.
  int64_t stride = 1;              // The product of the earlier passes' radices.
  const Complex* roots = nullptr;  // exp(-2 pi i k / length) for each k below `length`.
};

struct ButterflyFunctions {
  int64_t lanes;
  // Both arrays are aligned to a vector.
  void (*run)(const FftPass& pass, const double* from, double* to);
};

// Those of the widest instruction set that this processor has.
const ButterflyFunctions& Butterflies();

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_BUTTERFLIES_H_
