// Vector loads and stores, for the classes of element.h.

#ifndef BRAID_KERNELS_CUDA_BODIES_PACK_H_
#define BRAID_KERNELS_CUDA_BODIES_PACK_H_

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/bodies/element.h"

namespace braid::cuda {

inline constexpr int kPackSize = 4;

// No access is wider than 16 bytes.
BRAID_HOST_DEVICE constexpr size_t PackAlignment(size_t element_bytes) {
  return element_bytes < 4 ? kPackSize * element_bytes : 16;
}

template <class T>
struct alignas(PackAlignment(sizeof(T))) Pack {
  T of[kPackSize];
};

// Written out, so that a pack stays in registers whatever nvcc chooses to unroll.
template <class T, class Generator>
BRAID_HOST_DEVICE Pack<T> MakePack(Generator element) {
  return {{element(0), element(1), element(2), element(3)}};
}

template <class Stored>
BRAID_HOST_DEVICE Pack<Stored>& PackAt(const Operand& operand, int64_t offset) {
  Stored* first = static_cast<Stored*>(operand.data) + offset;
#ifndef __CUDA_ARCH__
  // A GPU faults on a misaligned access, so the host must not forgive one.
  if (reinterpret_cast<uintptr_t>(first) % alignof(Pack<Stored>) != 0) __builtin_trap();
#endif
  return *reinterpret_cast<Pack<Stored>*>(first);
}

template <class T, class Stored, class... Others>
BRAID_HOST_DEVICE Pack<T> LoadPack(SeenAs<T, Stored, Others...> /*elements*/,
                                   const Operand& operand, int64_t offset) {
  if constexpr (sizeof...(Others) > 0) {
    if (operand.element != kElementOf<Stored>) {
      return LoadPack(SeenAs<T, Others...>{}, operand, offset);
    }
  }
  const Pack<Stored> stored = PackAt<Stored>(operand, offset);
  return MakePack<T>([&](int i) { return ConvertElement<T>(stored.of[i]); });
}

template <class T, class Stored, class... Others>
BRAID_HOST_DEVICE void StorePack(SeenAs<T, Stored, Others...> /*elements*/, const Operand& operand,
                                 int64_t offset, const Pack<T>& pack) {
  if constexpr (sizeof...(Others) > 0) {
    if (operand.element != kElementOf<Stored>) {
      return StorePack(SeenAs<T, Others...>{}, operand, offset, pack);
    }
  }
  PackAt<Stored>(operand, offset) =
      MakePack<Stored>([&](int i) { return ConvertElement<Stored>(pack.of[i]); });
}

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_PACK_H_
