// Windows that spread an input over a larger image, or whose taps move.

#include <algorithm>
#include <string>

#include "engine/ops/families.h"
#include "engine/ops/requirements.h"
#include "engine/ops/sharding.h"
#include "engine/ops/window.h"

namespace braid::engine {
namespace {

using Context = InferContext;
using Ints = std::vector<int64_t>;

// The spatial extents that the windows at all of x's pixels cover, before any padding is cut.
absl::StatusOr<Dims> SpreadWindow(Context& context, const Dims& x, const Dims& kernel) {
  BRAID_ASSIGN_OR_RETURN(const Ints strides, SettleList(context, "strides", kernel.size(), 1));
  BRAID_ASSIGN_OR_RETURN(const Ints dilations, SettleList(context, "dilations", kernel.size(), 1));
  Dims covered;
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    BRAID_ASSIGN_OR_RETURN(const Dim starts, CheckedProduct({x[axis + 2], strides[axis]}));
    covered.push_back(starts - strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1);
  }
  return covered;
}

// The result's spatial extents. Settles "crops", which is empty until it is known: how much of
// `covered` goes at the start of each axis, and then at each end, where less than 0 extends it.
absl::StatusOr<Dims> CropSpread(Context& context, const Dims& x, const Dims& covered) {
  const Node& node = context.node();
  const size_t rank = covered.size();
  BRAID_ASSIGN_OR_RETURN(const std::string mode, SettleAutoPad(context));
  BRAID_ASSIGN_OR_RETURN(const Ints extra, SettleList(context, "output_padding", rank, 0));
  BRAID_ASSIGN_OR_RETURN(Ints crops, SettleList(context, "pads", 2 * rank, 0));
  if (mode == "VALID") std::ranges::fill(crops, 0);
  Ints wanted;
  if (node.Has("output_shape")) {
    // Some exporters list the batch and the channels too.
    const size_t count = node.Ints("output_shape").size() == rank + 2 ? rank + 2 : rank;
    BRAID_ASSIGN_OR_RETURN(wanted, SettleList(context, "output_shape", count, 0));
  }
  bool settled = true;
  Dims extents;
  for (size_t axis = 0; axis < rank; ++axis) {
    const Dim whole = covered[axis] + extra[axis];
    Dim extent = whole - crops[axis] - crops[axis + rank];
    if (mode.starts_with("SAME")) extent = x[axis + 2] * node.Ints("strides")[axis];
    if (!wanted.empty()) extent = wanted[wanted.size() - rank + axis];
    if (SurelyLess(extent, 1)) return Invalid("nothing is left of spatial axis ", axis);
    const Dim total = whole - extent;
    extents.push_back(extent);
    settled &= total.is_number();
    if (!settled) continue;
    if (mode.starts_with("SAME") || !wanted.empty()) {
      crops[axis] = (std::max<int64_t>(total.number(), 0) + (mode == "SAME_UPPER" ? 0 : 1)) / 2;
    }
    crops[axis + rank] = total.number() - crops[axis] - extra[axis];
  }
  context.Settle("crops", settled ? crops : Ints());
  return extents;
}

absl::Status InferConvTranspose(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 2, Context::kFloats));
  const MaybeDims& either = context.shape(0) ? context.shape(0) : context.shape(1);
  if (!either) return SetResult(context, either);
  if (either->size() < 3) return Invalid(DimsToString(*either), " has no spatial axis");
  BRAID_ASSIGN_OR_RETURN(const Dims x, context.Ranked(0, either->size()));
  BRAID_ASSIGN_OR_RETURN(const Dims w, context.Ranked(1, either->size()));
  BRAID_ASSIGN_OR_RETURN(const int64_t group, IntBetween(context, "group", 1, kMaxWindowNumber));
  if (!context.Unify(x[1], w[0]) || (w[0].is_number() && w[0].number() % group != 0)) {
    return Invalid("channels differ, with group ", group, ": input ", context.ShapeText(0),
                   ", weights ", context.ShapeText(1));
  }
  BRAID_ASSIGN_OR_RETURN(const Dim channels, CheckedProduct({w[1], group}));
  BRAID_RETURN_IF_ERROR(context.RequireShape(2, {channels}));
  const Dims kernel(w.begin() + 2, w.end());
  BRAID_RETURN_IF_ERROR(SettleKernel(context, kernel));
  BRAID_ASSIGN_OR_RETURN(const Dims covered, SpreadWindow(context, x, kernel));
  BRAID_ASSIGN_OR_RETURN(Dims shape, CropSpread(context, x, covered));
  shape.insert(shape.begin(), {x[0], channels});
  return SetResult(context, shape);
}

absl::Status InferMaxUnpool(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(1, Context::kIndices));
  const size_t rank = context.node().Ints("kernel_shape").size();
  BRAID_ASSIGN_OR_RETURN(const Ints kernel, SettleList(context, "kernel_shape", rank, 1));
  BRAID_ASSIGN_OR_RETURN(const Dims x, context.Ranked(0, rank + 2));
  BRAID_RETURN_IF_ERROR(context.RequireShape(1, x));
  BRAID_ASSIGN_OR_RETURN(const Ints pads, SettleList(context, "pads", 2 * rank, 0));
  BRAID_ASSIGN_OR_RETURN(Dims shape, SpreadWindow(context, x, ToDims(kernel)));
  if (context.has_input(2)) {
    // The pooled image may have been larger than the windows cover, or with `ceil_mode` smaller.
    BRAID_ASSIGN_OR_RETURN(const Dims wanted, ListedExtents(context, 2, rank + 2));
    if (context.UnifyShapes({wanted[0], wanted[1]}, {x[0], x[1]}))
      return SetResult(context, wanted);
    return Invalid("output_shape ", DimsToString(wanted),
                   " must have the batch and the channels of ", context.ShapeText(0));
  }
  for (size_t axis = 0; axis < rank; ++axis) {
    shape[axis] = shape[axis] - pads[axis] - pads[axis + rank];
    if (SurelyLess(shape[axis], 1)) return Invalid("nothing is left of spatial axis ", axis);
  }
  shape.insert(shape.begin(), {x[0], x[1]});
  return SetResult(context, shape);
}

// Settles "kernel_shape", and "places": how many positions the window has on each axis.
absl::Status InferCol2Im(Context& context) {
  BRAID_ASSIGN_OR_RETURN(const Dims x, context.Ranked(0, 3));
  BRAID_ASSIGN_OR_RETURN(const std::optional<Context::List> image, context.ReadList(1));
  if (!image) return SetResult(context, std::nullopt);
  const size_t rank = image->size();
  BRAID_ASSIGN_OR_RETURN(Dims shape, ListedExtents(context, 1, rank));
  BRAID_ASSIGN_OR_RETURN(const Dims block, ListedExtents(context, 2, rank));
  shape.insert(shape.begin(), {x[0], context.Fresh()});
  const std::optional<Shape> kernel = ToNumbers(block);
  if (!kernel) return SetResult(context, shape);
  context.Settle("kernel_shape", Ints(kernel->begin(), kernel->end()));
  BRAID_RETURN_IF_ERROR(SettleList(context, "kernel_shape", rank, 1).status());
  BRAID_ASSIGN_OR_RETURN(const Dim taps, CheckedProduct(block));
  shape[1] = Dim::FloorDiv(x[1], taps);
  BRAID_ASSIGN_OR_RETURN(const Dims places, SlideWindow(context, shape, block, false));
  BRAID_ASSIGN_OR_RETURN(const Dim count, CheckedProduct(places));
  if ((x[1].is_number() && shape[1] * taps != x[1]) || !context.Unify(x[2], count)) {
    return Invalid(context.ShapeText(0), " does not hold ", DimsToString(places), " blocks of ",
                   DimsToString(block));
  }
  if (const std::optional<Shape> numbers = ToNumbers(places)) {
    context.Settle("places", Ints(numbers->begin(), numbers->end()));
  }
  return SetResult(context, shape);
}

absl::Status InferDeformConv(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 4, Context::kFloats));
  BRAID_ASSIGN_OR_RETURN(const int64_t groups,
                         IntBetween(context, "offset_group", 1, kMaxWindowNumber));
  BRAID_ASSIGN_OR_RETURN(const MaybeDims shape, ConvolvedShape(context, 3));
  const MaybeDims& x = context.shape(0);
  const MaybeDims& w = context.shape(1);
  if (!shape || !x || !w) return SetResult(context, shape);
  if ((*x)[1].is_number() && (*x)[1].number() % groups != 0) {
    return Invalid("the channels of ", context.ShapeText(0), " do not divide into ", groups,
                   " offset groups");
  }
  Dims per_tap = *shape;
  BRAID_ASSIGN_OR_RETURN(per_tap[1], CheckedProduct({Product(std::span(*w).subspan(2)), groups}));
  BRAID_RETURN_IF_ERROR(context.RequireShape(4, per_tap));
  per_tap[1] = per_tap[1] * (std::ssize(*x) - 2);
  BRAID_RETURN_IF_ERROR(context.RequireShape(2, per_tap));
  return SetResult(context, shape);
}

// From x, offsets and a mask that InferDeformConv has checked, to [batch, channels, taps, places].
absl::Status InferDeformedColumns(Context& context) {
  const Dims kernel = ToDims(context.node().Ints("kernel_shape"));
  BRAID_ASSIGN_OR_RETURN(const Dims x, context.Ranked(0, kernel.size() + 2));
  BRAID_ASSIGN_OR_RETURN(const Dims places, SlideWindow(context, x, kernel, false));
  return SetResult(context, Dims{x[0], x[1], Product(kernel), Product(places)});
}

}  // namespace

std::vector<Schema> UnfoldingSchemas() {
  constexpr auto kOptional = AttributeSpec::kOptional;
  const auto list = [](std::string_view name) { return AttributeSpec{name, Ints(), kOptional}; };
  const std::vector<AttributeSpec> deformed =
      WindowAttributes(kOptional, {{"group", 1}, {"offset_group", 1}});
  return {
      {.op = "ConvTranspose",
       .kind = Schema::kComposite,
       .min_inputs = 2,
       .max_inputs = 3,
       .attributes = WindowAttributes(
           kOptional, {{"group", 1}, list("output_padding"), list("output_shape"), list("crops")}),
       .infer = InferConvTranspose},
      {.op = "MaxUnpool",
       .kind = Schema::kComposite,
       .min_inputs = 2,
       .max_inputs = 3,
       .attributes = {{"kernel_shape", Ints(), AttributeSpec::kRequired},
                      list("strides"),
                      list("dilations"),
                      list("pads")},
       .shape_inputs = {2},
       .infer = InferMaxUnpool},
      {.op = "Col2Im",
       .min_inputs = 3,
       .max_inputs = 3,
       .attributes = WindowAttributes(kOptional, {list("places")}),
       .shape_inputs = {1, 2},
       .infer = InferCol2Im,
       .sharding = shard::Batch},
      {.op = "DeformConv",
       .kind = Schema::kComposite,
       .min_inputs = 3,
       .max_inputs = 5,
       .attributes = deformed,
       .infer = InferDeformConv},
      {.op = "DeformedColumns",
       .kind = Schema::kFused,
       .min_inputs = 2,
       .max_inputs = 3,
       .attributes = deformed,
       .infer = InferDeformedColumns},
  };
}

}  // namespace braid::engine
