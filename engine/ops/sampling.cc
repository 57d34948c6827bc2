// Operators that read an image at coordinates of their own.

#include <algorithm>
#include <cmath>

#include "engine/ops/families.h"
#include "engine/ops/requirements.h"
#include "engine/ops/resize_scale.h"
#include "engine/ops/sharding.h"

namespace braid::engine {
namespace {

using Context = InferContext;
using Ints = std::vector<int64_t>;

// Before opset 13, an empty tensor stood for an omitted input.
bool IsGiven(const Context& context, int index) {
  return context.has_input(index) && context.shape(index) != Dims{0};
}

absl::StatusOr<Dim> ScaleExtent(Context& context, const Dim& extent, float scale) {
  if (!(scale > 0 && scale <= 1 << 30)) return Invalid("a scale of ", scale, " is out of range");
  // Scales such as 2 and 0.75 are exact, and keep a symbol.
  for (int64_t parts = 1; parts <= 256; parts *= 2) {
    const float whole = scale * static_cast<float>(parts);
    if (whole != std::floor(whole)) continue;
    BRAID_ASSIGN_OR_RETURN(const Dim scaled, CheckedProduct({extent, static_cast<int64_t>(whole)}));
    return Dim::FloorDiv(scaled, parts);
  }
  if (!extent.is_number()) return context.Fresh();
  const auto from = static_cast<double>(extent.number());
  const double exact = from * scale;
  if (exact > kMaxTensorBytes) return Invalid("a scale of ", scale, " is out of range");
  // Where the product is nearly whole, ONNX Runtime's float32 and PyTorch's float64 can differ.
  const auto runtime = static_cast<int64_t>(exact < 1 << 23 ? static_cast<float>(exact) : exact);
  const auto pytorch = static_cast<int64_t>(from * ScaleAsWritten(scale));
  const Node& node = context.node();
  // Before opset 11 there were no sizes, so a scale may be the quotient of two extents.
  if (node.op == "Upsample" || node.String("nearest_mode").starts_with("opset")) {
    return std::max(runtime, pytorch);
  }
  // PyTorch's exporters write this rounding in every mode.
  return node.String("nearest_mode") == "floor" ? pytorch : runtime;
}

absl::StatusOr<Dims> ScaledExtents(Context& context, int index, Dims extents) {
  if (context.dtype(index) != kFloat32) return Invalid("the scales must be float32");
  BRAID_RETURN_IF_ERROR(context.RequireShape(index, {std::ssize(extents)}));
  const Tensor& scales = context.input(index).constant;
  if (!scales.has_value()) return context.FreshDims(extents.size());
  for (size_t i = 0; i < extents.size(); ++i) {
    BRAID_ASSIGN_OR_RETURN(extents[i], ScaleExtent(context, extents[i], scales.values<float>()[i]));
  }
  return extents;
}

absl::StatusOr<Dims> SizedExtents(Context& context, const Dims& extents) {
  BRAID_ASSIGN_OR_RETURN(Dims sizes, ListedExtents(context, 3, extents.size()));
  const std::string policy = context.node().String("keep_aspect_ratio_policy");
  if (policy == "stretch" || sizes.empty()) return sizes;
  const std::optional<Shape> from = ToNumbers(extents);
  const std::optional<Shape> to = ToNumbers(sizes);
  if (!from || !to) return context.FreshDims(sizes.size());
  if (std::ranges::count(*from, 0) > 0) return Invalid("an empty image has no aspect ratio");
  const size_t leading = LeadingAxis(policy, *from, *to);
  const double ratio = static_cast<double>((*to)[leading]) / static_cast<double>((*from)[leading]);
  for (size_t i = 0; i < sizes.size(); ++i) {
    const double size = std::floor(ratio * static_cast<double>((*from)[i]) + 0.5);
    sizes[i] = static_cast<int64_t>(std::min<double>(size, 2 * kMaxTensorBytes));
  }
  return sizes;
}

absl::Status CheckResizeModes(Context& context) {
  SettleEmptyString(context, "nearest_mode", "opset10");
  BRAID_RETURN_IF_ERROR(context.RequireChoice("mode", {"nearest", "linear", "cubic"}));
  if (context.node().String("mode") != "nearest") {
    BRAID_RETURN_IF_ERROR(context.RequireType(0, Context::kNumbers));
  }
  // "opset10" rounds down when enlarging, and up when shrinking.
  BRAID_RETURN_IF_ERROR(context.RequireChoice(
      "nearest_mode",
      {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "opset9", "opset10"}));
  BRAID_RETURN_IF_ERROR(
      context.RequireChoice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}));
  return context.RequireChoice(
      "coordinate_transformation_mode",
      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
       "tf_half_pixel_for_nn", "tf_crop_and_resize"});
}

absl::Status InferResize(Context& context) {
  BRAID_RETURN_IF_ERROR(CheckResizeModes(context));
  MaybeDims shape = context.shape(0);
  if (!shape) return SetResult(context, shape);
  BRAID_ASSIGN_OR_RETURN(const Ints axes, SettleAxesOrAll(context, shape->size()));
  if (context.node().String("coordinate_transformation_mode") == "tf_crop_and_resize") {
    if (!context.has_input(1)) return Invalid("tf_crop_and_resize needs a region");
    BRAID_RETURN_IF_ERROR(context.RequireType(1, Context::kFloats));
    BRAID_RETURN_IF_ERROR(context.RequireShape(1, {2 * std::ssize(axes)}));
  }
  if (IsGiven(context, 2) == IsGiven(context, 3)) {
    if (!context.has_input(2) || !context.has_input(3) ||
        (context.input(2).constant.has_value() && context.input(3).constant.has_value())) {
      return Invalid("needs either scales or sizes");
    }
    return SetResult(context, context.FreshDims(shape->size()));  // One may turn out empty.
  }
  Dims extents;
  for (int64_t axis : axes) extents.push_back((*shape)[axis]);
  BRAID_ASSIGN_OR_RETURN(const Dims sizes, IsGiven(context, 2) ? ScaledExtents(context, 2, extents)
                                                               : SizedExtents(context, extents));
  for (size_t i = 0; i < axes.size(); ++i) {
    if (extents[i] == 0 && SurelyLess(0, sizes[i])) {
      return Invalid("cannot enlarge the empty axis ", axes[i], " of ", context.ShapeText(0));
    }
    (*shape)[axes[i]] = sizes[i];
  }
  return SetResult(context, shape);
}

// A rewrite takes the axes that surely stay off the list. Of a first axis that is still there,
// nothing shows that it changes.
void ShardResize(ShardingAxes& axes) {
  const auto is_listed = [&](int axis) {
    return std::ranges::count(axes.node.Ints("axes"), axis) > 0;
  };
  axes.has_rule = !is_listed(0);
  for (int axis = 0; axis < axes.out_rank(); ++axis) {
    if (!is_listed(axis)) axes.Add(axis, {axis});
  }
}

absl::Status InferUpsample(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireChoice("mode", {"nearest", "linear"}));
  const MaybeDims& x = context.shape(0);
  if (!x) return SetResult(context, x);
  BRAID_ASSIGN_OR_RETURN(const Dims shape, ScaledExtents(context, 1, *x));
  return SetResult(context, shape);
}

absl::Status InferGridSample(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(1, Context::kFloats));
  // These are the names before opset 20.
  if (context.node().String("mode") == "bilinear") context.Settle("mode", "linear");
  if (context.node().String("mode") == "bicubic") context.Settle("mode", "cubic");
  BRAID_RETURN_IF_ERROR(context.RequireChoice("mode", {"nearest", "linear", "cubic"}));
  BRAID_RETURN_IF_ERROR(context.RequireChoice("padding_mode", {"zeros", "border", "reflection"}));
  const MaybeDims& x = context.shape(0);
  if (!x) return SetResult(context, x);
  BRAID_ASSIGN_OR_RETURN(Dims shape, context.Ranked(1, x->size()));
  if (x->size() < 3 || !context.Unify(shape[0], x->front()) ||
      !context.Unify(shape.back(), std::ssize(*x) - 2)) {
    return Invalid("the grid ", context.ShapeText(1), " does not suit ", context.ShapeText(0));
  }
  shape.pop_back();
  shape.insert(shape.begin() + 1, (*x)[1]);
  return SetResult(context, shape);
}

absl::Status InferAffineGrid(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireType(0, Context::kFloats));
  BRAID_ASSIGN_OR_RETURN(const std::optional<Context::List> size, context.ReadList(1));
  if (!size) return SetResult(context, std::nullopt);
  const int64_t rank = std::ssize(*size) - 2;
  if (rank != 2 && rank != 3) return Invalid("the size must have 4 or 5 elements, not ", rank + 2);
  BRAID_ASSIGN_OR_RETURN(Dims shape, ListedExtents(context, 1, size->size()));
  BRAID_RETURN_IF_ERROR(context.RequireShape(0, {shape[0], rank, rank + 1}));
  shape.erase(shape.begin() + 1);
  shape.emplace_back(rank);
  return SetResult(context, shape);
}

// For regions that are rows of `columns` numbers, each pooled into `bins`.
absl::Status InferRegions(Context& context, int64_t columns, const Ints& bins) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, 1, Context::kFloats));
  BRAID_RETURN_IF_ERROR(context.RequireType(2, Context::kIndices));
  BRAID_ASSIGN_OR_RETURN(const Dims x, context.Ranked(0, 4));
  BRAID_ASSIGN_OR_RETURN(const Dims regions, context.Ranked(1, 2));
  BRAID_RETURN_IF_ERROR(context.RequireShape(1, {regions[0], columns}));
  BRAID_RETURN_IF_ERROR(context.RequireShape(2, {regions[0]}));
  if (bins.size() != 2 || bins[0] < 1 || bins[1] < 1) {
    return Invalid("cannot pool into ", ShapeToString(bins));
  }
  return SetResult(context, Dims{regions[0], x[1], bins[0], bins[1]});
}

absl::Status InferRoiAlign(Context& context) {
  SettleEmptyString(context, "coordinate_transformation_mode", "output_half_pixel");
  BRAID_RETURN_IF_ERROR(context.RequireChoice("mode", {"avg", "max"}));
  BRAID_RETURN_IF_ERROR(
      context.RequireChoice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}));
  // Some exporters write -1 for the adaptive ratio.
  if (context.node().Int("sampling_ratio") < 0) context.Settle("sampling_ratio", 0);
  BRAID_RETURN_IF_ERROR(IntBetween(context, "sampling_ratio", 0, 1024).status());
  return InferRegions(context, 4,
                      {context.node().Int("output_height"), context.node().Int("output_width")});
}

absl::Status InferMaxRoiPool(Context& context) {
  return InferRegions(context, 5, context.node().Ints("pooled_shape"));
}

}  // namespace

std::vector<Schema> SamplingSchemas() {
  constexpr auto kOptional = AttributeSpec::kOptional;
  const AttributeSpec align_corners = AttributeSpec::Switch("align_corners", false);
  return {
      {.op = "Resize",
       .max_inputs = 4,
       .attributes = {AttributeSpec::Switch("antialias", false),
                      AttributeSpec::Switch("exclude_outside", false),
                      {"axes", Ints(), kOptional},
                      {"coordinate_transformation_mode", "half_pixel"},
                      {"cubic_coeff_a", -0.75F},
                      {"extrapolation_value", 0.0F},
                      {"is_output", 0, kOptional},  // A rewrite sets it.
                      {"keep_aspect_ratio_policy", "stretch"},
                      {"mode", "nearest"},
                      {"nearest_mode", "round_prefer_floor"}},
       .shape_inputs = {1, 2, 3},
       .infer = InferResize,
       .sharding = ShardResize},
      {.op = "Upsample",
       .kind = Schema::kComposite,
       .min_inputs = 2,
       .max_inputs = 2,
       .attributes = {{"mode", "nearest"}},
       .shape_inputs = {1},
       .infer = InferUpsample},
      {.op = "GridSample",
       .min_inputs = 2,
       .max_inputs = 2,
       .attributes = {align_corners, {"mode", "linear"}, {"padding_mode", "zeros"}},
       .infer = InferGridSample,
       .sharding = shard::AllBatched},
      {.op = "AffineGrid",
       .kind = Schema::kComposite,
       .min_inputs = 2,
       .max_inputs = 2,
       .attributes = {align_corners},
       .shape_inputs = {1},
       .infer = InferAffineGrid},
      {.op = "RoiAlign",
       .min_inputs = 3,
       .max_inputs = 3,
       .attributes = {{"coordinate_transformation_mode", "half_pixel"},
                      {"mode", "avg"},
                      {"output_height", 1},
                      {"output_width", 1},
                      {"sampling_ratio", 0},
                      {"spatial_scale", 1.0F}},
       .infer = InferRoiAlign},
      {.op = "MaxRoiPool",
       .min_inputs = 2,
       .max_inputs = 2,
       .attributes = {{"pooled_shape", Ints(), AttributeSpec::kRequired}, {"spatial_scale", 1.0F}},
       .infer = InferMaxRoiPool},
  };
}

}  // namespace braid::engine
