// Element-wise operators on other types than float32, and the comparisons. These are null where a
// plain loop has to serve.

#ifndef BRAID_KERNELS_CPU_SIMD_TYPED_H_
#define BRAID_KERNELS_CPU_SIMD_TYPED_H_

#include <string_view>

#include "engine/core/dtype.h"
#include "kernels/cpu/simd/map.h"

namespace braid::cpu::simd {

// For the name of a portable functor, or Where.
MapFunction FindTypedMap(std::string_view name, DType dtype);
MapFunction FindCastMap(DType from, DType to);

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_TYPED_H_
