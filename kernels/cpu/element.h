// How the plain loops read and write elements.

#ifndef BRAID_KERNELS_CPU_ELEMENT_H_
#define BRAID_KERNELS_CPU_ELEMENT_H_

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "engine/core/dtype.h"
#include "engine/core/visit_type.h"
#include "kernels/portable/dispatch.h"

namespace braid::cpu {

using engine::BFloat16;
using engine::Float16;
using engine::VisitBits;
using engine::VisitFloatType;
using engine::VisitType;

template <class T>
portable::ComputeType<T> Load(const std::byte* data, int64_t index) {
  if constexpr (std::is_same_v<T, bool>) {
    return data[index] != std::byte{0};  // A caller's bools may be any bytes.
  } else {
    return engine::Widened(reinterpret_cast<const T*>(data)[index]);
  }
}

// Converts by the rules of Cast.
template <class T, class From>
void Store(From value, std::byte* data, int64_t index) {
  if constexpr (std::is_arithmetic_v<T>) {
    reinterpret_cast<T*>(data)[index] = portable::Convert<T>(value);
  } else if constexpr (std::is_same_v<From, float>) {
    reinterpret_cast<T*>(data)[index] = T::Round(value);
  } else {
    reinterpret_cast<T*>(data)[index] = T::Round(static_cast<double>(value));
  }
}

// The type in which plain loops add up elements stored as T. Integer sums wrap around.
template <class T>
using SumType = std::conditional_t<!std::is_integral_v<T>, double,
                                   std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>;

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_ELEMENT_H_
