// Turns a function of float32 vectors into a MapFunction.

// Highway's include guard, which lets the file in once for each target.
#if defined(BRAID_KERNELS_CPU_SIMD_MAP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_KERNELS_CPU_SIMD_MAP_INL_H_
#undef BRAID_KERNELS_CPU_SIMD_MAP_INL_H_
#else
#define BRAID_KERNELS_CPU_SIMD_MAP_INL_H_
#endif

#include <array>
#include <cstdint>
#include <utility>

#include "kernels/cpu/simd/map.h"
#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {

using Mask = hn::Mask<Floats>;
using Bytes = hn::Rebind<uint8_t, Floats>;

// A vector's worth of elements with any stride, padded with zeros.
template <class T>
HWY_NOINLINE void Collect(const T* from, int64_t stride, int64_t count, T* lanes) {
  for (int64_t i = 0; i < kLanes; ++i) lanes[i] = i < count ? from[i * stride] : T{0};
}

// One input of a row. Every stride gets the same arithmetic, so layouts do not change results.
template <class D>
class Source {
 public:
  using T = hn::TFromD<D>;

  HWY_INLINE Source(const MapRow& row, int index)
      : data_(reinterpret_cast<const T*>(row.inputs[index])), stride_(row.strides[index]) {}

  HWY_INLINE bool IsPlain() const { return stride_ == 0 || stride_ == 1; }

  // The whole vectors of a plain source, with no test for each.
  struct Cursor {
    HWY_INLINE hn::Vec<D> Next() { return hn::LoadU(D(), std::exchange(next, next + step)); }

    const T* next;
    int64_t step;
  };

  // A repeated element goes into `lanes`.
  HWY_INLINE Cursor Vectors(T* lanes) const {
    if (stride_ == 0) hn::StoreU(hn::Set(D(), *data_), D(), lanes);
    return {stride_ == 0 ? lanes : data_, stride_ * kLanes};
  }

  HWY_INLINE hn::Vec<D> Load(int64_t first, int64_t count) const {
    if (HWY_LIKELY(stride_ == 1 && count >= kLanes)) return hn::LoadU(D(), data_ + first);
    if (stride_ == 0) return hn::Set(D(), *data_);
    if (stride_ == 1) return hn::LoadN(D(), data_ + first, count);
    T lanes[kLanes];
    Collect(data_ + first * stride_, stride_, count, lanes);
    return hn::LoadU(D(), lanes);
  }

 private:
  const T* data_;
  int64_t stride_;
};

HWY_INLINE void Put(Vec v, std::byte* output, int64_t first, int64_t count) {
  StoreUpTo(v, reinterpret_cast<float*>(output) + first, count);
}

template <class Function, class... Sources>
HWY_INLINE bool Apply(const MapRow& row, const Function function, const Sources... sources) {
  std::byte* const output = row.output;
  int64_t i = 0;
  if (row.count >= 2 * kLanes && (sources.IsPlain() && ...)) {
    i = row.count - row.count % kLanes;
    [&function, output, end = i](auto... cursors) HWY_ATTR {
#pragma GCC unroll 2
      for (int64_t at = 0; at < end; at += kLanes)
        Put(function(cursors.Next()...), output, at, kLanes);
    }(sources.Vectors(std::array<typename Sources::T, kLanes>().data())...);
  }
  for (int64_t left = row.count - i; left > 0; i += kLanes, left -= kLanes) {
    Put(function(sources.Load(i, left)...), output, i, left);
  }
  return true;
}

template <auto kFunction>
bool Unary(const MapRow& row) {
  return Apply(
      row, [](Vec x) HWY_ATTR __attribute__((always_inline)) { return kFunction(x); },
      Source<Floats>(row, 0));
}

template <auto kFunction>
bool Binary(const MapRow& row) {
  return Apply(
      row, [](Vec a, Vec b) HWY_ATTR __attribute__((always_inline)) { return kFunction(a, b); },
      Source<Floats>(row, 0), Source<Floats>(row, 1));
}

}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // BRAID_KERNELS_CPU_SIMD_MAP_INL_H_
