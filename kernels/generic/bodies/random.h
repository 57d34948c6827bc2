// Random draws. Each is a function of a key and its position, so threads share no generator.

#ifndef BRAID_KERNELS_GENERIC_BODIES_RANDOM_H_
#define BRAID_KERNELS_GENERIC_BODIES_RANDOM_H_

#include "kernels/generic/bodies/io.h"

namespace braid::generic {

// The output function of SplitMix64.
BRAID_HOST_DEVICE inline uint64_t Scramble(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

// In [0, 1).
BRAID_HOST_DEVICE inline double Draw(uint64_t key, uint64_t position) {
  return static_cast<double>(Scramble(key + (position + 1) * 0x9e3779b97f4a7c15) >> 11) * 0x1p-53;
}

// Input 1 counts runs and loop iterations.
template <class Io>
BRAID_HOST_DEVICE uint64_t KeyNow(const Io& io, uint64_t key) {
  return Scramble(key + Scramble(io.Bits(1, 0) + 1));
}

// The counters are the result and, for kBernoulli, input 0.
struct DrawElement {
  using Usual = FixedTypes<1>;
  enum Law : int { kUniform, kNormal, kBernoulli };

  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    const uint64_t now = KeyNow(io, key);
    double value = Draw(now, 2 * at.of[0]);
    if (law == kBernoulli) value = value < io.Real(0, at.of[1]) ? 1 : 0;
    if (law == kNormal) {
      // Box and Muller's transform.
      value = sqrt(-2 * log(1 - value)) * cos(2 * M_PI * Draw(now, 2 * at.of[0] + 1));
    }
    value = shift + scale * value;
    io.SetReal(kResult, at.of[0], value > most ? most : value);
  }

  uint64_t key = 0;
  Law law = kUniform;
  double shift = 0;
  double scale = 1;
  double most = INFINITY;
};

// Multinomial, in two passes: running sums of each row's weights go to scratch, and each sample
// bisects them. The counters are the result, the row of input 0, and the row in scratch.
struct DrawClass {
  template <class Io>
  BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const {
    double* const sums = static_cast<double*>(io.scratch()) + at.of[2];
    if (!samples) return Sum(io, at.of[1], sums);
    Sample(io, at.of[0], sums);
  }

  template <class Io>
  BRAID_HOST_DEVICE void Sample(const Io& io, int64_t sample, const double* sums) const {
    const double target = Draw(KeyNow(io, key), sample) * sums[classes - 1];
    int64_t low = 0;
    for (int64_t left = classes; left > 1; left -= left / 2) {
      low += sums[low + left / 2 - 1] > target ? 0 : left / 2;
    }
    io.SetBits(kResult, sample, low);
  }

  // A NaN has no weight, and the largest logit has 1 even if it is infinite.
  template <class Io>
  BRAID_HOST_DEVICE void Sum(const Io& io, int64_t row, double* sums) const {
    double peak = -INFINITY;
    for (int64_t i = 0; i < classes; ++i) peak = fmax(peak, io.Real(0, row + i * stride));
    double sum = 0;
    for (int64_t i = 0; i < classes; ++i) {
      const double logit = io.Real(0, row + i * stride);
      if (logit <= peak) sum += logit == peak ? 1 : exp(logit - peak);
      sums[i] = sum;
    }
  }

  uint64_t key = 0;
  int64_t classes = 1;
  int64_t stride = 0;
  bool samples = false;  // Whether this is the second pass.
};

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_BODIES_RANDOM_H_
