#ifndef BRAID_KERNELS_CPU_SIMD_BOUNDS_H_
#define BRAID_KERNELS_CPU_SIMD_BOUNDS_H_

#include <limits>

namespace braid::cpu::simd {

// Relu and Clip, which a kernel applies in registers. A NaN stays NaN.
struct Bounds {
  static constexpr float kNone = std::numeric_limits<float>::infinity();

  bool any() const { return low != -kNone || high != kNone; }

  float low = -kNone;
  float high = kNone;
};

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_BOUNDS_H_
