// The body of ReduceSum, ReduceMean, ReduceProd, ReduceMax and ReduceMin.

#ifndef BRAID_KERNELS_CUDA_BODIES_REDUCE_H_
#define BRAID_KERNELS_CUDA_BODIES_REDUCE_H_

#include "kernels/cuda/bodies/element.h"
#include "kernels/cuda/bodies/team.h"
#include "kernels/cuda/bodies/walk.h"
#include "kernels/portable/functors.h"

namespace braid::cuda {

enum class Fold { kSum, kProduct, kMax, kMin };

// The terms of each result are cut into `parts` runs of `part_length`, of which the last may be
// short. y is dense: all the results of one part, then those of the next.
struct ReduceArgs {
  Operand y;
  Operand x;
  Fold fold = Fold::kSum;
  int64_t divisor = 1;  // Of each total.
  TeamShape team;
  int64_t parts = 1;
  int64_t part_length = 0;
  Divisor results;
  Walk<1> kept;  // These two walk x.
  Walk<1> reduced;
};

template <class Class>
struct ReduceRows {
  using Args = ReduceArgs;
  using T = typename Class::Type;
  static constexpr bool kCooperates = true;

  template <class Thread>
  BRAID_HOST_DEVICE void operator()(const Thread& thread, const Args& args) const {
    const T identity = args.fold == Fold::kSum ? T{0}
                       : args.fold == Fold::kProduct
                           ? T{1}
                           : Class::Extreme(args.x.element, args.fold == Fold::kMin);
    const auto combine = [&](T a, T b) {
      if (args.fold == Fold::kSum) return portable::Add{}(a, b);
      if constexpr (!portable::kSame<T, bool>) {
        if (args.fold == Fold::kProduct) return portable::Mul{}(a, b);
      }
      return args.fold == Fold::kMax ? portable::Max{}(a, b) : portable::Min{}(a, b);
    };
    const int64_t rows = args.parts * args.results.value;
    ForEachRow(thread, args.team, rows, [&](const Team<Thread>& team, int64_t row) {
      int64_t part = row;
      const int64_t start = args.kept.At(args.results.Split(part)).of[0];
      const int64_t first = part * args.part_length;
      const int64_t terms = portable::Min{}(args.part_length, args.reduced.size - first);
      T total = team.Reduce(terms, identity, combine, [&](int64_t term) {
        return Class::Load(args.x, start + args.reduced.At(first + term).of[0]);
      });
      if (!team.leads()) return;
      if constexpr (!portable::kSame<T, bool>) {
        if (args.divisor != 1) total = portable::Div{}(total, static_cast<T>(args.divisor));
      }
      Class::Store(args.y, row, total);
    });
  }
};

// Calls `visit(Class{})` for each class that is reduced. Floats are summed in double.
template <class Visitor>
void ForEachReducedClass(Visitor visit) {
  visit(Reals{});
  visit(Signed{});
  visit(Unsigned{});
  visit(Bools{});
}

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_BODIES_REDUCE_H_
