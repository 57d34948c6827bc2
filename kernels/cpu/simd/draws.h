// The costly arithmetic of random draws, in double as the generic kernels do it.

#ifndef BRAID_KERNELS_CPU_SIMD_DRAWS_H_
#define BRAID_KERNELS_CPU_SIMD_DRAWS_H_

#include <cstdint>

namespace braid::cpu::simd {

// Arrays of doubles have room for a multiple of this many.
inline constexpr int64_t kDrawLanes = 8;

struct DrawFunctions {
  // Box and Muller's transform of pairs in [0, 1), times `scale` and plus `shift`.
  void (*to_normal)(const double* radii, const double* turns, int64_t count, double scale,
                    double shift, float* y);
  // exp(logit - the largest). A NaN has no weight, and the largest has 1 even if it is infinite.
  void (*weigh_classes)(const float* logits, int64_t count, double* weights);
};

// Those of the widest instruction set that this processor has.
const DrawFunctions& Draws();

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_DRAWS_H_
