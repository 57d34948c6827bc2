// Resize and MaxUnpool, against what PyTorch computes for the calls that it exports as them.

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "tests/operators/runner.h"

namespace braid::test {
namespace {

Array Ramp(int64_t extent) {
  return Array::Generate(kFloat32, {extent}, [](const Shape& index) -> Real { return index[0]; });
}

NodeCall Scaling(const Array& x, double scale, const std::string& mode,
                 const std::string& transformation) {
  return {"Resize",
          {x, std::nullopt, Array::Of(kFloat32, {1}, {static_cast<float>(scale)})},
          {{"mode", mode},
           {"coordinate_transformation_mode", transformation},
           {"nearest_mode", "floor"}}};
}

// The weight of a pixel at a distance, with PyTorch's cubic coefficient.
Real TapWeight(bool cubic, Real distance) {
  const Real d = std::abs(distance);
  if (!cubic) return std::max<Real>(1 - d, 0);
  if (d <= 1) return 1.25L * d * d * d - 2.25L * d * d + 1;
  return d < 2 ? -0.75L * d * d * d + 3.75L * d * d - 6 * d + 3 : 0;
}

Real Interpolated(const Array& x, bool cubic, Real place) {
  Real sum = 0;
  for (int64_t pixel = -3; pixel < x.shape[0] + 3; ++pixel) {
    sum +=
        TapWeight(cubic, pixel - place) * x.values[std::clamp<int64_t>(pixel, 0, x.shape[0] - 1)];
  }
  return sum;
}

TEST(ResizeTest, NearestTakesEveryNthPixel) {
  for (int64_t n = 2; n <= 30; ++n) {
    const Array y =
        Array::Generate(kFloat32, {9}, [&](const Shape& i) -> Real { return i[0] * n; });
    EXPECT_TRUE(Gives(Scaling(Ramp(9 * n + 1), 1.0 / n, "nearest", "asymmetric"), {y})) << n;
  }
}

TEST(ResizeTest, NearestFollowsADecimalScale) {
  for (int64_t tenths = 1; tenths <= 22; ++tenths) {
    const Array y = Array::Generate(kFloat32, {4 * tenths}, [&](const Shape& index) -> Real {
      const int64_t pixel = index[0] * 10 / tenths;
      return pixel;
    });
    NodeCall call = Scaling(Ramp(40), tenths / 10.0, "nearest", "asymmetric");
    EXPECT_TRUE(Gives(call, {y})) << tenths;
    EXPECT_TRUE(Gives({"Upsample", {call.inputs[0], call.inputs[2]}}, {y})) << tenths;
  }
}

// In float64, 0.7 of 90 is just under 63. In float32 it is 63.
TEST(ResizeTest, AnExtentIsThatOfTheExporter) {
  NodeCall call = Scaling(Ramp(90), 0.7, "linear", "half_pixel");
  const auto shape = [&] { return RunNode(call, 1, Told::kSymbols).value()[0].shape; };
  EXPECT_EQ(shape(), Shape{62});
  call.attributes.erase("nearest_mode");
  EXPECT_EQ(shape(), Shape{63});
}

TEST(ResizeTest, InterpolatesAsPyTorch) {
  conformance::Random random(11);
  for (int round = 0; round < 60; ++round) {
    const int64_t from = random.Int(5, 40);
    const double scale = static_cast<double>(random.Int(20, 300)) / 100;
    const auto to = static_cast<int64_t>(static_cast<double>(from) * scale);
    const bool cubic = round % 2 == 0;
    const bool aligned = round % 4 < 2;
    const Array x = random.Independent(kFloat32, {from}, -1, 1);
    const Array y = Array::Generate(kFloat32, {to}, [&](const Shape& index) {
      const Real i = index[0];
      if (to == from && !cubic) return x[index];
      if (!aligned) return Interpolated(x, cubic, (i + 0.5L) / scale - 0.5L);
      return Interpolated(x, cubic, to > 1 ? i * (from - 1) / (to - 1) : 0);
    });
    EXPECT_TRUE(Gives(
        Scaling(x, scale, cubic ? "cubic" : "linear", aligned ? "align_corners" : "half_pixel"),
        {y}, 1e-5))
        << "round " << round << ", scale " << scale;
  }
}

TEST(ResizeTest, AnImageThatKeepsItsShapeIsCopied) {
  EXPECT_TRUE(Gives(Scaling(Ramp(4), 1.2, "linear", "half_pixel"), {Ramp(4)}));
  const Array image = Array::Of(kFloat32, {1, 1, 1, 4}, Ramp(4).values);
  NodeCall call = Scaling(image, 1.2, "nearest", "asymmetric");
  call.inputs[2] = Array::Of(kFloat32, {4}, {1, 1, 1.2F, 1.2F});
  EXPECT_TRUE(Gives(call, {image}));
}

// As float32, 0.1 is a little more and 0.9 a little less.
TEST(ResizeTest, NearestFollowsADecimalRegion) {
  for (const char* rounding : {"floor", "ceil"}) {
    EXPECT_TRUE(Gives(
        {"Resize",
         {Ramp(11), Array::Of(kFloat32, {2}, {0.1F, 0.9F}), std::nullopt,
          Array::Of(kInt64, {1}, {3})},
         {{"coordinate_transformation_mode", "tf_crop_and_resize"}, {"nearest_mode", rounding}}},
        {Array::Of(kFloat32, {3}, {1, 5, 9})}));
  }
}

TEST(MaxUnpoolTest, IndicesCountThroughTheOutputShape) {
  conformance::Random random(5);
  // The windows cover 4 by 4. An odd image is larger, or smaller if it was pooled with ceil_mode.
  for (const Shape& shape : {Shape{2, 3, 4, 4}, {2, 3, 5, 5}, {2, 3, 4, 5}, {2, 3, 3, 3}}) {
    const Array x = random.Independent(kFloat32, {2, 3, 2, 2}, 1, 2);
    Array y = Array::Generate(kFloat32, shape, [](const Shape& /*index*/) -> Real { return 0; });
    const Array indices = Array::Generate(kInt64, x.shape, [&](const Shape& i) -> Real {
      const int64_t row = std::min(2 * i[2] + random.Int(0, 1), shape[2] - 1);
      const int64_t column = std::min(2 * i[3] + random.Int(0, 1), shape[3] - 1);
      const int64_t position = ((i[0] * shape[1] + i[1]) * shape[2] + row) * shape[3] + column;
      y.values[position] = x[i];
      return position;
    });
    const std::vector<int64_t> two = {2, 2};
    EXPECT_TRUE(Gives({"MaxUnpool",
                       {x, indices, Array::Of(kInt64, {4}, {shape.begin(), shape.end()})},
                       {{"kernel_shape", two}, {"strides", two}}},
                      {y}));
  }
}

TEST(MaxUnpoolTest, RefusesWhatLiesOutsideTheResult) {
  const auto unpool = [](Real index, Real channels) {
    return NodeCall{"MaxUnpool",
                    {Array::Of(kFloat32, {1, 1, 1}, {7}), Array::Of(kInt64, {1, 1, 1}, {index}),
                     Array::Of(kInt64, {3}, {1, channels, 3})},
                    {{"kernel_shape", std::vector<int64_t>{2}}}};
  };
  EXPECT_TRUE(IsRefused(unpool(3, 1), "out of range"));
  EXPECT_TRUE(IsRefused(unpool(-1, 1), "out of range"));
  EXPECT_TRUE(IsRefused(unpool(0, 2), "the batch and the channels"));
}

}  // namespace
}  // namespace braid::test
