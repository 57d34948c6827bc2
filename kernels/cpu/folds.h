// Ways to combine elements stored as T into one, for reductions and pooling.

#ifndef BRAID_KERNELS_CPU_FOLDS_H_
#define BRAID_KERNELS_CPU_FOLDS_H_

#include <limits>

#include "kernels/cpu/element.h"
#include "kernels/portable/functors.h"

namespace braid::cpu {

template <class T>
struct SumFold {
  using Total = SumType<T>;
  static constexpr Total kIdentity = 0;
  static Total Combine(Total a, Total b) { return portable::Add{}(a, b); }
};

template <class T>
struct ProductFold {
  using Total = SumType<T>;
  static constexpr Total kIdentity = 1;
  static Total Combine(Total a, Total b) { return portable::Mul{}(a, b); }
};

template <class T>
struct MaxFold {
  using Total = portable::ComputeType<T>;
  using Limits = std::numeric_limits<Total>;
  static constexpr Total kIdentity = [] {
    if constexpr (Limits::has_infinity) return -Limits::infinity();
    return Limits::lowest();
  }();
  static Total Combine(Total a, Total b) { return portable::Max{}(a, b); }
};

template <class T>
struct MinFold {
  using Total = portable::ComputeType<T>;
  using Limits = std::numeric_limits<Total>;
  static constexpr Total kIdentity = Limits::has_infinity ? Limits::infinity() : Limits::max();
  static Total Combine(Total a, Total b) { return portable::Min{}(a, b); }
};

}  // namespace braid::cpu

#endif  // BRAID_KERNELS_CPU_FOLDS_H_
