// ReduceSum, ReduceMean, ReduceProd, ReduceMax and ReduceMin. One thread computes each result, in
// the order that the input lies in memory. Floats are summed and multiplied in double.

#include <algorithm>
#include <array>
#include <type_traits>
#include <vector>

#include "kernels/cpu/element.h"
#include "kernels/cpu/folds.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/rows/families.h"
#include "kernels/cpu/simd/rows.h"
#include "kernels/portable/layout.h"

namespace braid::cpu {
namespace {

using engine::Shape;
using engine::TensorDesc;

// The results that are in progress together.
constexpr int64_t kBlock = 512;
// Vectors do not pay on shorter rows.
constexpr int64_t kShortRow = 8;

struct Reduction {
  portable::Loop<2> kept;     // Over the result, which is dense, and the input.
  portable::Loop<1> reduced;  // Over the input.
  // Whether a kept axis is innermost, so that a row of the input feeds a row of results.
  bool across = false;
  bool mean = false;
  const simd::RowFunctions* vectors = nullptr;
};

using RowVisitor = absl::FunctionRef<void(int64_t offset, int64_t count)>;

// Out of line, since every fold of every type would otherwise hold a copy of the walk.
[[gnu::noinline]] void ForEachReducedRow(const Reduction& plan, RowVisitor visit) {
  ForEachRow(plan.reduced, 0, plan.reduced.size,
             [&](const auto& offsets, int64_t count) { visit(offsets.of[0], count); });
}

template <template <class> class Fold, class T>
struct Reducer {
  using Total = typename Fold<T>::Total;
  static constexpr bool kAdds = std::is_same_v<Fold<T>, SumFold<T>>;

  static Total FoldRow(const Reduction& plan, const std::byte* x, int64_t first, int64_t count) {
    const int64_t stride = plan.reduced.axes[0].strides[0];
    if constexpr (std::is_same_v<T, float> && !std::is_same_v<Fold<T>, ProductFold<T>>) {
      if (stride == 1 && count >= kShortRow) {
        const float* row = reinterpret_cast<const float*>(x) + first;
        if constexpr (kAdds) return plan.vectors->sum(row, count);
        constexpr bool kMax = std::is_same_v<Fold<T>, MaxFold<T>>;
        return (kMax ? plan.vectors->max : plan.vectors->min)(row, count);
      }
    }
    Total total = Fold<T>::kIdentity;
    for (int64_t i = 0; i < count; ++i) {
      total = Fold<T>::Combine(total, Load<T>(x, first + i * stride));
    }
    return total;
  }

  static void FoldAcross(const Reduction& plan, const std::byte* x, int64_t first, int64_t count,
                         Total* totals) {
    const int64_t stride = plan.kept.axes[0].strides[1];
    if constexpr (std::is_same_v<T, float> && kAdds) {
      if (stride == 1 && count >= kShortRow) {
        plan.vectors->accumulate(reinterpret_cast<const float*>(x) + first, totals, count);
        return;
      }
    }
    for (int64_t i = 0; i < count; ++i) {
      totals[i] = Fold<T>::Combine(totals[i], Load<T>(x, first + i * stride));
    }
  }

  // Computes up to kBlock results along the innermost kept axis.
  static void Block(const Reduction& plan, const engine::LaunchArgs& args,
                    portable::Offsets<2> first, int64_t results) {
    const std::byte* x = args.input(0);
    std::array<Total, kBlock> totals;
    std::fill_n(totals.begin(), results, Fold<T>::kIdentity);
    ForEachReducedRow(plan, [&](int64_t offset, int64_t count) {
      offset += first.of[1];
      if (plan.across) {
        for (int64_t i = 0; i < count; ++i) {
          FoldAcross(plan, x, offset + i * plan.reduced.axes[0].strides[0], results, totals.data());
        }
        return;
      }
      for (int64_t i = 0; i < results; ++i) {
        const Total part = FoldRow(plan, x, offset + i * plan.kept.axes[0].strides[1], count);
        totals[i] = Fold<T>::Combine(totals[i], part);
      }
    });
    for (int64_t i = 0; i < results; ++i) {
      if constexpr (kAdds) {
        if (plan.mean)
          totals[i] = portable::Div{}(totals[i], static_cast<Total>(plan.reduced.size));
      }
      Store<T>(totals[i], args.output(0), first.of[0] + i);
    }
  }
};

template <template <class> class Fold>
auto FindBlock(DType dtype) {
  return VisitType(dtype, []<class T>(std::type_identity<T>) { return &Reducer<Fold, T>::Block; });
}

}  // namespace

engine::KernelOr PrepareReduce(engine::PrepareContext& context, int threads) {
  const engine::Node& node = context.node();
  if (node.HasInput(1)) context.IgnoreInput(1);
  const TensorDesc x = context.input(0);
  const std::vector<int64_t>& axes = node.Ints("axes");
  const bool keep_dims = node.Int("keepdims") != 0;

  // The result keeps the input's order.
  Reduction plan{.mean = node.op == "ReduceMean", .vectors = &simd::Rows()};
  Shape result_order;
  const Shape order = portable::MemoryOrder(x);
  for (size_t position = order.size(); position-- > 0;) {
    const int64_t axis = order[position];
    const bool reduced = std::ranges::binary_search(axes, axis);
    if (reduced) {
      plan.reduced.AddOuter({x.shape[axis], {x.strides[axis]}});
    } else {
      plan.kept.AddOuter({x.shape[axis], {plan.kept.size, x.strides[axis]}});
      plan.across |= plan.kept.rank > 0 && plan.reduced.rank == 0;
    }
    const int64_t dropped = keep_dims ? 0 : std::ranges::lower_bound(axes, axis) - axes.begin();
    if (keep_dims || !reduced) result_order.insert(result_order.begin(), axis - dropped);
  }
  context.SetOutputOrder(0, result_order);

  const auto block = node.op == "ReduceMax"    ? FindBlock<MaxFold>(x.dtype)
                     : node.op == "ReduceMin"  ? FindBlock<MinFold>(x.dtype)
                     : node.op == "ReduceProd" ? FindBlock<ProductFold>(x.dtype)
                                               : FindBlock<SumFold>(x.dtype);
  const Partition partition(plan.kept.size, 2 + 0.4 * plan.reduced.size, threads,
                            plan.across ? 16 : 1);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      ForEachRow(plan.kept, chunk.begin, chunk.end, [&](portable::Offsets<2> first, int64_t count) {
        for (; count > 0; count -= kBlock) {
          block(plan, args, first, std::min(count, kBlock));
          for (int i : {0, 1}) first.of[i] += kBlock * plan.kept.axes[0].strides[i];
        }
      });
    });
  });
}

}  // namespace braid::cpu
