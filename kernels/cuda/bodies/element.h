// Loads and stores whose element type is settled at run time. One kernel serves a whole class of
// types by computing in the widest of them: the branch is the same in every thread, and there are
// a fifth as many kernels to compile and ship.

#ifndef BRAID_KERNELS_CUDA_BODIES_ELEMENT_H_
#define BRAID_KERNELS_CUDA_BODIES_ELEMENT_H_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "kernels/portable/operand.h"
#include "kernels/portable/scalar.h"

namespace braid::portable {

// These kernels use CUDA's own 16-bit types, which tensor cores and cuBLAS take.
template <>
inline constexpr Element kElementOf<__half> = kElementOf<engine::Float16>;
template <>
inline constexpr Element kElementOf<__nv_bfloat16> = kElementOf<engine::BFloat16>;

}  // namespace braid::portable

namespace braid::cuda {

using portable::Element;
using portable::kElementOf;
using portable::Operand;

// portable::Convert, extended to the 16-bit floats.
template <class To, class From>
BRAID_HOST_DEVICE To ConvertElement(From x) {
  using portable::kSame;
  if constexpr (kSame<From, __half>) {
    return ConvertElement<To>(__half2float(x));
  } else if constexpr (kSame<From, __nv_bfloat16>) {
    return ConvertElement<To>(__bfloat162float(x));
  } else if constexpr (kSame<To, __half> && kSame<From, double>) {
    return __double2half(x);
  } else if constexpr (kSame<To, __half>) {
    return __float2half(static_cast<float>(x));
  } else if constexpr (kSame<To, __nv_bfloat16> && kSame<From, double>) {
    return __double2bfloat16(x);
  } else if constexpr (kSame<To, __nv_bfloat16>) {
    return __float2bfloat16(static_cast<float>(x));
  } else {
    return portable::Convert<To>(x);
  }
}

// Elements stored as one of the listed types, seen as a T.
template <class T, class Stored, class... Others>
struct SeenAs {
  using Type = T;

  static constexpr bool Holds(Element element) {
    return ((element == kElementOf<Stored>) || ... || (element == kElementOf<Others>));
  }

  BRAID_HOST_DEVICE static T Load(const Operand& operand, int64_t offset) {
    if constexpr (sizeof...(Others) > 0) {
      if (operand.element != kElementOf<Stored>) return SeenAs<T, Others...>::Load(operand, offset);
    }
    if constexpr (portable::kSame<Stored, bool>) {
      // A caller's bools may be any bytes.
      return ConvertElement<T>(static_cast<const uint8_t*>(operand.data)[offset] != 0);
    } else {
      return ConvertElement<T>(static_cast<const Stored*>(operand.data)[offset]);
    }
  }

  BRAID_HOST_DEVICE static void Store(const Operand& operand, int64_t offset, T value) {
    if constexpr (sizeof...(Others) > 0) {
      if (operand.element != kElementOf<Stored>) {
        return SeenAs<T, Others...>::Store(operand, offset, value);
      }
    }
    static_cast<Stored*>(operand.data)[offset] = ConvertElement<Stored>(value);
  }

  // The highest or the lowest value of a stored type. Those of floats are infinite.
  BRAID_HOST_DEVICE static T Extreme([[maybe_unused]] Element element, bool highest) {
    if constexpr (portable::kIsFloat<T>) {
      return static_cast<T>(highest ? INFINITY : -INFINITY);
    } else if constexpr (portable::kSame<T, bool>) {
      return highest;
    } else {
      if constexpr (sizeof...(Others) > 0) {
        if (element != kElementOf<Stored>) return SeenAs<T, Others...>::Extreme(element, highest);
      }
      return highest ? T{portable::kHighest<Stored>} : T{portable::kLowest<Stored>};
    }
  }
};

// The classes. Integer results wrap around when stored, as they would have in the narrow type.
using Floats = SeenAs<float, float, __half, __nv_bfloat16>;
using Doubles = SeenAs<double, double>;
using Signed = SeenAs<int64_t, int64_t, int32_t, int16_t, int8_t>;
using Unsigned = SeenAs<uint64_t, uint32_t, uint16_t, uint64_t, uint8_t>;
using Bools = SeenAs<bool, bool>;

// Every float, for long sums.
using Reals = SeenAs<double, float, __half, __nv_bfloat16, double>;
// For moving elements of any type, each named as the unsigned integer of its size.
using Bits = SeenAs<uint64_t, uint32_t, uint16_t, uint8_t, uint64_t>;

// Every type, converted by the rules of Cast.
template <class T>
using AnyAs = SeenAs<T, float, __half, __nv_bfloat16, double, int64_t, int32_t, int16_t, int8_t,
                     uint64_t, uint32_t, uint16_t, uint8_t, bool>;

// Calls `visit(Class{})` for each class, or for those of floating point.
template <class Visitor>
void ForEachFloatClass(Visitor visit) {
  visit(Floats{});
  visit(Doubles{});
}

template <class Visitor>
void ForEachClass(Visitor visit) {
  ForEachFloatClass(visit);
  visit(Signed{});
  visit(Unsigned{});
  visit(Bools{});
}

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_ELEMENT_H_
