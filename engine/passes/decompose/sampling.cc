// Resize is separable: each axis is one ResampleAxis, whose taps and weights are computed here.

#include <algorithm>
#include <cmath>
#include <string>

#include "engine/ops/resize_scale.h"
#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/moves.h"

namespace braid::engine {
namespace {

struct ResizedAxis {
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

bool Crops(const Node& node) {
  return node.String("coordinate_transformation_mode") == "tf_crop_and_resize";
}

// The axes that change, those that shrink most first.
std::vector<ResizedAxis> ReadAxes(const Decomposer& out) {
  const Node& node = out.node();
  const std::vector<int64_t>& listed = node.Ints("axes");
  const Shape x = out.shape(0);
  const Shape y = ResultShape(out);
  std::vector<ResizedAxis> axes;
  // ONNX Runtime copies an input that keeps its shape, whatever the scales. In these modes PyTorch
  // does too.
  const std::string& mode = node.String("mode");
  if (x == y && !Crops(node) && (mode == "linear" || (mode == "nearest" && x.size() == 4))) {
    return axes;
  }
  for (size_t i = listed.size(); i-- > 0;) {
    ResizedAxis axis{listed[i], static_cast<double>(x[listed[i]]),
                     static_cast<double>(y[listed[i]])};
    const bool has_scales = node.HasInput(2) && out.facts(2).constant.size() > 0;
    if (has_scales) {
      axis.numerator = out.facts(2).constant.values<float>()[i];
    } else if (node.String("keep_aspect_ratio_policy") == "stretch") {
      axis.numerator = axis.to;
      axis.denominator = axis.from;
    } else {
      axis.numerator = static_cast<double>(node.Ints("ratio")[0]);
      axis.denominator = static_cast<double>(node.Ints("ratio")[1]);
    }
    axis.step =
        static_cast<float>(has_scales ? 1 / ScaleAsWritten(static_cast<float>(axis.numerator))
                                      : axis.denominator / axis.numerator);
    if (Crops(node)) {
      axis.start = out.facts(1).constant.values<double>()[i];
      axis.end = out.facts(1).constant.values<double>()[i + listed.size()];
    }
    if (axis.scale() != 1 || axis.start != 0 || axis.end != 1) axes.push_back(axis);
  }
  std::ranges::stable_sort(axes, {}, &ResizedAxis::scale);
  return axes;
}

// Whose rounding a coordinate gets. ONNX Runtime and the frameworks compute in float32.
enum class Arithmetic { kExact, kRuntime, kFramework };

double Unscaled(double place, const ResizedAxis& axis, Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::kExact) return place * axis.denominator / axis.numerator;
  const auto single = static_cast<float>(place);
  return arithmetic == Arithmetic::kRuntime ? single / static_cast<float>(axis.scale())
                                            : single * axis.step;
}

// The corners of the result meet those of the region, even if the scale leaves a fraction.
template <class T>
double BetweenCorners(const ResizedAxis& axis, double place) {
  const auto start = static_cast<T>(axis.start);
  const auto last = static_cast<T>(axis.from - 1);
  const T width = static_cast<T>(axis.end) - start;
  return start * last + static_cast<T>(place) * width * last / static_cast<T>(axis.to - 1);
}

// Where in the input a place of the result lies.
double Coordinate(std::string_view mode, const ResizedAxis& axis, double place,
                  Arithmetic arithmetic = Arithmetic::kExact) {
  if (mode == "asymmetric") return Unscaled(place, axis, arithmetic);
  const double centre = Unscaled(place + 0.5, axis, arithmetic);
  if (mode == "tf_half_pixel_for_nn") return centre;
  if (mode == "half_pixel_symmetric") {
    const double exact_to = axis.from * axis.numerator / axis.denominator;
    return axis.from / 2 * (1 - axis.to / exact_to) + centre - 0.5;
  }
  if (mode == "half_pixel" || (mode == "pytorch_half_pixel" && axis.to > 1)) return centre - 0.5;
  const bool crops = mode == "tf_crop_and_resize";
  if (axis.to == 1) return crops ? (axis.start + axis.end) / 2 * (axis.from - 1) : 0;
  return crops && arithmetic != Arithmetic::kExact ? BetweenCorners<float>(axis, place)
                                                   : BetweenCorners<double>(axis, place);
}

double Nearest(std::string_view mode, const ResizedAxis& axis, double x) {
  if (mode == "round_prefer_floor") return std::ceil(x - 0.5);
  if (mode == "round_prefer_ceil") return std::floor(x + 0.5);
  return mode == "ceil" || (mode == "opset10" && axis.scale() < 1) ? std::ceil(x) : std::floor(x);
}

// A float32 scale such as 1/3 is a little off, which in exact arithmetic can pick the wrong pixel.
double NearestPixel(const Node& node, const ResizedAxis& axis, double place) {
  const std::string& transformation = node.String("coordinate_transformation_mode");
  const std::string& rounding = node.String("nearest_mode");
  const auto pixel = [&](Arithmetic arithmetic) {
    return Nearest(rounding, axis, Coordinate(transformation, axis, place, arithmetic));
  };
  const double framework = pixel(Arithmetic::kFramework);
  // This is the form that PyTorch and TensorFlow export.
  if (transformation == "asymmetric" && (rounding == "floor" || rounding == "opset9" ||
                                         (rounding == "opset10" && axis.scale() >= 1))) {
    return framework;
  }
  return pixel(Arithmetic::kRuntime) == framework ? framework : pixel(Arithmetic::kExact);
}

// The weights of a linear or cubic filter, which antialiasing stretches.
struct Filter {
  Filter(const Node& node, const ResizedAxis& axis)
      : cubic(node.String("mode") == "cubic"),
        excludes_outside(node.Int("exclude_outside") != 0),
        a(node.Float("cubic_coeff_a")),
        shrink(node.Int("antialias") != 0 ? std::min(axis.scale(), 1.0) : 1),
        radius(std::ceil((cubic ? 2 : 1) / shrink)),
        last(axis.from - 1) {}

  double Weight(double distance) const {
    const double d = std::abs(distance) * shrink;
    if (!cubic) return std::max(1 - d, 0.0);
    if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
    return d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
  }

  // Taps outside the input read its edge.
  void Fill(double x, std::span<int64_t> indices, std::span<double> weights) const {
    double sum = 0;
    for (size_t tap = 0; tap < indices.size(); ++tap) {
      const double index = std::floor(x) - radius + 1 + static_cast<double>(tap);
      indices[tap] = static_cast<int64_t>(std::clamp(index, 0.0, last));
      weights[tap] = excludes_outside && (index < 0 || index > last) ? 0 : Weight(index - x);
      sum += weights[tap];
    }
    for (double& weight : weights) weight /= sum != 0 ? sum : 1;
  }

  bool cubic;
  bool excludes_outside;
  double a;
  double shrink;
  double radius;
  double last;
};

// Sets in `inside` the places that need no extrapolation.
absl::StatusOr<ValueId> ResizeAxis(Decomposer& out, ValueId input, const ResizedAxis& axis,
                                   DType to, std::span<bool> inside) {
  const Node& node = out.node();
  const bool nearest = node.String("mode") == "nearest";
  const Filter filter(node, axis);
  const int64_t taps = nearest ? 1 : 2 * static_cast<int64_t>(filter.radius);
  const Shape shape = {std::ssize(inside), taps};
  BRAID_ASSIGN_OR_RETURN(const Tensor indices, AllocateTable(kInt64, shape));
  BRAID_ASSIGN_OR_RETURN(const Tensor weights, AllocateTable(kFloat64, shape));
  const std::string& mode = node.String("coordinate_transformation_mode");
  const bool crops = Crops(node);
  for (int64_t place = 0; place < shape[0]; ++place) {
    double x = Coordinate(mode, axis, static_cast<double>(place));
    // A region such as 0.1 to 1.1 is a little off too, which must not push a pixel over the edge.
    const auto is_inside = [&](double at) { return at >= 0 && at <= filter.last; };
    inside[place] =
        !crops || is_inside(x) ||
        is_inside(Coordinate(mode, axis, static_cast<double>(place), Arithmetic::kRuntime));
    if (!inside[place]) x = 0;
    if (nearest) {
      const double pixel = inside[place] ? NearestPixel(node, axis, static_cast<double>(place)) : 0;
      indices.values<int64_t>()[place] = static_cast<int64_t>(std::clamp(pixel, 0.0, filter.last));
    } else {
      filter.Fill(x, indices.values<int64_t>().subspan(place * taps, taps),
                  weights.values<double>().subspan(place * taps, taps));
    }
  }
  std::vector<ValueId> inputs = {input, out.Constant(indices)};
  if (!nearest) inputs.push_back(out.Constant(weights));
  return out.Op("ResampleAxis", inputs, {{"axis", axis.axis}, {"to", int64_t{to}}});
}

absl::Status DecomposeResize(Decomposer& out) {
  if (ReturnIfEmpty(out)) return absl::OkStatus();
  const Node& node = out.node();
  if (Crops(node) && out.dtype(1) != kFloat64) {
    std::vector<ValueId> inputs = node.inputs;
    inputs[1] = out.Cast(inputs[1], out.dtype(1), kFloat64);
    out.Return(out.Op(node.op, inputs, node.attributes));
    return absl::OkStatus();
  }
  // Between axes, sums keep the precision that rounding once needs.
  const DType dtype = out.dtype(0);
  DType between = dtype == kFloat32 || DTypeSize(dtype) <= 2 ? kFloat32 : kFloat64;
  if (node.String("mode") == "nearest") between = dtype;
  const std::vector<ResizedAxis> axes = ReadAxes(out);
  ValueId result = out.input(0);
  std::vector<Tensor> masks;
  for (const ResizedAxis& axis : axes) {
    Shape along(out.rank(0).value() - axis.axis, 1);
    along[0] = static_cast<int64_t>(axis.to);
    BRAID_ASSIGN_OR_RETURN(const Tensor inside, AllocateTable(kBool, along));
    BRAID_ASSIGN_OR_RETURN(result,
                           ResizeAxis(out, result, axis, &axis == &axes.back() ? dtype : between,
                                      inside.values<bool>()));
    if (std::ranges::count(inside.values<bool>(), false) > 0) masks.push_back(inside);
  }
  for (const Tensor& inside : masks) {
    result = out.Op("Where", {out.Constant(inside), result,
                              out.Scalar(node.Float("extrapolation_value"), dtype)});
  }
  out.Return(result);
  return absl::OkStatus();
}

absl::Status DecomposeUpsample(Decomposer& out) {
  out.Return(out.Op("Resize", {out.input(0), kNoValue, out.input(1)},
                    {{"mode", out.node().String("mode")},
                     {"coordinate_transformation_mode", "asymmetric"},
                     {"nearest_mode", "opset9"}}));
  return absl::OkStatus();
}

// The last column of theta, plus each other column times the coordinates along one axis.
absl::Status DecomposeAffineGrid(Decomposer& out) {
  if (ReturnIfEmpty(out)) return absl::OkStatus();
  const Shape y = ResultShape(out);
  const int64_t rank = y.back();
  const DType work = out.dtype(0) == kFloat64 ? kFloat64 : kFloat32;
  const ValueId theta = out.Cast(out.input(0), out.dtype(0), work);
  Shape per_image(y.size(), 1);
  per_image.front() = y.front();
  per_image.back() = rank;
  const auto column = [&](int64_t i) {
    return Reshaped(out, Sliced(out, theta, 2, i, i + 1), per_image);
  };
  ValueId sum = column(rank);
  for (int64_t i = 0; i < rank; ++i) {
    Shape along(i + 2, 1);
    along[0] = y[rank - i];
    BRAID_ASSIGN_OR_RETURN(const Tensor line, AllocateTable(kFloat64, along));
    const bool corners = out.node().Int("align_corners") != 0;
    const auto steps = static_cast<double>(corners ? std::max<int64_t>(along[0] - 1, 1) : along[0]);
    double place = corners ? 0 : 0.5;
    for (double& coordinate : line.values<double>()) coordinate = 2 * place++ / steps - 1;
    const ValueId coordinates = out.Cast(out.Constant(line), kFloat64, work);
    sum = out.Op("Add", {sum, out.Op("Mul", {column(i), coordinates})});
  }
  out.Return(out.Cast(sum, work, out.dtype(0)));
  return absl::OkStatus();
}

}  // namespace

std::vector<Decomposition> SamplingDecompositions() {
  return {
      {"AffineGrid", Decomposition::kNumbers, DecomposeAffineGrid},
      {"Resize", Decomposition::kNumbers, DecomposeResize},
      {"Upsample", Decomposition::kTypes, DecomposeUpsample},
  };
}

}  // namespace braid::engine
