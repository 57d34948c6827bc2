// The C++ types that store elements, and how the plain loops read and write them.

#ifndef BRAID_KERNELS_CPU_ELEMENT_H_
#define BRAID_KERNELS_CPU_ELEMENT_H_

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "engine/core/dtype.h"
#include "kernels/portable/dispatch.h"

namespace braid::cpu {

// The 16-bit floats are storage only. Rounding is to the nearest, with ties to even, in one step.
struct Float16 {
  static Float16 Round(double x);
  float Widen() const;

  uint16_t bits;
};

struct BFloat16 {
  static BFloat16 Round(double x);
  float Widen() const;

  uint16_t bits;
};

template <class T>
portable::ComputeType<T> Load(const std::byte* data, int64_t index) {
  if constexpr (std::is_same_v<T, bool>) {
    return data[index] != std::byte{0};  // A caller's bools may be any bytes.
  } else if constexpr (std::is_arithmetic_v<T>) {
    return reinterpret_cast<const T*>(data)[index];
  } else {
    return reinterpret_cast<const T*>(data)[index].Widen();
  }
}

// Converts by the rules of Cast.
template <class T, class From>
void Store(From value, std::byte* data, int64_t index) {
  if constexpr (std::is_arithmetic_v<T>) {
    reinterpret_cast<T*>(data)[index] = portable::Convert<T>(value);
  } else {
    reinterpret_cast<T*>(data)[index] = T::Round(static_cast<double>(value));
  }
}

// The type in which plain loops add up elements stored as T. Integer sums wrap around.
template <class T>
using SumType = std::conditional_t<!std::is_integral_v<T>, double,
                                   std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>;

// Returns `visit(std::type_identity<T>{})` for the type that stores `dtype`.
template <class Visitor>
auto VisitType(DType dtype, Visitor visit) {
  return portable::VisitDType<Float16, BFloat16>(dtype, visit);
}

// The same for a type that is known to be a float.
template <class Visitor>
auto VisitFloatType(DType dtype, Visitor visit) {
  if (dtype == kFloat16) return visit(std::type_identity<Float16>{});
  if (dtype == kBFloat16) return visit(std::type_identity<BFloat16>{});
  if (dtype == kFloat64) return visit(std::type_identity<double>{});
  return visit(std::type_identity<float>{});
}

// The same for loops that only move elements, with the unsigned integer of the same size.
template <class Visitor>
auto VisitBits(DType dtype, Visitor visit) {
  const int size = DTypeSize(dtype);
  if (size == 1) return visit(std::type_identity<uint8_t>{});
  if (size == 2) return visit(std::type_identity<uint16_t>{});
  if (size == 4) return visit(std::type_identity<uint32_t>{});
  return visit(std::type_identity<uint64_t>{});
}

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_ELEMENT_H_
