#ifndef BRAID_ENGINE_CORE_FIRST_REAL_H_
#define BRAID_ENGINE_CORE_FIRST_REAL_H_

#include <bit>
#include <cmath>
#include <cstdint>

#include "braid/tensor.h"

namespace braid::engine {

// The value of a float16 or a bfloat16.
inline float DecodeHalf(DType dtype, uint32_t bits) {
  if (dtype == kBFloat16) return std::bit_cast<float>(bits << 16);
  const uint32_t size = (bits & 0x7fff) << 13;
  // The product moves the exponent's bias from 15 to 127.
  const float finite = std::bit_cast<float>(size) * 0x1p112F;
  const uint32_t magnitude = finite < 0x1p16F ? std::bit_cast<uint32_t>(finite) : size | 0x7f800000;
  return std::bit_cast<float>(magnitude | (bits & 0x8000) << 16);
}

// The first element of a row-major host tensor of any float type.
inline double FirstReal(const Tensor& tensor) {
  if (tensor.dtype() == kFloat64) return tensor.values<double>()[0];
  if (tensor.dtype() == kFloat32) return tensor.values<float>()[0];
  return DecodeHalf(tensor.dtype(), *static_cast<const uint16_t*>(tensor.data()));
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_FIRST_REAL_H_
