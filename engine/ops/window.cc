#include "engine/ops/window.h"

#include <algorithm>
#include <string>

#include "engine/ops/chain_attributes.h"
#include "engine/ops/families.h"
#include "engine/ops/requirements.h"
#include "engine/ops/sharding.h"

namespace braid::engine {
namespace {

using Context = InferContext;
using Ints = std::vector<int64_t>;

}  // namespace

absl::StatusOr<Ints> SettleList(Context& context, std::string_view name, size_t count,
                                int64_t least) {
  if (!context.node().Has(name)) context.Settle(name, Ints(count, least));
  const Ints& list = context.node().Ints(name);
  if (list.size() != count) {
    return Invalid(name, " ", ShapeToString(list), " must have ", count, " elements");
  }
  for (int64_t number : list) {
    if (number < least || number > kMaxWindowNumber) {
      return Invalid(name, " ", ShapeToString(list), " is out of range");
    }
  }
  return list;
}

absl::StatusOr<std::string> SettleAutoPad(Context& context) {
  SettleEmptyString(context, "auto_pad", "NOTSET");
  BRAID_RETURN_IF_ERROR(
      context.RequireChoice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}));
  return context.node().String("auto_pad");
}

absl::StatusOr<Dims> SlideWindow(Context& context, const Dims& input, const Dims& kernel,
                                 bool ceil_mode) {
  const size_t rank = kernel.size();
  BRAID_ASSIGN_OR_RETURN(const Ints strides, SettleList(context, "strides", rank, 1));
  BRAID_ASSIGN_OR_RETURN(const Ints dilations, SettleList(context, "dilations", rank, 1));
  BRAID_ASSIGN_OR_RETURN(Ints pads, SettleList(context, "pads", 2 * rank, 0));
  BRAID_ASSIGN_OR_RETURN(const std::string mode, SettleAutoPad(context));
  const bool same = mode == "SAME_UPPER" || mode == "SAME_LOWER";
  if (mode != "NOTSET") {
    std::ranges::fill(pads, 0);
    // ONNX's formulas for auto_pad give the same extents in both rounding modes.
    if (ceil_mode) context.Settle("ceil_mode", 0);
    ceil_mode = false;
  }
  bool settled = true;
  Dims output;
  for (size_t axis = 0; axis < rank; ++axis) {
    const Dim& extent = input[axis + 2];
    const int64_t stride = strides[axis];
    const Dim reach = (kernel[axis] - 1) * dilations[axis] + 1;
    if (same) {
      output.push_back(Dim::FloorDiv(extent + (stride - 1), stride));
      const Dim total = Dim::Max((output.back() - 1) * stride + reach - extent, 0);
      settled &= total.is_number();
      if (!settled) continue;
      pads[axis] = (total.number() + (mode == "SAME_LOWER" ? 1 : 0)) / 2;
      pads[axis + rank] = total.number() - pads[axis];
      continue;
    }
    const Dim room = extent + pads[axis] + pads[axis + rank] - reach;
    Dim count = Dim::FloorDiv(room + stride + (ceil_mode ? stride - 1 : 0), stride);
    if (count.is_number() && count.number() < 1 && extent != 0) {
      return Invalid("a window of ", DimsToString(kernel), " does not fit in the padded input ",
                     DimsToString(input));
    }
    if (ceil_mode) {
      // The window that rounding up adds is dropped if it would start in the end padding.
      const Dim starts = Dim::FloorDiv(extent + pads[axis] + (stride - 1), stride);
      count = Dim::Max(count - 1, Dim::Min(count, starts));
    }
    output.push_back(count.is_number() ? Dim::Max(count, 0) : count);
  }
  if (settled) {
    context.Settle("pads", pads);
    context.Settle("auto_pad", "NOTSET");
  }
  return output;
}

std::vector<AttributeSpec> WindowAttributes(AttributeSpec::Presence kernel_shape,
                                            std::vector<AttributeSpec> own) {
  own.push_back({"kernel_shape", Ints(), kernel_shape});
  own.push_back({"auto_pad", "NOTSET"});
  for (std::string_view name : {"strides", "dilations", "pads"}) {
    own.push_back({name, Ints(), AttributeSpec::kOptional});
  }
  return own;
}

absl::Status SettleKernel(Context& context, const Dims& kernel) {
  const Node& node = context.node();
  if (node.Has("kernel_shape") && !context.UnifyShapes(kernel, ToDims(node.Ints("kernel_shape")))) {
    return Invalid("kernel_shape is ", ShapeToString(node.Ints("kernel_shape")), ": input ",
                   context.ShapeText(0), ", weights ", context.ShapeText(1));
  }
  const std::optional<Shape> numbers = ToNumbers(kernel);
  if (!numbers) return absl::OkStatus();
  context.Settle("kernel_shape", Ints(numbers->begin(), numbers->end()));
  return SettleList(context, "kernel_shape", kernel.size(), 1).status();
}

absl::StatusOr<MaybeDims> ConvolvedShape(Context& context, int bias_index) {
  const auto mismatch = [&](const auto&... what) {
    return Invalid(what..., ": input ", context.ShapeText(0), ", weights ", context.ShapeText(1));
  };
  const MaybeDims& either = context.shape(0) ? context.shape(0) : context.shape(1);
  if (!either) return std::nullopt;
  const auto dims = [&](int index) {
    const MaybeDims& shape = context.shape(index);
    return shape ? *shape : context.FreshDims(either->size());
  };
  const Dims x = dims(0);
  const Dims w = dims(1);
  if (x.size() < 3 || x.size() != w.size()) return mismatch("ranks must be equal and at least 3");
  const int64_t group = context.node().Int("group");
  if (group < 1 || group > kMaxWindowNumber || (w[0].is_number() && w[0].number() % group != 0)) {
    return mismatch("the filters do not divide into ", group, " groups");
  }
  if (!context.Unify(x[1], w[1] * group)) return mismatch("channels differ, with group ", group);
  if (const MaybeDims bias =
          context.has_input(bias_index) ? context.shape(bias_index) : std::nullopt;
      bias && !context.UnifyShapes(*bias, {w[0]})) {
    return mismatch("the bias ", context.ShapeText(bias_index),
                    " needs one element for each filter");
  }
  const Dims kernel(w.begin() + 2, w.end());
  BRAID_RETURN_IF_ERROR(SettleKernel(context, kernel));
  BRAID_ASSIGN_OR_RETURN(Dims shape, SlideWindow(context, x, kernel, false));
  shape.insert(shape.begin(), {x[0], w[0]});
  return shape;
}

namespace {

// Also serves FusedConv.
absl::Status InferConv(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 3, Context::kFloats));
  BRAID_ASSIGN_OR_RETURN(const MaybeDims shape, ConvolvedShape(context, 2));
  if (const MaybeDims residual = context.has_input(3) ? context.shape(3) : std::nullopt;
      shape && residual && !context.UnifyShapes(*shape, *residual)) {
    return Invalid("cannot add ", context.ShapeText(3), " to the result ", DimsToString(*shape));
  }
  context.SetOutput(0, context.dtype(0), shape);
  return absl::OkStatus();
}

template <Context::TypeClass kTypes>
absl::Status InferPool(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(0, kTypes));
  const size_t rank = context.node().Ints("kernel_shape").size();
  BRAID_ASSIGN_OR_RETURN(const Ints kernel, SettleList(context, "kernel_shape", rank, 1));
  const MaybeDims& given = context.shape(0);
  if (rank == 0 || rank > kMaxRank || (given && given->size() != rank + 2)) {
    return Invalid("kernel_shape ", ShapeToString(kernel), " does not suit ", context.ShapeText(0));
  }
  const Dims x = given ? *given : context.FreshDims(rank + 2);
  BRAID_ASSIGN_OR_RETURN(
      Dims shape, SlideWindow(context, x, ToDims(kernel), context.node().Int("ceil_mode") != 0));
  shape.insert(shape.begin(), {x[0], x[1]});
  context.SetOutput(0, context.node().op == "MaxPoolIndices" ? kInt64 : context.dtype(0), shape);
  context.SetOutput(1, kInt64, shape);
  return absl::OkStatus();
}

absl::Status InferLpPool(Context& context) {
  if (context.node().Int("p") < 1) return Invalid("p must be at least 1");
  if (context.node().op == "LpPool") return InferPool<Context::kFloats>(context);
  BRAID_RETURN_IF_ERROR(context.RequireType(0, Context::kFloats));
  MaybeDims shape = context.shape(0);
  if (shape && shape->size() < 3) return Invalid(context.ShapeText(0), " has no spatial axis");
  if (shape) std::fill(shape->begin() + 2, shape->end(), 1);
  context.SetOutput(0, context.dtype(0), shape);
  return absl::OkStatus();
}

double ConvFlops(const Graph& graph, const Node& node) {
  const Shape weights = ConcreteShape(graph, node.inputs[1]);
  return 2 * static_cast<double>(ElementCount(std::span(weights).subspan(1)));
}

double PoolFlops(const Graph& /*graph*/, const Node& node) {
  double taps = 1;
  for (int64_t extent : node.Ints("kernel_shape")) taps *= static_cast<double>(extent);
  return 2 * taps;
}

}  // namespace

std::vector<Schema> WindowSchemas() {
  constexpr auto kOptional = AttributeSpec::kOptional;
  constexpr auto kRequired = AttributeSpec::kRequired;
  const std::vector<AttributeSpec> max_pool = WindowAttributes(
      kRequired,
      {AttributeSpec::Switch("ceil_mode", false), AttributeSpec::Switch("storage_order", false)});
  // A rewrite sets it where the operands have no more digits than TF32.
  const AttributeSpec tf32 = {"tf32", 0, kOptional};
  return {
      {.op = "Conv",
       .min_inputs = 2,
       .max_inputs = 3,
       .attributes = WindowAttributes(kOptional, {{"group", 1}, tf32}),
       .infer = InferConv,
       .flops_per_element = ConvFlops,
       .traits = Schema::kConv,
       .operands = {"x", "w", "bias"},
       .sharding = shard::Conv,
       .with_epilogue = "FusedConv"},
      {.op = "FusedConv",
       .kind = Schema::kFused,
       .min_inputs = 2,
       .max_inputs = kMaxEpilogueInputs,
       .attributes =
           WithChain(WindowAttributes(kOptional, {{"group", 1}, {"activation", "none"}, tf32})),
       .infer = InferConv,
       .flops_per_element = ConvFlops,
       .traits = Schema::kConv,
       .operands = {"x", "w", "bias", "residual"},
       .sharding = shard::Conv,
       .with_epilogue = "FusedConv"},
      // A rewrite leaves the second output to MaxPoolIndices.
      {.op = "MaxPool",
       .max_outputs = 2,
       .attributes = max_pool,
       .infer = InferPool<Context::kNumbers>,
       .flops_per_element = PoolFlops,
       .traits = Schema::kSelects | Schema::kSafeIn16Bits,
       .sharding = shard::BatchAndChannels},
      {.op = "MaxPoolIndices",
       .kind = Schema::kFused,
       .attributes = max_pool,
       .infer = InferPool<Context::kNumbers>,
       .flops_per_element = PoolFlops},
      {.op = "LpPool",
       .attributes =
           WindowAttributes(kRequired, {AttributeSpec::Switch("ceil_mode", false), {"p", 2}}),
       .infer = InferLpPool,
       .flops_per_element = PoolFlops,
       .sharding = shard::BatchAndChannels},
      {.op = "GlobalLpPool",
       .attributes = {{"p", 2}},
       .infer = InferLpPool,
       .sharding = shard::BatchAndChannels},
      {.op = "AveragePool",
       .attributes =
           WindowAttributes(kRequired, {AttributeSpec::Switch("ceil_mode", false),
                                        AttributeSpec::Switch("count_include_pad", false)}),
       .infer = InferPool<Context::kFloats>,
       .flops_per_element = PoolFlops,
       .traits = Schema::kSafeIn16Bits,
       .sharding = shard::BatchAndChannels},
  };
}

}  // namespace braid::engine
