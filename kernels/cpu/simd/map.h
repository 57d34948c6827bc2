// Element-wise operators over one row of elements.

#ifndef BRAID_KERNELS_CPU_SIMD_MAP_H_
#define BRAID_KERNELS_CPU_SIMD_MAP_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "kernels/cpu/simd/bounds.h"

namespace braid::cpu {

inline constexpr int kMaxMapInputs = 3;

struct MapRow {
  int64_t count = 0;
  std::byte* output = nullptr;  // Contiguous. It may be one of the inputs.
  std::array<const std::byte*, kMaxMapInputs> inputs = {};
  std::array<int64_t, kMaxMapInputs> strides = {};  // Of the inputs, in elements.
  // Of LeakyRelu and Elu. HardSigmoid is alpha x + beta within the bounds, and Clip has only those.
  float alpha = 0;
  float beta = 0;
  simd::Bounds bounds = {};
};

// Returns false if an integer was divided by zero.
using MapFunction = bool (*)(const MapRow& row);

namespace simd {

// The float32 form of a portable functor, or of Where, Clip, Silu, HardSigmoid or HardSwish. Null
// if there is none.
MapFunction FindMap(std::string_view name);
// The same for the trigonometric and hyperbolic functions, Elu, Softplus and Pow.
MapFunction FindElementaryMap(std::string_view name);

}  // namespace simd
}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_SIMD_MAP_H_
