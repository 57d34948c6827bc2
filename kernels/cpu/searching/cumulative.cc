// CumSum and CumProd. Each row is taken in order, and floats are kept in double on the way.

#include <algorithm>
#include <type_traits>

#include "kernels/cpu/generic.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/searching/families.h"
#include "kernels/cpu/simd/totals.h"
#include "kernels/portable/functors.h"
#include "kernels/portable/layout.h"

namespace braid::cpu {
namespace {

// Rows that lie side by side advance together, in groups of this many.
constexpr int64_t kScannedRows = 1024;

struct Scanning {
  portable::Loop<2> rows;  // Over the result and the input, as are the next two.
  portable::Loop<2>::Axis along;
  portable::Offsets<2> start;
  bool exclusive = false;
  bool side_by_side = false;
  const simd::TotalFunctions* vectors = nullptr;
};

template <class T, class Op>
class Scanner {
 public:
  static void Run(const Scanning& plan, const engine::LaunchArgs& args, const Chunk& chunk) {
    const portable::Loop<2>::Axis& inner = plan.rows.axes[0];
    ForEachRow(
        plan.rows, chunk.begin, chunk.end, [&](const portable::Offsets<2>& at, int64_t count) {
          for (int64_t i = 0, taken = 0; i < count; i += taken) {
            T* const y = args.output<T>(0) + (plan.start.of[0] + at.of[0] + i * inner.strides[0]);
            const T* const x =
                args.input<T>(0) + (plan.start.of[1] + at.of[1] + i * inner.strides[1]);
            taken = std::min(count - i, plan.side_by_side ? kScannedRows : 2);
            if (plan.side_by_side) {
              Across(plan, x, y, taken);
            } else if (taken == 2) {
              Along<2>(plan, x, y);
            } else {
              Along<1>(plan, x, y);
            }
          }
        });
  }

 private:
  using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;
  static constexpr bool kMultiplies = std::is_same_v<Op, portable::Mul>;
  static constexpr Total kIdentity = kMultiplies ? 1 : 0;

  static T Advance(Total& total, T element, bool exclusive) {
    const Total before = total;
    total = Op{}(total, static_cast<Total>(element));
    return static_cast<T>(exclusive ? before : total);
  }

  // A second row fills the time in which the first waits for its sum.
  template <int kRows>
  static void Along(const Scanning& plan, const T* x, T* y) {
    const auto [length, steps] = plan.along;
    const portable::Loop<2>::Axis next = plan.rows.axes[0];
    const bool exclusive = plan.exclusive;
    Total first = kIdentity;
    [[maybe_unused]] Total second = kIdentity;
    for (int64_t i = 0; i < length; ++i) {
      const int64_t to = i * steps[0];
      const int64_t from = i * steps[1];
      y[to] = Advance(first, x[from], exclusive);
      if constexpr (kRows == 2)
        y[to + next.strides[0]] = Advance(second, x[from + next.strides[1]], exclusive);
    }
  }

  static void Across(const Scanning& plan, const T* x, T* y, int64_t rows) {
    alignas(64) Total totals[kScannedRows];
    std::fill_n(totals, portable::RoundUp(rows, kLineFloats), kIdentity);
    const bool exclusive = plan.exclusive;
    const auto [length, steps] = plan.along;
    if constexpr (std::is_same_v<T, float>) {
      (kMultiplies ? plan.vectors->advance_products : plan.vectors->advance_sums)(
          {x, steps[1], y, steps[0], length, rows, exclusive}, totals);
    } else {
      for (int64_t i = 0; i < length; ++i, x += steps[1], y += steps[0]) {
        for (int64_t row = 0; row < rows; ++row) y[row] = Advance(totals[row], x[row], exclusive);
      }
    }
  }
};

using ScanFunction = void (*)(const Scanning&, const engine::LaunchArgs&, const Chunk&);

// Null for a rare type.
template <class Op>
ScanFunction FindScan(DType dtype) {
  if (dtype == kFloat32) return Scanner<float, Op>::Run;
  if (dtype == kFloat64) return Scanner<double, Op>::Run;
  if (dtype == kInt32) return Scanner<int32_t, Op>::Run;
  return dtype == kInt64 ? Scanner<int64_t, Op>::Run : nullptr;
}

}  // namespace

engine::KernelOr PrepareCumulative(engine::PrepareContext& context, int threads) {
  const engine::Node& node = context.node();
  const engine::TensorDesc& x = context.input(0);
  const ScanFunction scan =
      node.op == "CumProd" ? FindScan<portable::Mul>(x.dtype) : FindScan<portable::Add>(x.dtype);
  if (scan == nullptr) return PrepareGeneric(context, threads);
  context.IgnoreInput(1);
  context.AllowInPlace(0);
  engine::Shape order = portable::ElementwiseOrder(x.shape, {&x, 1});
  context.SetOutputOrder(0, order);
  const engine::TensorDesc& y = context.output(0);
  const int64_t axis = node.Int("axis");
  order.erase(std::ranges::find(order, axis));

  Scanning plan{.rows = portable::MakeLoop<2>({y, x}, order),
                .along = {x.shape[axis], {y.strides[axis], x.strides[axis]}},
                .exclusive = node.Int("exclusive") != 0,
                .vectors = &simd::Totals()};
  for (int side = 0; side < 2 && node.Int("reverse") != 0; ++side) {
    plan.start.of[side] = (plan.along.extent - 1) * plan.along.strides[side];
    plan.along.strides[side] = -plan.along.strides[side];
  }
  const portable::Loop<2>::Axis& inner = plan.rows.axes[0];
  plan.side_by_side = inner.strides[0] == 1 && inner.strides[1] == 1 && inner.extent > 4;
  const Partition partition(plan.rows.size,
                            (plan.side_by_side ? 0.15 : 0.7) * plan.along.extent + 1, threads,
                            inner.strides[0] == 1 ? kLineFloats : 1);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) { scan(plan, args, chunk); });
  });
}

}  // namespace braid::cpu
