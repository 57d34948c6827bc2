#include "kernels/generic/resize.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "engine/core/first_real.h"
#include "engine/core/host_tensor.h"
#include "engine/ops/resize_scale.h"
#include "kernels/generic/families.h"

namespace braid::generic {
namespace {

enum ResizeInput : int { kRegion = 1, kScales, kSizes };

// What the node says of one axis.
struct AxisScaling {
  double scale() const { return numerator / denominator; }

  int64_t axis = 0;
  double from = 0;  // The extents.
  double to = 0;
  // The scale stays a fraction, so that coordinates which should be whole are.
  double numerator = 1;
  double denominator = 1;
  float step = 1;    // The inverse of the scale, as PyTorch and TensorFlow hold it.
  double start = 0;  // The region.
  double end = 1;
};

bool Crops(const engine::Node& node) {
  return node.String("coordinate_transformation_mode") == "tf_crop_and_resize";
}

// The axes that change, those that shrink most first.
std::vector<AxisScaling> ReadScalings(const PrepareContext& context) {
  const engine::Node& node = context.node();
  const std::vector<int64_t>& listed = node.Ints("axes");
  const Shape& x = context.input(0).shape;
  const Shape& y = context.output(0).shape;
  std::vector<AxisScaling> axes;
  // ONNX Runtime copies an input that keeps its shape, whatever the scales. In these modes PyTorch
  // does too.
  const std::string& mode = node.String("mode");
  if (x == y && !Crops(node) && (mode == "linear" || (mode == "nearest" && x.size() == 4))) {
    return axes;
  }
  const bool has_scales = node.HasInput(kScales) && context.input(kScales).size() > 0;
  const std::string& policy = node.String("keep_aspect_ratio_policy");
  Shape from;
  for (int64_t axis : listed) from.push_back(x[axis]);
  for (size_t i = listed.size(); i-- > 0;) {
    AxisScaling axis{listed[i], static_cast<double>(from[i]), static_cast<double>(y[listed[i]])};
    if (has_scales) {
      const float scale = context.constant(kScales).values<float>()[i];
      axis.numerator = scale;
      axis.step = static_cast<float>(1 / engine::ScaleAsWritten(scale));
    } else {
      const std::vector<int64_t> sizes = engine::ReadInts(context.constant(kSizes));
      const size_t leading = policy == "stretch" ? i : engine::LeadingAxis(policy, from, sizes);
      axis.numerator = static_cast<double>(sizes[leading]);
      axis.denominator = static_cast<double>(from[leading]);
      axis.step = static_cast<float>(axis.denominator / axis.numerator);
    }
    if (Crops(node)) {
      axis.start = engine::RealAt(context.constant(kRegion), i);
      axis.end = engine::RealAt(context.constant(kRegion), i + listed.size());
    }
    if (axis.scale() != 1 || axis.start != 0 || axis.end != 1) axes.push_back(axis);
  }
  std::ranges::stable_sort(axes, {}, &AxisScaling::scale);
  return axes;
}

// The corners of the result meet those of the region, even if the scale leaves a fraction.
void PlaceBetweenCorners(const AxisScaling& axis, ResizedAxis& settings) {
  const double last = axis.from - 1;
  if (axis.to == 1) {
    settings.exact = {.base = settings.crops ? (axis.start + axis.end) / 2 * last : 0, .width = 0};
  } else {
    settings.exact = {.base = axis.start * last,
                      .width = axis.end - axis.start,
                      .factor = last,
                      .divisor = axis.to - 1};
  }
  settings.runtime = settings.exact;
  if (settings.crops && axis.to > 1) {
    const auto start = static_cast<float>(axis.start);
    settings.runtime.precision = Placement::kSingle;
    settings.runtime.base = start * static_cast<float>(last);
    settings.runtime.width = static_cast<float>(axis.end) - start;
  }
  settings.framework = settings.runtime;
}

void Place(const std::string& mode, const AxisScaling& axis, ResizedAxis& settings) {
  if (mode == "align_corners" || settings.crops || (mode == "pytorch_half_pixel" && axis.to == 1)) {
    return PlaceBetweenCorners(axis, settings);
  }
  Placement placement{.precision = Placement::kSingleQuotient};
  if (mode != "asymmetric") placement.shift = 0.5;
  if (mode != "asymmetric" && mode != "tf_half_pixel_for_nn") placement.tail = -0.5;
  if (mode == "half_pixel_symmetric") {
    const double exact_to = axis.from * axis.numerator / axis.denominator;
    placement.base = axis.from / 2 * (1 - axis.to / exact_to);
  }
  settings.exact = settings.runtime = settings.framework = placement;
  settings.exact.precision = Placement::kDouble;
  settings.exact.factor = axis.denominator;
  settings.exact.divisor = axis.numerator;
  settings.runtime.divisor = axis.scale();
  settings.framework.factor = axis.step;
}

ResizedAxis Settle(const engine::Node& node, const AxisScaling& axis) {
  ResizedAxis settings{
      .places = static_cast<int64_t>(axis.to), .last = axis.from - 1, .crops = Crops(node)};
  const std::string& transformation = node.String("coordinate_transformation_mode");
  Place(transformation, axis, settings);
  if (const std::string& mode = node.String("mode"); mode != "nearest") {
    settings.filter = mode == "cubic" ? ResizedAxis::kCubic : ResizedAxis::kLinear;
    settings.shrink = node.Int("antialias") != 0 ? std::min(axis.scale(), 1.0) : 1;
    settings.taps =
        2 * static_cast<int64_t>(std::ceil((mode == "cubic" ? 2 : 1) / settings.shrink));
    settings.cubic_a = node.Float("cubic_coeff_a");
    settings.excludes_outside = node.Int("exclude_outside") != 0;
    return settings;
  }
  const std::string& rounding = node.String("nearest_mode");
  if (rounding == "round_prefer_floor") settings.bias = -0.5;
  if (rounding == "round_prefer_ceil") settings.bias = 0.5;
  settings.rounds_up = rounding == "round_prefer_floor" || rounding == "ceil" ||
                       (rounding == "opset10" && axis.scale() < 1);
  // This is the form that PyTorch and TensorFlow export.
  if (transformation == "asymmetric" && !settings.rounds_up && settings.bias == 0) {
    settings.runtime = settings.framework;
  }
  return settings;
}

}  // namespace

ResizePlan PlanResize(PrepareContext& context) {
  const engine::Node& node = context.node();
  const bool transposes_first =
      node.Has("is_output") && context.output(0).size() > context.input(0).size();
  ResizePlan plan{transposes_first ? engine::RowMajorOrder(context.input(0).rank())
                                   : FollowInput(context)};
  Shape shape = context.input(0).shape;
  for (const AxisScaling& axis : ReadScalings(context)) {
    shape[axis.axis] = context.output(0).shape[axis.axis];
    plan.stages.push_back({axis.axis, Settle(node, axis), shape});
  }
  for (int input : {kRegion, kScales, kSizes}) {
    if (node.HasInput(input)) context.IgnoreInput(input);
  }

  // Between axes, sums keep the precision that rounding once needs.
  DType between = context.input(0).dtype;
  if (node.String("mode") != "nearest") {
    between = between == kFloat32 || DTypeSize(between) <= 2 ? kFloat32 : kFloat64;
  }
  // The stages write two arrays in turn.
  int64_t bytes[2] = {};
  for (size_t i = 0; i + 1 < plan.stages.size(); ++i) {
    const int64_t size = engine::ElementCount(plan.stages[i].shape) * DTypeSize(between);
    bytes[i % 2] = std::max(bytes[i % 2], portable::RoundUp(size, engine::kScratchAlignment));
  }
  for (size_t i = 0; i + 1 < plan.stages.size(); ++i) {
    plan.stages[i].target = Temporary{between, i % 2 == 0 ? 0 : bytes[0]};
  }
  plan.temporary_bytes = bytes[0] + bytes[1];
  return plan;
}

Passes Resize(PrepareContext& context) {
  const ResizePlan plan = PlanResize(context);
  const TensorDesc& y = context.output(0);
  Shape strides = context.input(0).strides;
  if (plan.stages.empty()) {
    context.AllowInPlace(0);
    return std::vector<Pass>{{LoopOver(y.shape, {y.strides, strides}, plan.order), Duplicate{}, 1}};
  }
  // The table comes before the temporaries.
  int64_t table_bytes = 0;
  for (const ResizeStage& stage : plan.stages) {
    const int64_t entries = stage.settings.places * stage.settings.taps;
    table_bytes = std::max(table_bytes, entries * int64_t{sizeof(ResizeTap)});
  }
  context.SetScratchBytes(table_bytes + plan.temporary_bytes);

  std::vector<Pass> passes;
  std::optional<Temporary> source;
  for (auto [axis, settings, shape, target] : plan.stages) {
    if (target) target->offset += table_bytes;
    const auto taps = static_cast<double>(settings.taps);
    const Shape dense = TensorDesc::Dense(y.dtype, shape, plan.order).strides;
    passes.push_back({LoopOver({settings.places}, {Shape{1}}), FindTaps{settings}, 5 + 3 * taps});
    passes.push_back(
        {.loop = LoopOver(shape, {dense, With(strides, axis, 0), With({}, axis, settings.taps)},
                          plan.order),
         .body = Resample{source ? kTemporary : 0, target ? kSecondTemporary : kResult,
                          settings.taps, strides[axis]},
         .item_ns = 1.5 * taps,
         .temporaries = {source, target}});
    source = target;
    strides = dense;
  }
  for (const ResizeStage& stage : plan.stages) {
    const ResizedAxis& settings = stage.settings;
    const auto is_within = [&](int64_t place) {
      const double x = settings.exact(static_cast<double>(place));
      return x >= 0 && x <= settings.last;
    };
    if (!settings.crops || (is_within(0) && is_within(settings.places - 1))) continue;
    const double value = AsElement(context.node().Float("extrapolation_value"), y.dtype);
    passes.push_back({LoopOver(y.shape, {y.strides, With({}, stage.axis, 1)}, plan.order),
                      Extrapolate{settings, value}, 3});
  }
  return passes;
}

}  // namespace braid::generic
