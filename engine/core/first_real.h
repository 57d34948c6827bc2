#ifndef BRAID_ENGINE_CORE_FIRST_REAL_H_
#define BRAID_ENGINE_CORE_FIRST_REAL_H_

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "braid/tensor.h"

namespace braid::engine {

// The first element of a row-major host tensor of any float type.
inline double FirstReal(const Tensor& tensor) {
  if (tensor.dtype() == kFloat64) return tensor.values<double>()[0];
  if (tensor.dtype() == kFloat32) return tensor.values<float>()[0];
  const uint32_t bits = *static_cast<const uint16_t*>(tensor.data());
  if (tensor.dtype() == kBFloat16) return std::bit_cast<float>(bits << 16);
  const int exponent = static_cast<int>(bits >> 10 & 31);
  const double fraction = bits & 1023;
  double size =
      exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  if (exponent == 31) {
    using Limits = std::numeric_limits<double>;
    size = fraction == 0 ? Limits::infinity() : Limits::quiet_NaN();
  }
  return bits >> 15 != 0 ? -size : size;
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_FIRST_REAL_H_
