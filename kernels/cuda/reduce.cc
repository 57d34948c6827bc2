// The reductions. Few long ones take two launches: one writes the totals of their parts to scratch,
// and one combines those. So nothing is summed by atomics.

#include "kernels/cuda/bodies/reduce.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "kernels/cuda/families.h"
#include "kernels/cuda/function.h"
#include "kernels/cuda/teams.h"
#include "kernels/portable/layout.h"

namespace braid::cuda {
namespace {

using engine::PrepareContext;
using portable::Loop;

// Both walk the input.
struct Loops {
  Rows rows() const {
    return {kept.size, reduced.size, Abreast(kept, 0, reduced.axes[0].strides[0])};
  }

  Loop<1> kept;
  Loop<1> reduced;
};

// The result keeps the input's order in memory, which is that of `kept`.
Loops SettleLayout(PrepareContext& context) {
  const engine::TensorDesc& x = context.input(0);
  const std::vector<int64_t>& axes = context.node().Ints("axes");
  const bool keep_dims = context.node().Int("keepdims") != 0;
  const engine::Shape order = portable::MemoryOrder(x);
  Loops loops;
  engine::Shape result_order;
  for (size_t position = order.size(); position-- > 0;) {
    const int64_t axis = order[position];
    const bool reduced = std::ranges::binary_search(axes, axis);
    (reduced ? loops.reduced : loops.kept).AddOuter({x.shape[axis], {x.strides[axis]}});
    const int64_t dropped = keep_dims ? 0 : std::ranges::lower_bound(axes, axis) - axes.begin();
    if (keep_dims || !reduced) result_order.insert(result_order.begin(), axis - dropped);
  }
  context.SetOutputOrder(0, result_order);
  return loops;
}

ReduceArgs MakePass(const Loops& loops, int64_t part_length, Fold fold, Element from, Element to) {
  const Rows rows = loops.rows();
  const int64_t parts = part_length > 0 ? portable::CeilDiv(rows.columns, part_length) : 1;
  return {.y = {.element = to},
          .x = {.element = from},
          .fold = fold,
          .team = ChooseTeam({rows.count * parts, part_length, rows.abreast}),
          .parts = parts,
          .part_length = part_length,
          .results = Divisor::Of(rows.count),
          .kept = Walk<1>::Of(loops.kept),
          .reduced = Walk<1>::Of(loops.reduced)};
}

class ReduceKernel final : public engine::Kernel {
 public:
  absl::Status Prepare(const CudaDevice& device, PrepareContext& context) {
    const engine::Node& node = context.node();
    if (node.HasInput(1)) context.IgnoreInput(1);
    const Fold fold = node.op == "ReduceMax"    ? Fold::kMax
                      : node.op == "ReduceMin"  ? Fold::kMin
                      : node.op == "ReduceProd" ? Fold::kProduct
                                                : Fold::kSum;
    const Element element = ElementOf(context.input(0).dtype);
    Choice<ReduceArgs> choice;
    Element total = {};
    int64_t total_bytes = 0;
    ForEachReducedClass([&]<class Class>(Class /*elements*/) {
      if (!Class::Holds(element)) return;
      choice.Set(ReduceRows<Class>{});
      total = kElementOf<typename Class::Type>;
      total_bytes = sizeof(typename Class::Type);
    });

    const Loops loops = SettleLayout(context);
    const int64_t results = loops.kept.size;
    const int64_t part_length = ChoosePartLength(loops.rows());
    if (part_length < loops.reduced.size) {
      parts_ = MakePass(loops, part_length, fold, element, total);
      context.SetScratchBytes(parts_->parts * results * total_bytes);
      Loops totals;
      totals.kept.AddOuter({results, {1}});
      totals.reduced.AddOuter({parts_->parts, {results}});
      last_ = MakePass(totals, parts_->parts, fold, total, element);
    } else {
      last_ = MakePass(loops, loops.reduced.size, fold, element, element);
    }
    if (node.op == "ReduceMean") last_.divisor = loops.reduced.size;
    return function_.Load(device, choice);
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& launch) const override {
    std::byte* x = launch.inputs[0].data;
    if (parts_.has_value()) {
      BRAID_RETURN_IF_ERROR(LaunchPass(context, *parts_, x, launch.scratch.data));
      x = launch.scratch.data;
    }
    return LaunchPass(context, last_, x, launch.output(0));
  }

  int64_t held_bytes() const override { return sizeof(*this); }

 private:
  absl::Status LaunchPass(engine::Context& context, ReduceArgs args, std::byte* x,
                          std::byte* y) const {
    args.x.data = x;
    args.y.data = y;
    return function_.Launch(context, WarpsFor(args.parts * args.results.value, args.team), args);
  }

  Function<ReduceArgs> function_;
  std::optional<ReduceArgs> parts_;
  ReduceArgs last_;
};

}  // namespace

engine::KernelOr PrepareReduce(CudaDevice& device, PrepareContext& context) {
  return MakeKernel<ReduceKernel>(device, context);
}

}  // namespace braid::cuda
