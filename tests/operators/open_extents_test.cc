// Operators that are planned without knowing their extents, against their definitions.

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <string>
#include <vector>

#include "braid/graph_builder.h"
#include "tests/operators/runner.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

class OpenExtentsTest : public testing::Test {
 protected:
  Array Noise(const Shape& shape, DType dtype = kFloat32) {
    return random_.Independent(dtype, shape, -1, 1);
  }
  static Array List(const Shape& values) {
    return Array::Of(kInt64, {std::ssize(values)}, {values.begin(), values.end()});
  }

  conformance::Random random_{3};
};

TEST_F(OpenExtentsTest, Tile) {
  // The last has more axes than a view can double.
  Shape many(18, 1);
  many[3] = 2;
  Shape few_repeats(18, 1);
  few_repeats[3] = few_repeats[17] = 3;
  const std::pair<Shape, Shape> cases[] = {
      {{2, 1, 3}, {2, 3, 1}}, {{2, 3}, {0, 2}}, {{0, 3}, {2, 2}}, {{}, {}}, {many, few_repeats}};
  for (const auto& [shape, repeats] : cases) {
    const Array x = Noise(shape);
    Shape tiled = shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) tiled[axis] *= repeats[axis];
    const Array y = Array::Generate(kFloat32, tiled, [&](Shape index) {
      for (size_t axis = 0; axis < index.size(); ++axis) index[axis] %= x.shape[axis];
      return x[index];
    });
    EXPECT_TRUE(Gives({"Tile", {x, List(repeats)}}, {y}));
  }
  EXPECT_TRUE(IsRefused({"Tile", {Noise({2, 3}), List({2})}}, "must"));
  EXPECT_TRUE(IsRefused({"Tile", {Noise({2, 3}), List({2, -1})}}, "node \"Tile"));
}

TEST_F(OpenExtentsTest, DepthAndSpace) {
  const Array deep = Noise({2, 12, 2, 3});
  for (const std::string mode : {"DCR", "CRD"}) {
    const Array wide = Array::Generate(kFloat32, {2, 3, 4, 6}, [&](const Shape& i) {
      const int64_t offset = i[2] % 2 * 2 + i[3] % 2;
      return deep[{i[0], mode == "DCR" ? offset * 3 + i[1] : i[1] * 4 + offset, i[2] / 2,
                   i[3] / 2}];
    });
    const Attributes attributes = {{"blocksize", 2}, {"mode", mode}};
    EXPECT_TRUE(Gives({"DepthToSpace", {deep}, attributes}, {wide}));
    EXPECT_TRUE(Gives({"SpaceToDepth", {wide}, attributes}, {deep}));
  }
  EXPECT_TRUE(IsRefused({"SpaceToDepth", {deep}, {{"blocksize", 2}}}, "node \"SpaceToDepth"));
}

TEST_F(OpenExtentsTest, CenterCropPad) {
  const Array x = Noise({5, 2, 2});
  // An odd difference leaves the extra element at the end.
  const Array y = Array::Generate(kFloat32, {2, 2, 5}, [&](const Shape& i) -> Real {
    return i[2] < 1 || i[2] > 2 ? 0 : x[{i[0] + 1, i[1], i[2] - 1}];
  });
  EXPECT_TRUE(
      Gives({"CenterCropPad", {x, List({5, 2})}, {{"axes", std::vector<int64_t>{-1, 0}}}}, {y}));
}

TEST_F(OpenExtentsTest, PadNeedsAnElementToRepeat) {
  EXPECT_TRUE(IsRefused({"Pad", {Noise({2}), List({-2, 1})}, {{"mode", "edge"}}},
                        "no element to pad with"));
  EXPECT_TRUE(Gives({"Pad", {Noise({0, 2}), List({1, 0, 0, 0}), Array::Of(kFloat32, {}, {4})}},
                    {Array::Of(kFloat32, {1, 2}, {4, 4})}));
}

TEST_F(OpenExtentsTest, GlobalLpPool) {
  for (const Shape& shape : {Shape{2, 3, 4, 5}, {2, 3, 0, 5}}) {
    const Array x = Noise(shape);
    const Array y = Array::Generate(kFloat32, {2, 3, 1, 1}, [&](const Shape& i) {
      Real sum = 0;
      conformance::ForEachIndex({shape[2], shape[3]}, [&](const Shape& pixel) {
        sum += std::pow(std::abs(x[{i[0], i[1], pixel[0], pixel[1]}]), 3);
      });
      return std::cbrt(sum);
    });
    EXPECT_TRUE(Gives({"GlobalLpPool", {x}, {{"p", 3}}}, {y}, 1e-6));
  }
}

TEST_F(OpenExtentsTest, AffineGrid) {
  const Array theta = Noise({2, 2, 3});
  for (const int64_t corners : {0, 1}) {
    const auto coordinate = [&](Real place, Real extent) {
      return corners != 0 ? 2 * place / (extent - 1) - 1 : (2 * place + 1) / extent - 1;
    };
    const Array y = Array::Generate(kFloat32, {2, 3, 4, 2}, [&](const Shape& i) {
      return theta[{i[0], i[3], 0}] * coordinate(i[2], 4) +
             theta[{i[0], i[3], 1}] * coordinate(i[1], 3) + theta[{i[0], i[3], 2}];
    });
    EXPECT_TRUE(Gives({"AffineGrid", {theta, List({2, 1, 3, 4})}, {{"align_corners", corners}}},
                      {y}, 1e-6));
  }
}

// Each offset moves its tap one pixel to the right, where the last column finds nothing.
TEST_F(OpenExtentsTest, DeformConv) {
  const Array x = Noise({2, 2, 3, 4});
  const Array w = Noise({4, 1, 2, 1});
  const Array bias = Noise({4});
  const Array offsets =
      Array::Generate(kFloat32, {2, 4, 2, 4}, [](const Shape& i) -> Real { return i[1] % 2; });
  const Array y = Array::Generate(kFloat32, {2, 4, 2, 4}, [&](const Shape& i) {
    Real sum = bias[{i[1]}];
    for (int64_t tap = 0; tap < 2 && i[3] < 3; ++tap) {
      sum += w[{i[1], 0, tap, 0}] * x[{i[0], i[1] / 2, i[2] + tap, i[3] + 1}];
    }
    return sum;
  });
  EXPECT_TRUE(Gives({"DeformConv", {x, w, offsets, bias}, {{"group", 2}}}, {y}, 1e-5));
}

TEST_F(OpenExtentsTest, MaxUnpoolWithoutAnOutputShape) {
  using Ints = std::vector<int64_t>;
  EXPECT_TRUE(Gives({"MaxUnpool",
                     {Array::Of(kFloat32, {1, 1, 2}, {7, 8}), Array::Of(kInt64, {1, 1, 2}, {0, 3})},
                     {{"kernel_shape", Ints{3}}, {"strides", Ints{2}}, {"pads", Ints{1, 0}}}},
                    {Array::Of(kFloat32, {1, 1, 4}, {7, 0, 0, 8})}));
}

TEST_F(OpenExtentsTest, Stft) {
  const Array x = Noise({2, 15, 1});
  const Array window = Noise({4});
  const Array step = Array::Of(kInt64, {}, {3});
  const Array y = Array::Generate(kFloat32, {2, 4, 3, 2}, [&](const Shape& i) {
    Real sum = 0;
    for (int64_t n = 0; n < 4; ++n) {
      const Real angle = -2 * std::numbers::pi_v<Real> * i[2] * n / 4;
      sum += x[{i[0], 3 * i[1] + n, 0}] * window[{n}] *
             (i[3] == 0 ? std::cos(angle) : std::sin(angle));
    }
    return sum;
  });
  EXPECT_TRUE(Gives({"STFT", {x, step, window}}, {y}, 1e-6));
  EXPECT_TRUE(IsRefused({"STFT", {Noise({2, 3, 1}), step, window}}, "do not fit"));
}

// The model is folded on the extent that data leaves alone, though a plan sees no shape there.
TEST_F(OpenExtentsTest, AFixedExtentBesideOneThatDataDetermines) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"rows", 3});
  const Value found = g.Op("NonZero", {x});
  const Value axes = g.Gather(g.Op("Shape", {found}), g.Ints({0}));
  g.Output("y", g.Mul(found, g.Sub(axes, g.Ints({3}))));
  const Session session = Must(OpenSession(Must(g.Build())));
  const Tensor y = Must(session.Run({{"x", Floats({2, 3}, {0, 0, 0, 0, 0, 1})}}))["y"];
  EXPECT_TRUE(SameBits({{"y", y}}, {{"y", Int64s({2, 1}, {-1, -2})}}));
}

// With these weights and Relu, each step adds its input to the state.
NodeCall RunningSum(const Array& x) {
  const Array one = Array::Of(x.dtype, {1, 1, 1}, {1});
  return {"RNN", {x, one, one}, {{"activations", "Relu"}}};
}

TEST_F(OpenExtentsTest, ASequenceMayHaveAnyLength) {
  const Array x = Array::Generate(kFloat32, {2500, 1, 1}, [](const Shape& /*i*/) { return 1.0L; });
  const Array y =
      Array::Generate(kFloat32, {2500, 1, 1, 1}, [](const Shape& i) { return i[0] + 1.0L; });
  EXPECT_TRUE(Gives(RunningSum(x), {y, Array::Of(kFloat32, {1, 1, 1}, {2500})}));
}

// In float16, 2048 + 1 is 2048.
TEST_F(OpenExtentsTest, ASixteenBitLayerKeepsItsStateWide) {
  NodeCall call = RunningSum(Array::Of(kFloat16, {2, 1, 1}, {1, 1}));
  for (const DType dtype : {kFloat16, kFloat64}) {
    call.inputs.resize(5);
    call.inputs.emplace_back(Array::Of(dtype, {1, 1, 1}, {2048}));
    EXPECT_TRUE(Gives(call, {Array::Of(kFloat16, {2, 1, 1, 1}, {2048, 2050}),
                             Array::Of(kFloat16, {1, 1, 1}, {2050})}));
  }
}

TEST_F(OpenExtentsTest, ALengthOutsideTheSequenceFailsTheRun) {
  for (const Real length : {-1, 3}) {
    NodeCall call = RunningSum(Noise({2, 1, 1}));
    call.inputs.resize(4);
    call.inputs.emplace_back(Array::Of(kInt32, {1}, {length}));
    EXPECT_TRUE(IsRefused(call, "out of range"));
  }
}

}  // namespace
}  // namespace braid::test
