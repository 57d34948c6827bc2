// The float32 loops of the gradient operators, over one contiguous row.

#ifndef BRAID_KERNELS_CPU_SIMD_GRADIENTS_H_
#define BRAID_KERNELS_CPU_SIMD_GRADIENTS_H_

#include <cstdint>
#include <string_view>

namespace braid::cpu::simd {

struct GradientRow {
  int64_t count = 0;
  const float* g = nullptr;
  const float* x = nullptr;  // Softmax has its result here.
  const float* scale = nullptr;
  float epsilon = 0;
  float* result = nullptr;  // It may be g or x.
  // Rows that are added to, with room for whole vectors. The first takes the result, and may be
  // null. LayerNormalization alone has the others, which take g times the normalized x, and g.
  float* sums[3] = {};
};

using GradientFunction = void (*)(const GradientRow& row);

// Null if the operator has none.
GradientFunction FindGradient(std::string_view op);

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_GRADIENTS_H_
