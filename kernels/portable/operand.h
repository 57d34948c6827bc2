// A kernel's argument whose element type is settled at run time.

#ifndef BRAID_KERNELS_PORTABLE_OPERAND_H_
#define BRAID_KERNELS_PORTABLE_OPERAND_H_

#include "kernels/portable/scalar.h"

namespace braid::portable {

// The floats come first.
enum class ElementKind : int { kFloat, kBrainFloat, kSigned, kUnsigned, kBoolean };

// Names a stored type: its kind and its size, in one number that one comparison tests.
enum class Element : int {};

BRAID_HOST_DEVICE constexpr Element MakeElement(ElementKind kind, int size) {
  return static_cast<Element>(static_cast<int>(kind) << 4 | size);
}

template <class T>
inline constexpr Element kElementOf = MakeElement(kIsFloat<T>    ? ElementKind::kFloat
                                                  : kIsSigned<T> ? ElementKind::kSigned
                                                                 : ElementKind::kUnsigned,
                                                  sizeof(T));
template <>
inline constexpr Element kElementOf<bool> = MakeElement(ElementKind::kBoolean, 1);
template <>
inline constexpr Element kElementOf<engine::Float16> = MakeElement(ElementKind::kFloat, 2);
template <>
inline constexpr Element kElementOf<engine::BFloat16> = MakeElement(ElementKind::kBrainFloat, 2);

struct Operand {
  BRAID_HOST_DEVICE ElementKind kind() const {
    return static_cast<ElementKind>(static_cast<int>(element) >> 4);
  }
  // Of an element, in bytes.
  BRAID_HOST_DEVICE int size() const { return static_cast<int>(element) & 15; }

  void* data = nullptr;  // The element whose indices are all 0. Null when omitted.
  Element element = {};
};

}  // namespace braid::portable

#endif  // BRAID_KERNELS_PORTABLE_OPERAND_H_
