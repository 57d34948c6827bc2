#include "kernels/generic/indexing.h"

#include <algorithm>
#include <span>

#include "kernels/generic/families.h"

namespace braid::generic {
namespace {

Lookup MakeLookup(const Shape& extents, const Shape& strides, int64_t first, int64_t length,
                  int64_t step) {
  Lookup lookup{.length = static_cast<int>(length), .step = step};
  std::copy_n(extents.begin() + first, length, lookup.extents);
  std::copy_n(strides.begin() + first, length, lookup.strides);
  return lookup;
}

Shape WithoutLast(Shape list) {
  list.pop_back();
  return list;
}

// Starts the result as input 0, which costs nothing where the planner lets it run in place.
Pass StartFromInput(PrepareContext& context) {
  context.AllowInPlace(0);
  const TensorDesc& y = context.output(0);
  return {LoopOver(y.shape, {y.strides, context.input(0).strides}), Duplicate{}, 1};
}

// A scatter, seen along the axes of its updates.
struct Scatter {
  Lookup lookup;
  int64_t slice_size = 1;
  Shape shape;
  Shape tuples;  // The same, with 1 on the axes within a slice.
  Shape result_strides;
  Shape slice_strides;
  Shape index_strides;
  Shape update_strides;
  int64_t meeting_axis = 0;  // Only updates that differ on no other axis can meet.
};

Passes Write(PrepareContext& context, const Scatter& scatter) {
  const std::string& name = context.node().String("reduction");
  Shape numbers = DenseStrides(scatter.tuples);
  for (size_t axis = 0; axis < numbers.size(); ++axis) {
    if (scatter.tuples[axis] == 1) numbers[axis] = 0;
  }
  const auto over = [&](const Shape& shape) {
    return LoopOver(shape, {scatter.result_strides, scatter.slice_strides, scatter.index_strides,
                            scatter.update_strides, numbers});
  };
  std::vector<Pass> passes = {StartFromInput(context)};
  if (name == "none") {
    context.SetScratchBytes(context.output(0).size() / scatter.slice_size * 8);
    for (Overwrite::Pass pass : {Overwrite::kClear, Overwrite::kClaim, Overwrite::kWrite}) {
      passes.push_back({over(pass == Overwrite::kWrite ? scatter.shape : scatter.tuples),
                        Overwrite{scatter.lookup, scatter.slice_size, pass}, 4});
    }
    return passes;
  }
  Accumulate body{.lookup = scatter.lookup,
                  .slice_size = scatter.slice_size,
                  .count = scatter.shape[scatter.meeting_axis],
                  .index_step = scatter.index_strides[scatter.meeting_axis],
                  .update_step = scatter.update_strides[scatter.meeting_axis]};
  if (name == "mul") body.reduction = Accumulate::kMul;
  if (name == "max") body.reduction = Accumulate::kMax;
  if (name == "min") body.reduction = Accumulate::kMin;
  passes.push_back({over(With(scatter.shape, scatter.meeting_axis, 1)), body,
                    6 * static_cast<double>(body.count)});
  return passes;
}

}  // namespace

Indexing DescribeIndexing(const engine::Node& node, const TensorDesc& data,
                          const TensorDesc& indices) {
  if (node.op.ends_with("Elements")) {
    const int64_t axis = node.Int("axis");
    return {MakeLookup(data.shape, data.strides, axis, 1, 0), With(data.strides, axis, 0),
            indices.strides};
  }
  // `length` axes of the data, from `first` on, give way to those of the indices.
  const bool by_tuples = node.op != "Gather";
  const int64_t batch = node.Has("batch_dims") ? node.Int("batch_dims") : 0;
  const int64_t first = by_tuples ? batch : node.Int("axis");
  const int64_t length = by_tuples ? indices.shape.back() : 1;
  Indexing indexing{.lookup = MakeLookup(data.shape, data.strides, first, length,
                                         by_tuples ? indices.strides.back() : 0),
                    .data_strides = Shape(data.strides.begin(), data.strides.begin() + first),
                    .index_strides = by_tuples ? WithoutLast(indices.strides) : indices.strides};
  if (!by_tuples) indexing.index_strides.insert(indexing.index_strides.begin(), first, 0);
  indexing.data_strides.resize(indexing.index_strides.size());
  indexing.data_strides.insert(indexing.data_strides.end(), data.strides.begin() + first + length,
                               data.strides.end());
  indexing.index_strides.resize(indexing.data_strides.size());
  return indexing;
}

Passes GatherByIndices(PrepareContext& context) {
  const TensorDesc& y = context.output(0);
  const Indexing indexing = DescribeIndexing(context.node(), context.input(0), context.input(1));
  return std::vector<Pass>{
      {LoopOver(y.shape, {y.strides, indexing.data_strides, indexing.index_strides}),
       Pick{indexing.lookup}, 4}};
}

Passes ScatterElements(PrepareContext& context) {
  const TensorDesc& indices = context.input(1);
  const TensorDesc& y = context.output(0);
  const int64_t axis = context.node().Int("axis");
  return Write(context, {.lookup = MakeLookup(y.shape, y.strides, axis, 1, 0),
                         .shape = indices.shape,
                         .tuples = indices.shape,
                         .result_strides = With(y.strides, axis, 0),
                         .slice_strides = With(y.strides, axis, 0),
                         .index_strides = indices.strides,
                         .update_strides = context.input(2).strides,
                         .meeting_axis = axis});
}

// The updates are seen as a matrix with a row for each tuple.
Passes ScatterNd(PrepareContext& context) {
  BRAID_RETURN_IF_ERROR(context.RequireRowMajor(1));
  BRAID_RETURN_IF_ERROR(context.RequireRowMajor(2));
  const Shape& extents = context.output(0).shape;
  const int64_t length = context.input(1).shape.back();
  const int64_t tuples = engine::ElementCount(WithoutLast(context.input(1).shape));
  const int64_t slice_size = engine::ElementCount(std::span(extents).subspan(length));
  const Shape indexed(extents.begin(), extents.begin() + length);
  return Write(context, {.lookup = MakeLookup(indexed, DenseStrides(indexed), 0, length, 1),
                         .slice_size = slice_size,
                         .shape = {tuples, slice_size},
                         .tuples = {tuples, 1},
                         .result_strides = {0, 1},
                         .slice_strides = {},
                         .index_strides = {length, 0},
                         .update_strides = {slice_size, 1}});
}

Passes TensorScatter(PrepareContext& context) {
  const engine::Node& node = context.node();
  const TensorDesc& update = context.input(1);
  const TensorDesc& y = context.output(0);
  const int64_t axis = node.Int("axis");
  const Shape index_strides = node.HasInput(2) ? context.input(2).strides : Shape();
  return std::vector<Pass>{
      StartFromInput(context),
      {LoopOver(update.shape,
                {With(y.strides, axis, 0), update.strides, index_strides, With({}, axis, 1)}),
       WriteSequence{y.shape[axis], y.strides[axis], node.String("mode") == "circular"}}};
}

Passes ReverseSequence(PrepareContext& context) {
  const TensorDesc& x = context.input(0);
  const int64_t time = context.node().Int("time_axis");
  const Shape lengths = With({}, context.node().Int("batch_axis"), context.input(1).strides[0]);
  return std::vector<Pass>{{LoopOver(x.shape, {context.output(0).strides, With(x.strides, time, 0),
                                               lengths, With({}, time, 1)}),
                            Reverse{x.shape[time], x.strides[time]}}};
}

Passes EmbeddingBag(PrepareContext& context) {
  const engine::Node& node = context.node();
  for (int i = 0; i < kInputs; ++i) {
    if (node.HasInput(i)) BRAID_RETURN_IF_ERROR(context.RequireRowMajor(i));
  }
  const auto length = [&](int input) {
    return node.HasInput(input) ? context.input(input).shape[0] : -1;
  };
  const int64_t bags = length(ReduceBag::kBounds);
  ReduceBag body{.rows = length(ReduceBag::kTable),
                 .width = context.output(0).size() / std::max<int64_t>(bags, 1),
                 .indices = length(ReduceBag::kIndices),
                 .weights = length(ReduceBag::kWeights)};
  if (node.String("mode") == "mean") body.mode = ReduceBag::kMean;
  if (node.String("mode") == "max") body.mode = ReduceBag::kMax;
  if (node.Has("padding_idx")) body.padding = node.Int("padding_idx");
  if (node.Has("open_end")) body.open_bag = bags - 1;
  body.wraps_padding = !node.Has("exact_padding");
  body.zero_if_empty = node.Has("zero_if_empty");
  const int64_t per_bag =
      (body.indices < 0 ? body.rows : body.indices) / std::max<int64_t>(bags, 1);
  return std::vector<Pass>{{LoopOver({bags, portable::CeilDiv(body.width, ReduceBag::kColumns)},
                                     {{1, 0}, {0, ReduceBag::kColumns}}),
                            body, 20 + 10 * static_cast<double>(per_bag)}};
}

}  // namespace braid::generic
