// Operators that pick, join or count out elements by index.

#include <algorithm>
#include <cmath>

#include "engine/core/first_real.h"
#include "engine/core/host_tensor.h"
#include "engine/ops/families.h"
#include "engine/ops/infer_context.h"
#include "engine/ops/requirements.h"
#include "engine/ops/sharding.h"

namespace braid::engine {
namespace {

using Context = InferContext;

// The indices first, first + step, ... that a slice takes from one axis.
struct Run {
  Dim first;
  Dim count;
  int64_t step = 1;
};

// Nothing if a bound's sign, and so the end that it counts from, is unknown.
std::optional<Run> SliceAxis(const Dim& extent, const Dim& start, const Dim& end, int64_t step) {
  // Any longer step also takes one element at most.
  step = std::clamp(step, -kMaxTensorBytes, kMaxTensorBytes);
  const Dim last = step > 0 ? extent : extent - 1;
  const auto clamp = [&](const Dim& bound, int64_t least) -> std::optional<Dim> {
    if (bound.IsNonNegative()) return Dim::Min(bound, last);
    if (!bound.is_number() && !(0 - bound - 1).IsNonNegative()) return std::nullopt;
    if (bound.is_number() && bound.number() <= -kMaxTensorBytes) return Dim::Min(least, last);
    const Dim inside = Dim::Max(bound + extent, least);
    return step > 0 ? inside : Dim::Min(inside, last);
  };
  const std::optional<Dim> first = clamp(start, 0);
  const std::optional<Dim> stop = clamp(end, step > 0 ? 0 : -1);
  if (!first || !stop) return std::nullopt;
  const Dim distance = Dim::Max(step > 0 ? *stop - *first : *first - *stop, 0);
  return Run{*first, Dim::FloorDiv(distance + (std::abs(step) - 1), std::abs(step)), step};
}

// For a run of numbers.
void Narrow(View& view, int64_t axis, const Run& run) {
  view.offset += run.first.number() * view.desc.strides[axis];
  view.desc.shape[axis] = run.count.number();
  if (run.count.number() > 1) view.desc.strides[axis] *= run.step;
}

absl::Status InferSlice(Context& context) {
  BRAID_ASSIGN_OR_RETURN(const std::optional<Context::List> starts, context.ReadList(1));
  BRAID_ASSIGN_OR_RETURN(const std::optional<Context::List> ends, context.ReadList(2));
  const size_t count = starts ? starts->size() : 0;
  std::optional<Shape> axes = RowMajorOrder(static_cast<int>(count));
  std::optional<Shape> steps = Shape(count, 1);
  if (context.has_input(3)) {
    BRAID_ASSIGN_OR_RETURN(axes, context.ReadNumbers(3));
  }
  if (context.has_input(4)) {
    BRAID_ASSIGN_OR_RETURN(steps, context.ReadNumbers(4));
  }
  MaybeDims shape = context.shape(0);
  if (!shape || !starts || !ends || !axes) {
    context.SetOutput(0, context.dtype(0),
                      shape ? MaybeDims(context.FreshDims(shape->size())) : shape);
    return absl::OkStatus();
  }
  if (ends->size() != count || axes->size() != count || (steps && steps->size() != count)) {
    return Invalid("starts, ends, axes and steps differ in length");
  }
  BRAID_RETURN_IF_ERROR(AxisMask(*axes, shape->size()).status());
  const MaybeDims& source = context.input(0).elements;
  std::optional<View> view;
  if (const std::optional<Shape> numbers = source ? ToNumbers(*shape) : std::nullopt) {
    view = View{TensorDesc::RowMajor(context.dtype(0), *numbers)};
  }
  for (size_t i = 0; i < count; ++i) {
    BRAID_ASSIGN_OR_RETURN(const int axis, NormalizeAxis((*axes)[i], shape->size()));
    if (steps && (*steps)[i] == 0) return Invalid("a step is 0");
    const std::optional<Dim>& start = (*starts)[i];
    const std::optional<Dim>& end = (*ends)[i];
    const std::optional<Run> run =
        start && end && steps ? SliceAxis((*shape)[axis], *start, *end, (*steps)[i]) : std::nullopt;
    (*shape)[axis] = run ? run->count : context.Fresh();
    if (!run || !run->first.is_number() || !run->count.is_number()) view.reset();
    if (view) Narrow(*view, axis, *run);
  }
  MaybeDims elements;
  if (view) elements = ViewedElements(*source, view->desc, view->offset);
  context.SetOutput(0, context.dtype(0), shape, elements);
  return absl::OkStatus();
}

std::optional<View> SliceView(const Graph& graph, const Node& node, int /*output*/,
                              const TensorDesc& input) {
  const auto list = [&](int index) { return ReadInts(graph.facts(node.inputs[index]).constant); };
  const std::vector<int64_t> starts = list(1);
  const std::vector<int64_t> ends = list(2);
  const Shape axes = node.HasInput(3) ? ToShape(list(3)) : RowMajorOrder(input.rank());
  const Shape steps = node.HasInput(4) ? ToShape(list(4)) : Shape(starts.size(), 1);
  View view{input};
  for (size_t i = 0; i < starts.size(); ++i) {
    const int64_t axis = axes[i] < 0 ? axes[i] + input.rank() : axes[i];
    Narrow(view, axis, SliceAxis(input.shape[axis], starts[i], ends[i], steps[i]).value());
  }
  return view;
}

absl::StatusOr<Dims> SplitSizes(Context& context, const Dim& extent) {
  const Node& node = context.node();
  const int64_t parts = std::ssize(node.outputs);
  if (node.Has("num_outputs") && node.Int("num_outputs") != parts) {
    return Invalid("num_outputs is ", node.Int("num_outputs"), ", but there are ", parts,
                   " outputs");
  }
  Dims sizes;
  if (context.has_input(1)) {
    BRAID_ASSIGN_OR_RETURN(const std::optional<Context::List> list, context.ReadList(1));
    if (!list) return context.FreshDims(parts);
    for (const std::optional<Dim>& size : *list) sizes.push_back(size ? *size : context.Fresh());
  } else {
    // The last part is the smaller one.
    sizes.assign(parts, Dim::FloorDiv(extent + (parts - 1), parts));
    sizes.back() = extent - sizes.back() * (parts - 1);
  }
  Dim total = 0;
  bool usable = std::ssize(sizes) == parts;
  for (const Dim& size : sizes) {
    usable &= !size.is_number() || (size.number() >= 0 && size.number() <= kMaxTensorBytes);
    total = total + size;
  }
  if (!usable || !context.Unify(extent, total)) {
    return Invalid("cannot split axis ", node.Int("axis"), " of ", context.ShapeText(0), " into ",
                   parts, " parts of ", DimsToString(sizes));
  }
  return sizes;
}

absl::Status InferSplit(Context& context) {
  const Node& node = context.node();
  if (std::ranges::count(node.outputs, kNoValue) > 0) return Invalid("an output has no name");
  MaybeDims shape = context.shape(0);
  int axis = 0;
  Dims sizes;
  if (shape) {
    BRAID_ASSIGN_OR_RETURN(axis, context.SettleAxis(shape->size()));
    BRAID_ASSIGN_OR_RETURN(sizes, SplitSizes(context, (*shape)[axis]));
  }
  for (int part = 0; part < std::ssize(node.outputs); ++part) {
    if (shape) (*shape)[axis] = sizes[part];
    context.SetOutput(part, context.dtype(0), shape);
  }
  return absl::OkStatus();
}

std::optional<View> SplitView(const Graph& graph, const Node& node, int output,
                              const TensorDesc& input) {
  const int64_t axis = node.Int("axis");
  View view{input};
  for (int part = 0; part < output; ++part) {
    view.offset += ConcreteShape(graph, node.outputs[part])[axis] * input.strides[axis];
  }
  view.desc.shape = ConcreteShape(graph, node.outputs[output]);
  return view;
}

bool SurelyPositive(const Dim& extent) { return (extent - 1).IsNonNegative(); }

// PyTorch joins an empty list to a tensor of any rank.
bool MayBeEmptyList(const Dims& part) { return part.size() == 1 && !SurelyPositive(part[0]); }

// The first input that shows the result's rank.
std::optional<int> PartOfFullRank(const Context& context) {
  bool all_ranked = true;
  for (int index = 0; index < context.input_count(); ++index) {
    const MaybeDims& part = context.shape(index);
    if (part && !MayBeEmptyList(*part)) return index;
    all_ranked &= part.has_value();
  }
  return all_ranked ? std::optional(0) : std::nullopt;
}

// A part with nothing along the axis may have any other extents. So those of the result come from
// the parts that surely have something, or else from all that might, if these agree.
absl::StatusOr<Dims> JoinedShape(Context& context, int first) {
  const size_t rank = context.shape(first)->size();
  BRAID_ASSIGN_OR_RETURN(const int axis, context.SettleAxis(rank));
  Dim total = 0;
  MaybeDims sure;
  std::vector<Dims> candidates;
  for (int index = 0; index < context.input_count(); ++index) {
    Dims part = context.shape(index) ? *context.shape(index) : context.FreshDims(rank);
    const auto mismatch = [&] {
      return Invalid("cannot join ", context.ShapeText(std::min(first, index)), " and ",
                     context.ShapeText(std::max(first, index)), " along axis ", axis);
    };
    if (part.size() != rank) {
      if (!MayBeEmptyList(part) || !context.Unify(part[0], 0)) return mismatch();
      continue;
    }
    const Dim extent = std::exchange(part[axis], 0);
    total = total + extent;
    if (SurelyPositive(extent)) {
      if (!sure) first = index;
      sure = sure ? context.UnifyShapes(*sure, part) : part;
      if (!sure) return mismatch();
    } else if (extent != 0 || candidates.empty()) {
      candidates.push_back(std::move(part));
    } else if (total == 0 && std::ranges::count(part, 0) < std::ranges::count(candidates[0], 0)) {
      candidates[0] = std::move(part);
    }
  }
  Dims shape = sure ? *sure : candidates[0];
  for (size_t i = 0; !sure && i < rank; ++i) {
    const auto differs = [&](const Dims& part) { return part[i] != shape[i]; };
    if (std::ranges::any_of(candidates, differs)) shape[i] = context.Fresh();
  }
  shape[axis] = total;
  return shape;
}

absl::Status InferConcat(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, context.input_count() - 1, Context::kAnyType));
  const std::optional<int> first = PartOfFullRank(context);
  if (!first) return SetResult(context, std::nullopt);
  BRAID_ASSIGN_OR_RETURN(const Dims shape, JoinedShape(context, *first));
  MaybeDims elements;
  if (context.node().Int("axis") == 0) elements.emplace();
  for (int index = 0; elements && index < context.input_count(); ++index) {
    if (const MaybeDims& followed = context.input(index).elements) {
      elements->insert(elements->end(), followed->begin(), followed->end());
    } else {
      elements.reset();
    }
  }
  context.SetOutput(0, context.dtype(0), shape, elements);
  return absl::OkStatus();
}

absl::Status InferGather(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(1, Context::kIndices));
  const MaybeDims& table = context.shape(0);
  const MaybeDims& indices = context.shape(1);
  int axis = 0;
  if (table) {
    BRAID_ASSIGN_OR_RETURN(axis, context.SettleAxis(table->size()));
  }
  if (!table || !indices) {
    context.SetOutput(0, context.dtype(0), std::nullopt);
    return absl::OkStatus();
  }
  Dims shape = *table;
  shape.insert(shape.erase(shape.begin() + axis), indices->begin(), indices->end());
  MaybeDims elements;
  const MaybeDims& source = context.input(0).elements;
  const MaybeDims& picks = context.input(1).elements;
  if (const std::optional<Shape> numbers = picks ? ToNumbers(*picks) : std::nullopt;
      numbers && source && table->size() == 1) {
    const int64_t count = std::ssize(*source);
    elements.emplace();
    for (int64_t index : *numbers) {
      if (index < -count || index >= count) {
        return Invalid("index ", index, " is out of range for ", context.ShapeText(0));
      }
      elements->push_back((*source)[index < 0 ? index + count : index]);
    }
  }
  context.SetOutput(0, context.dtype(0), shape, elements);
  return absl::OkStatus();
}

// The length of a Range whose operands are constants, and are subtracted as T.
template <class T>
absl::StatusOr<Dim> CountRange(const Context& context) {
  const auto operand = [&](int index) -> long double {
    const Tensor& constant = context.input(index).constant;
    if constexpr (std::is_floating_point_v<T>) return FirstReal(constant);
    return constant.values<T>()[0];
  };
  if (operand(2) == 0) return Invalid("delta is 0");
  const long double distance = operand(1) - operand(0);
  long double count = std::ceil(distance / operand(2));
  if constexpr (std::is_floating_point_v<T>) {
    count =
        std::ceil(static_cast<double>(static_cast<T>(distance)) / static_cast<double>(operand(2)));
  }
  if (!(count <= kMaxTensorBytes)) return Invalid("the range is too long, or not a number");
  return static_cast<int64_t>(std::max<long double>(count, 0));
}

absl::StatusOr<Dim> RangeLength(Context& context) {
  if (std::ranges::all_of(std::array{0, 1, 2},
                          [&](int index) { return context.input(index).constant.has_value(); })) {
    switch (context.dtype(0)) {
      case kFloat16:
      case kBFloat16:
        return context.node().Int("stash_type") == kFloat64 ? CountRange<double>(context)
                                                            : CountRange<float>(context);
      case kFloat32:
        return CountRange<float>(context);
      case kFloat64:
        return CountRange<double>(context);
      case kInt16:
        return CountRange<int16_t>(context);
      case kInt32:
        return CountRange<int32_t>(context);
      default:
        return CountRange<int64_t>(context);
    }
  }
  const MaybeDims& start = context.input(0).elements;
  const MaybeDims& limit = context.input(1).elements;
  const MaybeDims& delta = context.input(2).elements;
  if (!start || !limit || !delta || !delta->front().is_number()) return context.Fresh();
  const int64_t step = std::clamp(delta->front().number(), -kMaxTensorBytes, kMaxTensorBytes);
  if (step == 0) return Invalid("delta is 0");
  const Dim distance = (limit->front() - start->front()) * (step > 0 ? 1 : -1);
  return Dim::FloorDiv(Dim::Max(distance, 0) + (std::abs(step) - 1), std::abs(step));
}

absl::Status InferRange(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 2, Context::kNumbers));
  const DType dtype = context.dtype(0);
  if (!IsFloat(dtype) && dtype != kInt16 && !IsIndex(dtype)) {
    return Unsupported(DTypeName(dtype), " is not supported");
  }
  if (IsFloat(dtype) && DTypeSize(dtype) == 2) {
    BRAID_ASSIGN_OR_RETURN(const DType stash, TypeNamedBy(context, "stash_type", kFloat32));
    if (stash != kFloat32 && stash != kFloat64) {
      return Unsupported("stash_type must be float32 or float64, not ", DTypeName(stash));
    }
    context.Settle("stash_type", int64_t{stash});
  }
  for (int index : {0, 1, 2}) BRAID_RETURN_IF_ERROR(context.RequireOneElement(index));
  BRAID_ASSIGN_OR_RETURN(const Dim length, RangeLength(context));
  context.SetOutput(0, dtype, Dims{length});
  return absl::OkStatus();
}

}  // namespace

std::vector<Schema> SelectionSchemas() {
  return {
      {.op = "Slice",
       .kind = Schema::kView,
       .min_inputs = 3,
       .max_inputs = 5,
       .shape_inputs = {1, 2, 3, 4},
       .infer = InferSlice,
       .view = SliceView,
       .sharding = shard::Slice},
      {.op = "Split",
       .kind = Schema::kView,
       .max_inputs = 2,
       .max_outputs = Schema::kAnyNumber,
       .attributes = {{"axis", 0}, {"num_outputs", 0, AttributeSpec::kOptional}},
       .shape_inputs = {1},
       .infer = InferSplit,
       .view = SplitView,
       .sharding = shard::BesideAxis},
      {.op = "Concat",
       .kind = Schema::kConcat,
       .max_inputs = Schema::kAnyNumber,
       // A rewrite sets "grows" where the first part is an input that has no fixed length.
       .attributes = {{"axis", 0, AttributeSpec::kRequired},
                      {"grows", 0, AttributeSpec::kOptional}},
       .infer = InferConcat,
       .traits = Schema::kMoves | Schema::kExtends,
       .sharding = shard::AllBesideAxis},
      {.op = "Gather",
       .min_inputs = 2,
       .max_inputs = 2,
       // A rewrite sets "tied" where the table is a matmul's constant, and `axis` that of its
       // columns.
       .attributes = {{"axis", 0}, {"tied", 0, AttributeSpec::kOptional}},
       .picks_elements = true,
       .infer = InferGather,
       .traits = Schema::kMoves,
       .sharding = shard::Gather},
      {.op = "Range",
       .min_inputs = 3,
       .max_inputs = 3,
       .attributes = {{"stash_type", 0, AttributeSpec::kOptional}},
       .shape_inputs = {0, 1, 2},
       .infer = InferRange,
       .traits = Schema::kCounts},
  };
}

}  // namespace braid::engine
