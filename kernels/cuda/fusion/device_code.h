// What every fused kernel is made of. Its text, after that of the portable headers, begins each
// generated source, so it keeps to C++17 and includes nothing else. The host can call all of it.

#ifndef BRAID_KERNELS_CUDA_FUSION_DEVICE_CODE_H_
#define BRAID_KERNELS_CUDA_FUSION_DEVICE_CODE_H_

#include "kernels/portable/functors.h"

#ifdef __CUDACC__
#define BRAID_UNROLL _Pragma("unroll")
#else
#define BRAID_UNROLL
#endif

namespace braid::cuda::fusion {

#ifdef __CUDACC_RTC__
using portable::int64_t;
using portable::uint32_t;
using portable::uint64_t;
#endif

using engine::BFloat16;
using engine::BitCast;
using engine::Float16;
using engine::Widened;

// The rules of Cast, from a built-in type.
template <class To, class From>
BRAID_HOST_DEVICE To Narrow(From x) {
  if constexpr (!engine::kIsHalf<To>) {
    return portable::Convert<To>(x);
  } else if constexpr (portable::kIsFloat<From>) {
    return To::Round(x);
  } else {
    return To::Round(static_cast<float>(x));
  }
}

// The operators that have no portable functor. The rounding of a step's result does all of Cast.
struct Cast {
  template <class T>
  BRAID_HOST_DEVICE T operator()(T x) const {
    return x;
  }
};

struct Where {
  template <class T>
  BRAID_HOST_DEVICE T operator()(bool condition, T a, T b) const {
    return condition ? a : b;
  }
};

// Operands that are neither both float nor both integers meet in double, and round once from there.
struct Pow : portable::Pow {
  template <class T, class E>
  BRAID_HOST_DEVICE auto operator()(T base, E exponent) const {
    if constexpr (portable::kSame<T, E> || (portable::kIsInteger<T> && portable::kIsInteger<E>)) {
      return portable::Pow{}(base, exponent);
    } else {
      return portable::Pow{}(static_cast<double>(base), static_cast<double>(exponent));
    }
  }
};

// One step on one element. It rounds as if the result went to memory.
template <class Out, class Functor, class... In>
BRAID_HOST_DEVICE Out Evaluate(const Functor& functor, [[maybe_unused]] bool& divided_by_zero,
                               In... x) {
  if constexpr (sizeof...(In) == 2) divided_by_zero |= Functor::DividesByZero(Widened(x)...);
  return Narrow<Out>(functor(Widened(x)...));
}

inline constexpr int kMaxOperands = 9;
inline constexpr int kMaxAxes = 8;

// A kernel's one parameter, which holds all that depends on shapes. Operand 0 is the output, and
// axis 0 the innermost. An item is up to a kernel's width of neighbours along that axis.
struct Args {
  struct Axis {
    int64_t extent;
    int64_t strides[kMaxOperands];
  };

  void* data[kMaxOperands];  // The elements whose indices are all 0.
  uint32_t* fault_word;      // See engine::FaultSink.
  uint32_t fault_code;
  int rank;  // At least 1.
  int64_t items;
  Axis axes[kMaxAxes];
};

// Where an item begins in each operand, and how many elements it has.
struct Site {
  int64_t offsets[kMaxOperands];
  int count;
};

BRAID_HOST_DEVICE inline Site Locate(const Args& args, int width, int64_t item) {
  Site site = {};
  for (int axis = 0; axis < args.rank; ++axis) {
    const int64_t extent = args.axes[axis].extent;
    const int64_t steps = axis == 0 ? (extent + width - 1) / width : extent;
    const int64_t outer = axis + 1 < args.rank ? item / steps : 0;
    int64_t index = item - outer * steps;
    if (axis == 0) {
      index *= width;
      site.count = extent - index < width ? static_cast<int>(extent - index) : width;
    }
    BRAID_UNROLL
    for (int i = 0; i < kMaxOperands; ++i) site.offsets[i] += index * args.axes[axis].strides[i];
    item = outer;
  }
  return site;
}

template <class T>
inline constexpr bool kIsBool = false;
template <>
inline constexpr bool kIsBool<bool> = true;

// An item's elements. The alignment is what lets one instruction move them all.
template <class T, int kWidth>
struct alignas(sizeof(T) * kWidth < 16 ? sizeof(T) * kWidth : 16) Pack {
  T of[kWidth];
};

// Settled for each access, so that one kernel serves any extent, offset and pointer.
template <int kWidth, class T>
BRAID_HOST_DEVICE bool IsWholePack(const T* first, int64_t stride, int count) {
  return stride == 1 && count == kWidth &&
         reinterpret_cast<uint64_t>(first) % alignof(Pack<T, kWidth>) == 0;
}

// A short item repeats its last element, so the spare lanes divide by zero only if that one does.
template <class T, int kWidth>
BRAID_HOST_DEVICE Pack<T, kWidth> LoadAsIs(const Args& args, const Site& site, int operand) {
  const T* first = static_cast<const T*>(args.data[operand]) + site.offsets[operand];
  const int64_t stride = args.axes[0].strides[operand];
  if (IsWholePack<kWidth>(first, stride, site.count)) {
    return *reinterpret_cast<const Pack<T, kWidth>*>(first);
  }
  Pack<T, kWidth> pack;
  pack.of[0] = *first;
  BRAID_UNROLL
  for (int lane = 1; lane < kWidth; ++lane) {
    pack.of[lane] = stride != 0 && lane < site.count ? first[lane * stride] : pack.of[lane - 1];
  }
  return pack;
}

template <class T, int kWidth>
BRAID_HOST_DEVICE Pack<T, kWidth> Load(const Args& args, const Site& site, int operand) {
  if constexpr (kIsBool<T>) {
    // A caller's bools may be any bytes.
    const Pack<unsigned char, kWidth> bytes = LoadAsIs<unsigned char, kWidth>(args, site, operand);
    Pack<bool, kWidth> pack;
    BRAID_UNROLL
    for (int lane = 0; lane < kWidth; ++lane) pack.of[lane] = bytes.of[lane] != 0;
    return pack;
  } else {
    return LoadAsIs<T, kWidth>(args, site, operand);
  }
}

// The output is dense. It may lie exactly over an input, since an item's loads come first.
template <class T, int kWidth>
BRAID_HOST_DEVICE void Store(const Args& args, const Site& site, const Pack<T, kWidth>& pack) {
  T* first = static_cast<T*>(args.data[0]) + site.offsets[0];
  if (IsWholePack<kWidth>(first, 1, site.count)) {
    *reinterpret_cast<Pack<T, kWidth>*>(first) = pack;
    return;
  }
  BRAID_UNROLL
  for (int lane = 0; lane < kWidth; ++lane) {
    if (lane < site.count) first[lane] = pack.of[lane];
  }
}

template <class Out, class Functor, int kWidth, class... In>
BRAID_HOST_DEVICE Pack<Out, kWidth> Apply(const Functor& functor, bool& divided_by_zero,
                                          const Pack<In, kWidth>&... x) {
  Pack<Out, kWidth> result;
  BRAID_UNROLL
  for (int lane = 0; lane < kWidth; ++lane) {
    result.of[lane] = Evaluate<Out>(functor, divided_by_zero, x.of[lane]...);
  }
  return result;
}

}  // namespace braid::cuda::fusion

#endif  // BRAID_KERNELS_CUDA_FUSION_DEVICE_CODE_H_
