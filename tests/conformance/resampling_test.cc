// Pad and Resize, against their definitions for one element of the result.

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tests/conformance/suite.h"

namespace braid::conformance {
namespace {

Input ListOf(DType dtype, const std::vector<Real>& values) {
  return Input::Constant(Array::Of(dtype, {std::ssize(values)}, values));
}

// Walks back into an axis, one bounce or turn at a time.
int64_t PaddedPosition(const std::string& mode, int64_t position, int64_t extent) {
  if (mode == "edge" || extent == 1) return std::clamp<int64_t>(position, 0, extent - 1);
  while (position < 0 || position >= extent) {
    if (mode == "wrap") {
      position += position < 0 ? extent : -extent;
    } else {
      position = position < 0 ? -position : 2 * (extent - 1) - position;
    }
  }
  return position;
}

TEST_P(Conformance, Pad) {
  constexpr const char* kModes[] = {"constant", "edge", "reflect", "wrap"};
  for (int round = 0; round < 200; ++round) {
    const std::string mode = kModes[round % 4];
    const int rank = static_cast<int>(random_.Int(1, 4));
    const Array x = random_.Values(random_.Pick(kAllTypes), random_.SmallShape(rank), 0, 9);
    Shape axes = random_.Permutation(rank);
    axes.resize(random_.Int(1, rank));
    std::vector<Real> pads(2 * axes.size());
    Shape before(rank, 0);
    Shape after(rank, 0);
    Shape shape = x.shape;
    for (size_t i = 0; i < axes.size(); ++i) {
      const int64_t axis = axes[i];
      const int64_t most = i == 0 && random_.OneIn(3) ? 25 : 3;
      // Only a constant can pad what is cropped to nothing.
      const int64_t slack = mode == "constant" ? 2 : -1;
      before[axis] = random_.Int(-std::min<int64_t>(x.shape[axis] + slack, 3), most);
      const int64_t left =
          x.shape[axis] + (slack > 0 ? before[axis] : std::min<int64_t>(before[axis], 0));
      after[axis] = random_.Int(std::max<int64_t>(1 - left, -3), most);
      shape[axis] += before[axis] + after[axis];
      pads[i] = before[axis];
      pads[i + axes.size()] = after[axis];
      if (random_.OneIn(2)) axes[i] -= rank;
    }
    Call call{
        "Pad",
        {Anyhow(x), ListOf(kInt64, pads), std::nullopt, ListOf(kInt32, {axes.begin(), axes.end()})},
        {{"mode", mode}}};
    Real value = 0;
    if (round % 3 > 0) value = x.dtype == kBool ? 1 : Round(x.dtype, 7.75);
    if (round % 3 == 1) call.attributes["value"] = 7.75F;
    if (round % 3 == 2) call.inputs[2] = Input::RowMajor(Array::Of(x.dtype, {}, {value}));
    const Array y = Array::Generate(x.dtype, shape, [&](Shape index) {
      for (int axis = 0; axis < rank; ++axis) {
        const int64_t first = std::max<int64_t>(-before[axis], 0);
        const int64_t kept = x.shape[axis] - first + std::min<int64_t>(after[axis], 0);
        const int64_t position = index[axis] - before[axis] - first;
        if (mode == "constant" && (position < 0 || position >= kept)) return value;
        index[axis] = first + PaddedPosition(mode, position, kept);
      }
      return x[index];
    });
    EXPECT_TRUE(Computes(call, {y}));
  }
}

// A Resize to given sizes.
struct Resizing {
  using Weights = std::vector<std::pair<int64_t, Real>>;

  Real Coordinate(int axis, Real place) const {
    const Real from = x.shape[axis];
    const Real to = sizes[axis];
    if (transformation == "asymmetric") return place * from / to;
    if (transformation == "half_pixel" || (transformation == "pytorch_half_pixel" && to > 1)) {
      return (place + 0.5L) * from / to - 0.5L;
    }
    if (transformation != "tf_crop_and_resize") return to > 1 ? place * (from - 1) / (to - 1) : 0;
    const Real start = region[axis];
    const Real end = region[axis + x.shape.size()];
    if (to == 1) return (start + end) / 2 * (from - 1);
    return start * (from - 1) + place * (end - start) * (from - 1) / (to - 1);
  }

  Real Filter(Real d) const {
    if (mode == "linear") return std::max<Real>(1 - d, 0);
    if (d <= 1) return 1.5L * d * d * d - 2.5L * d * d + 1;
    return d < 2 ? -0.5L * d * d * d + 2.5L * d * d - 4 * d + 2 : 0;
  }

  // Empty for a place outside the input. Notes where float32 could tip a choice.
  Weights WeightsOf(int axis, int64_t place) {
    const int64_t last = x.shape[axis] - 1;
    const Real at = Coordinate(axis, place);
    if (transformation == "tf_crop_and_resize" && (at < 0 || at > last)) return {};
    const auto inside = [&](Real pixel) { return std::clamp<int64_t>(pixel, 0, last); };
    if (mode == "nearest") {
      const Real shifted = at + (rounding == "round_prefer_floor"  ? -0.5L
                                 : rounding == "round_prefer_ceil" ? 0.5L
                                                                   : 0);
      const int64_t ratio = std::max(sizes[axis], last + 1) / std::min(sizes[axis], last + 1);
      const bool is_exact = (ratio == 1 || ratio == 2 || ratio == 4) &&
                            (sizes[axis] == ratio * (last + 1) || sizes[axis] * ratio == last + 1);
      is_close |= !is_exact && place > 0 && std::abs(shifted - std::round(shifted)) < 1e-3L;
      const bool up = rounding == "ceil" || rounding == "round_prefer_floor";
      return {{inside(up ? std::ceil(shifted) : std::floor(shifted)), 1}};
    }
    const Real scale = antialias ? std::min<Real>(sizes[axis] / (last + 1.0L), 1) : 1;
    Weights weights;
    Real sum = 0;
    for (int64_t pixel = at - 2 / scale - 1; pixel < at + 2 / scale + 1; ++pixel) {
      const Real weight = Filter(std::abs(pixel - at) * scale);
      if (weight == 0 || (excludes_outside && inside(pixel) != pixel)) continue;
      weights.emplace_back(inside(pixel), weight);
      sum += weight;
    }
    for (auto& [pixel, weight] : weights) weight /= sum;
    return weights;
  }

  // Sums over the axes from `axis` on.
  Real Sum(Shape index, int axis) {
    if (axis == std::ssize(index)) return x[index];
    Real sum = 0;
    for (const auto& [pixel, weight] : WeightsOf(axis, index[axis])) {
      Shape moved = index;
      moved[axis] = pixel;
      sum += weight * Sum(moved, axis + 1);
    }
    return sum;
  }

  Array Result() {
    return Array::Generate(x.dtype, sizes, [&](const Shape& index) {
      for (int axis = 0; axis < std::ssize(index); ++axis) {
        if (WeightsOf(axis, index[axis]).empty()) return Real{1};
      }
      return Sum(index, 0);
    });
  }

  Call CallOn(Input input) const {
    const Shape axes = engine::RowMajorOrder(static_cast<int>(sizes.size()));
    return {"Resize",
            {std::move(input), ListOf(kFloat32, region), std::nullopt,
             ListOf(kInt64, {sizes.begin(), sizes.end()})},
            {{"mode", mode},
             {"coordinate_transformation_mode", transformation},
             {"nearest_mode", rounding},
             {"antialias", int64_t{antialias}},
             {"exclude_outside", int64_t{excludes_outside}},
             {"axes", std::vector<int64_t>(axes.begin(), axes.end())},
             {"cubic_coeff_a", -0.5F},
             {"extrapolation_value", 1.0F},
             {"keep_aspect_ratio_policy", "stretch"}}};
  }

  Array x;
  Shape sizes;
  std::string mode;
  std::string transformation = "half_pixel";
  std::string rounding = "floor";
  bool antialias = false;
  bool excludes_outside = false;
  std::vector<Real> region = {0};
  bool is_close = false;
};

TEST_P(Conformance, Resize) {
  constexpr const char* kModes[] = {"nearest", "nearest", "linear", "linear", "cubic"};
  constexpr const char* kTransformations[] = {"half_pixel", "pytorch_half_pixel", "asymmetric",
                                              "align_corners", "tf_crop_and_resize"};
  constexpr const char* kRoundings[] = {"floor", "ceil", "round_prefer_floor", "round_prefer_ceil"};
  for (int round = 0; round < 250;) {
    const std::string mode = kModes[round % 5];
    const int rank = static_cast<int>(random_.Int(1, 4));
    DType dtype = mode == "nearest" ? random_.Pick(kAllTypes) : random_.Pick(kFloatTypes);
    if (random_.OneIn(2)) dtype = kFloat32;
    Resizing resizing{.x = random_.Values(dtype, random_.SmallShape(rank), 0, 9),
                      .mode = mode,
                      .transformation = kTransformations[round / 5 % 5],
                      .rounding = random_.Pick(kRoundings),
                      .antialias = random_.OneIn(4),
                      .excludes_outside = random_.OneIn(4),
                      .region = std::vector<Real>(2 * rank, 0)};
    resizing.sizes = resizing.x.shape;
    std::fill_n(resizing.region.begin() + rank, rank, 1);
    for (int axis = 0; axis < rank; ++axis) {
      if (random_.OneIn(rank > 2 ? 2 : 5)) continue;
      int64_t& size = resizing.sizes[axis];
      size = random_.OneIn(3) ? 2 * size : random_.Int(1, size + 6);
      for (int end : {0, 1}) {
        resizing.region[axis + end * rank] = Round(kFloat32, end + random_.Uniform(-0.3, 0.3));
      }
    }
    const Array y = resizing.Result();
    if (resizing.is_close) continue;
    ++round;
    const bool is_image = rank > 2 && random_.OneIn(2);
    EXPECT_TRUE(
        Computes(resizing.CallOn(is_image ? Input::ChannelsLast(resizing.x) : Anyhow(resizing.x)),
                 {y}, {mode == "nearest" ? 0.0L : 8.0L, 9}));
  }
}

// Several blocks of places, and enough of them for several threads.
TEST_P(Conformance, ResizeOfLongAxes) {
  for (const char* mode : {"nearest", "linear"}) {
    for (const Shape& shape : {Shape{3, 1300}, {1300, 3}, {2, 9000}}) {
      Resizing resizing{
          random_.Independent(kFloat32, shape, -1, 1), {2 * shape[0], 2 * shape[1]}, mode};
      EXPECT_TRUE(
          Computes(resizing.CallOn(Input::RowMajor(resizing.x)), {resizing.Result()}, {4, 1}));
    }
  }
}

// Both axes in one pass, up and down, with pixels that are narrower and wider than a vector.
TEST_P(Conformance, ResizeOfImages) {
  constexpr const char* kModes[] = {"nearest", "linear", "cubic"};
  for (int round = 0; round < 45;) {
    const bool is_deep = round % 5 == 0;
    const Shape shape = {1, is_deep ? random_.Int(8, 35) : random_.Int(1, 4), random_.Int(1, 12),
                         random_.Int(1, is_deep ? 12 : 70)};
    Resizing resizing{.x = random_.Independent(kFloat32, shape, -1, 1),
                      .sizes = {1, shape[1], random_.Int(1, 14), random_.Int(1, 2 * shape[3])},
                      .mode = kModes[round % 3],
                      .antialias = random_.OneIn(3)};
    // A negative weight would make the sign of an infinity depend on the order of the axes.
    if (resizing.mode != "cubic" && !resizing.antialias) {
      resizing.x.values[resizing.x.values.size() / 2] = round % 2 == 0 ? kInfinity : kNaN;
    }
    const Array y = resizing.Result();
    if (resizing.is_close) continue;
    ++round;
    Call call = resizing.CallOn(is_deep || random_.OneIn(2) ? Input::ChannelsLast(resizing.x)
                                                            : Input::RowMajor(resizing.x));
    if (random_.OneIn(5)) call.attributes["is_output"] = 1;
    EXPECT_TRUE(Computes(call, {y}, {resizing.mode == "nearest" ? 0.0L : 8.0L, 1}));
  }
}

TEST_P(Conformance, ResizeOfBytesRoundsAndSaturates) {
  for (int round = 0; round < 16; ++round) {
    const DType dtype = round % 2 == 0 ? kUInt8 : kInt8;
    const Shape shape = {random_.Int(1, 3), random_.Int(1, 20), random_.Int(1, 9),
                         random_.Int(1, 20)};
    const Array x = random_.Independent(dtype, shape, Lowest(dtype), Highest(dtype));
    Resizing resizing{.x = Array::Of(kFloat64, shape, x.values),
                      .sizes = {random_.Int(1, 3), shape[1], random_.Int(1, 9), random_.Int(1, 30)},
                      .mode = round / 2 % 2 == 0 ? "linear" : "cubic"};
    Array y = resizing.Result();
    y.dtype = dtype;
    // Only near a tie may it round the other way.
    std::vector<Real> slack;
    for (Real& value : y.values) {
      slack.push_back(std::abs(value - std::floor(value) - 0.5L) < 1e-3L ? 1 : 0);
      value = std::clamp(std::nearbyint(value), Lowest(dtype), Highest(dtype));
    }
    EXPECT_TRUE(Computes(resizing.CallOn(random_.OneIn(2) ? Input::ChannelsLast(x) : Anyhow(x)),
                         {y}, {.slack = slack}));
  }
}

TEST_P(Conformance, LinearResizeLeavesOutPixelsOfNoWeight) {
  const Resizing resizing{Array::Of(kFloat32, {3}, {1, kInfinity, 3}), {6}, "linear", "asymmetric"};
  EXPECT_TRUE(Computes(resizing.CallOn(Input::RowMajor(resizing.x)),
                       {Array::Of(kFloat32, {6}, {1, kInfinity, kInfinity, kInfinity, 3, 3})}));
}

// A cast to integers would turn 254.99998 into 254.
TEST_P(Conformance, LinearResizeKeepsAFlatImageFlat) {
  const auto flat = [](const Shape& shape) {
    return Array::Generate(kFloat32, shape, [](const Shape& /*index*/) { return 255.0L; });
  };
  const Resizing resizing{flat({7, 11}), {23, 37}, "linear"};
  EXPECT_TRUE(Computes(resizing.CallOn(Input::RowMajor(resizing.x)), {flat({23, 37})}));
}

}  // namespace
}  // namespace braid::conformance
