// The body of a RankReduction.

#ifndef BRAID_KERNELS_CUDA_BODIES_RANKS_H_
#define BRAID_KERNELS_CUDA_BODIES_RANKS_H_

#include "kernels/cuda/bodies/element.h"
#include "kernels/cuda/bodies/reduce.h"
#include "kernels/cuda/bodies/warp.h"
#include "kernels/portable/functors.h"

namespace braid::cuda {

struct RankArgs {
  Operand y;
  Operand x;  // A dense part of `count` elements for each rank.
  Fold fold = Fold::kSum;
  bool mean = false;
  int ranks = 1;
  int64_t count = 0;
};

template <class Class>
struct ReduceRanks {
  using Args = RankArgs;
  using T = typename Class::Type;

  // Sums quotients and remainders apart, so that nothing overflows. Rounds toward zero.
  BRAID_HOST_DEVICE static T IntegerMean(const Args& args, int64_t i) {
    const auto ranks = static_cast<T>(args.ranks);
    T mean = 0;
    T rest = 0;
    for (int rank = 0; rank < args.ranks; ++rank) {
      const T x = Class::Load(args.x, rank * args.count + i);
      mean += x / ranks;
      rest += x % ranks;
    }
    mean += rest / ranks;
    if constexpr (portable::kIsSigned<T>) {
      if (mean > 0 && rest % ranks < 0) return mean - 1;
      if (mean < 0 && rest % ranks > 0) return mean + 1;
    }
    return mean;
  }

  BRAID_HOST_DEVICE static T Combine(const Args& args, int64_t i) {
    if constexpr (!portable::kIsFloat<T>) {
      if (args.mean) return IntegerMean(args, i);
    }
    T total = Class::Load(args.x, i);
    for (int rank = 1; rank < args.ranks; ++rank) {
      const T x = Class::Load(args.x, rank * args.count + i);
      total = args.fold == Fold::kSum   ? portable::Add{}(total, x)
              : args.fold == Fold::kMax ? portable::Max{}(total, x)
                                        : portable::Min{}(total, x);
    }
    return args.mean ? total / static_cast<T>(args.ranks) : total;
  }

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    ForEachItem(thread, args.count, [&](int64_t i) { Class::Store(args.y, i, Combine(args, i)); });
  }
};

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_RANKS_H_
