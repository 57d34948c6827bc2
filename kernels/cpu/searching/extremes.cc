// ArgMax, ArgMin, Hardmax and TopK. A thread takes whole rows, and results keep the input's order.

#include "kernels/cpu/simd/extremes.h"

#include <algorithm>
#include <cstring>

#include "kernels/cpu/generic.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/searching/families.h"
#include "kernels/portable/dispatch.h"
#include "kernels/portable/layout.h"

namespace braid::cpu {
namespace {

using engine::Shape;
using engine::TensorDesc;

Shape WithoutAxis(Shape order, int64_t axis) {
  order.erase(std::ranges::find(order, axis));
  return order;
}

Shape WithInnermost(const Shape& order, int64_t axis) {
  Shape moved = WithoutAxis(order, axis);
  moved.push_back(axis);
  return moved;
}

struct ArgSearch {
  portable::Loop<2> rows;  // Over the result and the input.
  simd::ExtremeSearch search;
  simd::ExtremeFunctions::Find find = nullptr;
  int64_t size = 0;        // Of the input's elements.
  int64_t hot_stride = 0;  // Hardmax's result has this along the axis.
};

void WriteHardmax(const ArgSearch& plan, const std::byte* x, int64_t rows, float* y) {
  int64_t positions[simd::kMostSearchedRows];
  plan.find(plan.search, x, rows, positions);
  const int64_t row_stride = plan.rows.axes[0].strides[0];
  if (plan.hot_stride == 1) {
    std::memset(y, 0, rows * plan.search.length * sizeof(float));
  } else {
    for (int64_t i = 0; i < plan.search.length; ++i) {
      std::memset(y + i * plan.hot_stride, 0, rows * sizeof(float));
    }
  }
  for (int64_t i = 0; i < rows; ++i) y[i * row_stride + positions[i] * plan.hot_stride] = 1;
}

void SearchChunk(const ArgSearch& plan, const engine::LaunchArgs& args, const Chunk& chunk) {
  const portable::Loop<2>::Axis& inner = plan.rows.axes[0];
  ForEachRow(plan.rows, chunk.begin, chunk.end, [&](const portable::Offsets<2>& at, int64_t count) {
    for (int64_t i = 0; i < count; i += simd::kMostSearchedRows) {
      const int64_t rows = std::min(count - i, simd::kMostSearchedRows);
      const int64_t target = at.of[0] + i * inner.strides[0];
      const std::byte* const x = args.input(0) + (at.of[1] + i * inner.strides[1]) * plan.size;
      if (plan.hot_stride != 0) {
        WriteHardmax(plan, x, rows, args.output<float>(0) + target);
      } else {
        plan.find(plan.search, x, rows, args.output<int64_t>(0) + target);
      }
    }
  });
}

}  // namespace

bool SupportsArgExtreme(const engine::Graph& graph, const engine::Node& node) {
  const DType dtype = graph.facts(node.inputs[0]).dtype;
  if (node.op == "Hardmax")
    return dtype == kFloat32 && !(node.Has("flatten") && node.Int("flatten") != 0);
  return simd::FindExtremes(portable::ElementOf(dtype)) != nullptr;
}

engine::KernelOr PrepareArgExtreme(engine::PrepareContext& context, int threads) {
  const engine::Node& node = context.node();
  const bool is_hardmax = node.op == "Hardmax";
  const int64_t axis = node.Int("axis");
  const TensorDesc given = context.input(0);
  const int64_t length = given.shape[axis];
  const simd::ExtremeFunctions* const functions =
      simd::FindExtremes(portable::ElementOf(given.dtype));
  if (functions == nullptr || (is_hardmax && given.dtype != kFloat32)) {
    return engine::Unsupported("no CPU kernel for ", node.op, " of ", DTypeName(given.dtype));
  }
  Shape order = portable::ElementwiseOrder(given.shape, {&given, 1});
  if (length > INT32_MAX || length == 1) order = WithInnermost(order, axis);
  if (is_hardmax || given.strides[axis] != 1)
    BRAID_RETURN_IF_ERROR(context.RequireInputOrder(0, order));
  const TensorDesc& x = context.input(0);

  Shape shape = x.shape;
  if (!is_hardmax) shape[axis] = 1;
  Shape result_order = order;
  if (context.output(0).rank() < x.rank()) {
    result_order = WithoutAxis(order, axis);
    for (int64_t& other : result_order) other -= other > axis ? 1 : 0;
  }
  context.SetOutputOrder(0, result_order);
  const Shape y_strides = TensorDesc::Dense(kInt64, shape, order).strides;

  const bool is_along = length == 1 || x.strides[axis] == 1;
  ArgSearch plan{.rows = portable::MakeLoop<2>({TensorDesc{kInt64, x.shape, y_strides}, x},
                                               WithoutAxis(order, axis)),
                 .find = is_along ? functions->along : functions->across,
                 .size = DTypeSize(x.dtype),
                 .hot_stride = is_hardmax ? y_strides[axis] : 0};
  plan.search = {.length = length,
                 .stride = is_along ? plan.rows.axes[0].strides[1] : x.strides[axis],
                 .largest = node.op != "ArgMin",
                 .last = !is_hardmax && node.Int("select_last_index") != 0};
  const double row_ns =
      (is_along ? 5 : 1) + (is_hardmax ? 0.3 : 0.15) * static_cast<double>(length);
  const Partition partition(plan.rows.size, row_ns, threads, is_along ? 1 : kLineFloats);
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) { SearchChunk(plan, args, chunk); });
  });
}

engine::KernelOr PrepareTopK(engine::PrepareContext& context, int threads) {
  const engine::Node& node = context.node();
  const int64_t axis = node.Int("axis");
  const TensorDesc given = context.input(0);
  const simd::ExtremeFunctions* const functions =
      simd::FindExtremes(portable::ElementOf(given.dtype));
  if (functions == nullptr || given.shape[axis] > INT32_MAX)
    return PrepareGeneric(context, threads);
  context.IgnoreInput(1);
  const Shape order = WithInnermost(portable::ElementwiseOrder(given.shape, {&given, 1}), axis);
  if (given.strides[axis] != 1) BRAID_RETURN_IF_ERROR(context.RequireInputOrder(0, order));
  const bool has_positions = node.HasOutput(1);
  context.SetOutputOrder(0, order);
  if (has_positions) context.SetOutputOrder(1, order);

  const TensorDesc& y = context.output(0);
  const simd::TopSearch search{
      .length = given.shape[axis], .k = y.shape[axis], .largest = node.Int("largest") != 0};
  const auto rows = portable::MakeLoop<2>(
      {y, TensorDesc{y.dtype, y.shape, context.input(0).strides}}, WithoutAxis(order, axis));
  const int64_t size = DTypeSize(y.dtype);
  const int64_t scratch_bytes = search.ScratchElements() * size;
  const Partition partition(rows.size, 40 + 0.3 * search.length + 10.0 * search.k, threads);
  context.SetScratchBytes(partition.ScratchBytes<std::byte>(scratch_bytes));
  return MakeKernel([=](engine::Context& device, const engine::LaunchArgs& args) {
    partition.Run(device, [&](const Chunk& chunk) {
      auto* const scratch = Partition::Scratch<std::byte>(args, chunk.slot, scratch_bytes);
      ForEach(rows, chunk.begin, chunk.end, [&](const portable::Offsets<2>& at) {
        functions->top(search, args.input(0) + at.of[1] * size, scratch,
                       args.output(0) + at.of[0] * size,
                       has_positions ? args.output<int64_t>(1) + at.of[0] : nullptr);
      });
    });
  });
}

}  // namespace braid::cpu
