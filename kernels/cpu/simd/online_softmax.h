#ifndef BRAID_KERNELS_CPU_SIMD_ONLINE_SOFTMAX_H_
#define BRAID_KERNELS_CPU_SIMD_ONLINE_SOFTMAX_H_

#include <cstdint>
#include <limits>

namespace braid::cpu::simd {

// A softmax that sees its scores a span at a time.
struct RunningSoftmax {
  float peak = -std::numeric_limits<float>::max();
  float sum = 0;  // Of the weights, which are 1 at the peak.
};

struct OnlineSoftmaxFunctions {
  // Turns the scores from `begin` up to `end` into weights, and the rest of `count` into zeros. It
  // writes whole vectors. `mixed` holds what the earlier weights gave, and follows the new peak.
  void (*advance)(float* scores, int64_t count, int64_t begin, int64_t end, RunningSoftmax& running,
                  float* mixed, int64_t width);
  // y = x * factor + y * kept, where 0 keeps nothing.
  void (*blend)(const float* x, float factor, float* y, float kept, int64_t count);
};

// Those of the widest instruction set that this processor has.
const OnlineSoftmaxFunctions& OnlineSoftmax();

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_ONLINE_SOFTMAX_H_
