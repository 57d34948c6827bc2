#include "kernels/cpu/simd/shuffles.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/shuffles.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

template <class T>
void TransposeBytes(const std::byte* from, int64_t column_stride, int64_t rows, int64_t columns,
                    std::byte* to, int64_t row_stride) {
  Transpose(reinterpret_cast<const T*>(from), column_stride, rows, columns,
            reinterpret_cast<T*>(to), row_stride);
}

TransposeFunction Find(int64_t element_size) {
  return element_size == 1   ? TransposeBytes<uint8_t>
         : element_size == 2 ? TransposeBytes<uint16_t>
         : element_size == 4 ? TransposeBytes<float>
                             : TransposeBytes<uint64_t>;
}

}  // namespace
}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu::simd {

HWY_EXPORT(Find);

TransposeFunction FindTranspose(int64_t element_size) {
  return HWY_DYNAMIC_DISPATCH(Find)(element_size);
}

}  // namespace braid::cpu::simd
#endif
