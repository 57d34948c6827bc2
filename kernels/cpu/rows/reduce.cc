// ReduceSum, ReduceMean, DequantizedMean, ReduceProd, ReduceMax and ReduceMin, in the order that
// the input lies in memory. Floats are summed and multiplied in double. The threads share out the
// results, or if those are few, the terms of each.

#include <algorithm>
#include <array>
#include <type_traits>
#include <vector>

#include "kernels/cpu/element.h"
#include "kernels/cpu/folds.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/rows/families.h"
#include "kernels/cpu/simd/byte_sums.h"
#include "kernels/cpu/simd/columns.h"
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

// With no more results than this, and so many terms for each, a thread takes a share of the terms.
constexpr int64_t kMostSharedResults = 2048;
constexpr int64_t kFewestSharedTerms = 128;

struct Reduction {
  portable::Loop<2> kept;     // Over the result, which is dense, and the input.
  portable::Loop<1> reduced;  // Over the input.
  // Whether a kept axis is innermost, so that a row of the input feeds a row of results.
  bool across = false;
  bool mean = false;
  bool dequantizes = false;
  const simd::ByteSumFunctions* bytes = &simd::ByteSums();
  const simd::RowFunctions* rows = &simd::Rows();
  const simd::ColumnFunctions* columns = &simd::AcrossColumns();
};

using RowVisitor = absl::FunctionRef<void(int64_t offset, int64_t count)>;
using BlockVisitor = absl::FunctionRef<void(const portable::Offsets<2>& first, int64_t results)>;

// These two are out of line, since every fold of every type would otherwise hold a copy of the
// walk.
[[gnu::noinline]] void ForEachReducedRow(const Reduction& plan, const Chunk& terms,
                                         RowVisitor visit) {
  ForEachRow(plan.reduced, terms.begin, terms.end,
             [&](const auto& offsets, int64_t count) { visit(offsets.of[0], count); });
}

// Up to kBlock results at a time, along the innermost kept axis.
[[gnu::noinline]] void ForEachBlock(const Reduction& plan, const Chunk& results,
                                    BlockVisitor visit) {
  ForEachRow(plan.kept, results.begin, results.end, [&](portable::Offsets<2> first, int64_t count) {
    for (; count > 0; count -= kBlock) {
      visit(first, std::min(count, kBlock));
      for (int i : {0, 1}) first.of[i] += kBlock * plan.kept.axes[0].strides[i];
    }
  });
}

template <template <class> class Fold, class T>
struct Reducer {
  using Total = typename Fold<T>::Total;
  static constexpr bool kAdds = std::is_same_v<Fold<T>, SumFold<T>>;
  static constexpr bool kMultiplies = std::is_same_v<Fold<T>, ProductFold<T>>;
  static constexpr bool kMax = std::is_same_v<Fold<T>, MaxFold<T>>;
  static constexpr bool kAddsBytes =
      kAdds && (std::is_same_v<T, uint8_t> || std::is_same_v<T, int8_t>);

  static Total FoldRow(const Reduction& plan, const std::byte* x, int64_t first, int64_t count) {
    const int64_t stride = plan.reduced.axes[0].strides[0];
    Total total = Fold<T>::kIdentity;
    int64_t i = 0;
    if (stride == 1 && count >= kShortRow) {
      if constexpr (std::is_same_v<T, float> && !kMultiplies) {
        const float* row = reinterpret_cast<const float*>(x) + first;
        if constexpr (kAdds) return plan.rows->sum(row, count);
        return (kMax ? plan.rows->max : plan.rows->min)(row, count);
      } else if constexpr (std::is_same_v<T, double> && !kAdds && !kMultiplies) {
        return (kMax ? plan.rows->wide_max : plan.rows->wide_min)(
            reinterpret_cast<const double*>(x) + first, count);
      } else if constexpr (kAddsBytes) {
        return plan.bytes->row(reinterpret_cast<const uint8_t*>(x) + first, count,
                               std::is_signed_v<T>);
      } else if constexpr (std::is_arithmetic_v<T>) {
        // Totals of their own, which need not wait for one another.
        std::array<Total, kShortRow> totals;
        totals.fill(total);
        for (; i + kShortRow <= count; i += kShortRow) {
#pragma GCC unroll 8
          for (int j = 0; j < kShortRow; ++j)
            totals[j] = Fold<T>::Combine(totals[j], Load<T>(x, first + i + j));
        }
        for (const Total part : totals) total = Fold<T>::Combine(total, part);
      }
    }
    for (; i < count; ++i) total = Fold<T>::Combine(total, Load<T>(x, first + i * stride));
    return total;
  }

  static void FoldAcross(const Reduction& plan, const std::byte* x, int64_t first, int64_t rows,
                         int64_t count, Total* totals) {
    const int64_t stride = plan.kept.axes[0].strides[1];
    const int64_t row_stride = plan.reduced.axes[0].strides[0];
    if constexpr (std::is_same_v<T, float>) {
      if (stride == 1) {
        const simd::Columns columns{reinterpret_cast<const float*>(x) + first, rows, row_stride,
                                    count};
        if constexpr (kAdds || kMultiplies) {
          return (kAdds ? plan.columns->sum : plan.columns->product)(columns, totals);
        } else {
          return (kMax ? plan.columns->max : plan.columns->min)(columns, totals);
        }
      }
    } else if constexpr (kAddsBytes) {
      if (stride == 1) {
        return plan.bytes->columns(reinterpret_cast<const uint8_t*>(x) + first, rows, row_stride,
                                   count, std::is_signed_v<T>, reinterpret_cast<int64_t*>(totals));
      }
    }
    for (; rows > 0; --rows, first += row_stride) {
      for (int64_t i = 0; i < count; ++i)
        totals[i] = Fold<T>::Combine(totals[i], Load<T>(x, first + i * stride));
    }
  }

  // Folds some terms of a block of results, whose first has its terms from `first`.
  [[gnu::noinline]] static void FoldBlock(const Reduction& plan, const std::byte* x, int64_t first,
                                          int64_t results, const Chunk& terms, Total* totals) {
    std::fill_n(totals, results, Fold<T>::kIdentity);
    ForEachReducedRow(plan, terms, [&](int64_t offset, int64_t count) {
      if (plan.across) return FoldAcross(plan, x, first + offset, count, results, totals);
      for (int64_t i = 0; i < results; ++i) {
        const Total part =
            FoldRow(plan, x, first + offset + i * plan.kept.axes[0].strides[1], count);
        totals[i] = Fold<T>::Combine(totals[i], part);
      }
    });
  }

  static void Finish(const Reduction& plan, const Total* totals, int64_t count,
                     const engine::LaunchArgs& args, int64_t first) {
    if constexpr (kAddsBytes) {
      if (plan.dequantizes) {
        const int64_t zeros = args.input(2) != nullptr ? *args.input<T>(2) * plan.reduced.size : 0;
        const double factor = *args.input<float>(1) / static_cast<double>(plan.reduced.size);
        float* const y = args.output<float>(0) + first;
        for (int64_t i = 0; i < count; ++i)
          y[i] = static_cast<float>(static_cast<double>(static_cast<int64_t>(totals[i]) - zeros) *
                                    factor);
        return;
      }
    }
    for (int64_t i = 0; i < count; ++i) {
      Total total = totals[i];
      if constexpr (kAdds) {
        if (plan.mean) total = portable::Div{}(total, static_cast<Total>(plan.reduced.size));
      }
      Store<T>(total, args.output(0), first + i);
    }
  }

  // With several `shares`, the partition has an item for each, and scratch holds their totals.
  static void Run(const Reduction& plan, const Partition& partition, int shares,
                  engine::Context& device, const engine::LaunchArgs& args) {
    const int64_t terms = plan.reduced.size;
    const auto totals_of = [&](int64_t share) {
      return Partition::Scratch<Total>(args, static_cast<int>(share), plan.kept.size);
    };
    partition.Run(device, [&](const Chunk& chunk) {
      if (shares == 1) {
        return ForEachBlock(plan, chunk, [&](const auto& first, int64_t results) {
          std::array<Total, kBlock> totals;
          FoldBlock(plan, args.input(0), first.of[1], results, {0, terms}, totals.data());
          Finish(plan, totals.data(), results, args, first.of[0]);
        });
      }
      for (int64_t share = chunk.begin; share < chunk.end; ++share) {
        ForEachBlock(plan, {0, plan.kept.size}, [&](const auto& first, int64_t results) {
          FoldBlock(plan, args.input(0), first.of[1], results,
                    {terms * share / shares, terms * (share + 1) / shares},
                    totals_of(share) + first.of[0]);
        });
      }
    });
    if (shares == 1) return;
    Total* const totals = totals_of(0);
    for (int share = 1; share < shares; ++share) {
      const Total* const part = totals_of(share);
      for (int64_t i = 0; i < plan.kept.size; ++i) totals[i] = Fold<T>::Combine(totals[i], part[i]);
    }
    Finish(plan, totals, plan.kept.size, args, 0);
  }
};

template <template <class> class Fold>
auto FindReducer(DType dtype) {
  return VisitType(dtype, []<class T>(std::type_identity<T>) { return &Reducer<Fold, T>::Run; });
}

}  // namespace

engine::KernelOr PrepareReduce(engine::PrepareContext& context, int threads) {
  const engine::Node& node = context.node();
  Reduction plan{.mean = node.op == "ReduceMean", .dequantizes = node.op == "DequantizedMean"};
  if (node.HasInput(1) && !plan.dequantizes) context.IgnoreInput(1);
  const TensorDesc x = context.input(0);
  const std::vector<int64_t>& axes = node.Ints("axes");
  const bool keep_dims = node.Int("keepdims") != 0;

  // The result keeps the input's order.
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

  const auto run = node.op == "ReduceMax"    ? FindReducer<MaxFold>(x.dtype)
                   : node.op == "ReduceMin"  ? FindReducer<MinFold>(x.dtype)
                   : node.op == "ReduceProd" ? FindReducer<ProductFold>(x.dtype)
                                             : FindReducer<SumFold>(x.dtype);
  const double term_ns = plan.dequantizes ? 0.03 : x.dtype == kFloat32 ? 0.1 : 0.4;
  const double result_ns = 2 + term_ns * static_cast<double>(plan.reduced.size);
  Partition partition(plan.kept.size, result_ns, threads, plan.across ? kLineFloats : 1);
  const bool is_few = plan.across ? plan.kept.size == plan.kept.axes[0].extent &&
                                        plan.kept.size <= kMostSharedResults
                                  : !SharesEvenly(plan.kept.size, threads);
  int shares = 1;
  // A program is revised for new shapes only while the same steps have scratch.
  if (is_few && threads > 1) context.SetScratchBytes(1);
  if (is_few && plan.reduced.size >= kFewestSharedTerms * threads) {
    const Partition by_terms(threads, result_ns * static_cast<double>(plan.kept.size) / threads,
                             threads);
    shares = by_terms.slots();
    if (shares > 1) {
      partition = Partition(shares, result_ns * static_cast<double>(plan.kept.size), shares);
      context.SetScratchBytes(partition.ScratchBytes<double>(plan.kept.size));
    }
  }
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    run(plan, partition, shares, device, args);
  });
}

}  // namespace braid::cpu
