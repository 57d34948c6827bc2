#include "kernels/generic/decoding.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "engine/core/host_tensor.h"
#include "kernels/generic/families.h"
#include "kernels/portable/layout.h"

namespace braid::generic {

Loop RotaryRows::Over(Shape shape, int64_t count) const {
  shape.back() = count;
  return LoopOver(shape, {strides[0], strides[1], strides[2], strides[3], strides[4]}, order);
}

RotaryRows DescribeRotary(PrepareContext& context) {
  const engine::Node& node = context.node();
  const Shape shape = context.output(0).shape;
  const int64_t last = std::ssize(shape) - 1;
  RotaryRows rows;
  // Heads that were split off by strides stay so, for attention to merge them without a copy.
  rows.order = portable::ElementwiseOrder(shape, {&context.input(0), 1});
  rows.order.erase(std::ranges::find(rows.order, last));
  rows.order.push_back(last);
  context.SetOutputOrder(0, rows.order);
  context.AllowGapsInOutput();
  context.AllowInPlace(0);

  const bool per_element = node.Int("per_element") != 0;
  const bool interleaved = node.Int("interleaved") != 0;
  const int64_t entries = context.input(1).shape.back();
  rows.pairs = per_element ? entries / 2 : entries;
  rows.strides[0] = context.output(0).strides;
  rows.strides[1] = context.input(0).BroadcastTo(shape).strides;
  for (int table : {0, 1}) {
    TensorDesc desc = context.input(1 + table);
    if (node.HasInput(3)) {
      rows.body.rows = std::exchange(desc.shape[0], 1);
      rows.body.row_strides[table] = std::exchange(desc.strides[0], 0);
    }
    rows.strides[2 + table] = desc.BroadcastTo(With(shape, last, entries)).strides;
  }
  if (node.HasInput(3)) rows.strides[4] = context.input(3).BroadcastTo(shape).strides;
  for (int counter = 0; counter < (per_element ? 4 : 2); ++counter) {
    int64_t& stride = rows.strides[counter].back();
    rows.body.second[counter] = stride * (interleaved ? 1 : rows.pairs);
    if (interleaved) stride *= 2;
  }
  return rows;
}

Passes RotaryEmbedding(PrepareContext& context) {
  const RotaryRows rows = DescribeRotary(context);
  const TensorDesc& y = context.output(0);
  std::vector<Pass> passes;
  if (2 * rows.pairs < y.shape.back()) {
    const Shape from = context.input(0).BroadcastTo(y.shape).strides;
    passes.push_back({LoopOver(y.shape, {y.strides, from}, rows.order), Duplicate{}, 1});
  }
  passes.push_back({rows.Over(y.shape, rows.pairs), rows.body, 8});
  return passes;
}

Append DescribeAppend(PrepareContext& context) {
  const Append body{.past = context.input(0).shape[2],
                    .tokens = context.input(1).shape[2],
                    .total = engine::ReadInts(context.constant(3))[0],
                    .stride = context.output(0).strides[2],
                    .in_place = context.node().Has("in_place")};
  context.IgnoreInput(3);
  if (body.in_place) context.IgnoreInput(0);
  return body;
}

Passes AppendToCache(PrepareContext& context) {
  const Append body = DescribeAppend(context);
  const TensorDesc& added = context.input(1);
  const TensorDesc& y = context.output(0);
  const Shape& starts = context.input(2).strides;
  const Shape places = With({}, 2, 1);
  std::vector<Pass> passes;
  if (!body.in_place) {
    Append copy = body;
    copy.copies_past = true;
    passes.push_back(
        {LoopOver(y.shape, {y.strides, context.input(0).strides, starts, places}), copy});
  }
  passes.push_back(
      {LoopOver(added.shape, {With(y.strides, 2, 0), added.strides, starts, places}), body});
  return passes;
}

}  // namespace braid::generic
