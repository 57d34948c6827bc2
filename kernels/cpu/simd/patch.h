#ifndef BRAID_KERNELS_CPU_SIMD_PATCH_H_
#define BRAID_KERNELS_CPU_SIMD_PATCH_H_

#include <cstdint>

namespace braid::cpu::simd {

// The pixels under a pooling window, each a row of channels. With no pixel, `rows` is 0.
template <class T>
struct PatchOf {
  const T* first = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  int64_t layers = 1;  // Only the float32 loops take more.
  int64_t layer_stride = 0;
};

using Patch = PatchOf<float>;

}  // namespace braid::cpu::simd

#endif  // BRAID_KERNELS_CPU_SIMD_PATCH_H_
