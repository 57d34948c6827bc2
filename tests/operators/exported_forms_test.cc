// What exporters write and ONNX Runtime runs, though ONNX's own checks or reference would not.

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>
#include <vector>

#include "tests/operators/runner.h"

namespace braid::test {
namespace {

class ExportedFormsTest : public testing::Test {
 protected:
  // Small whole numbers, whose sums are exact.
  Array Whole(const Shape& shape, DType dtype = kFloat32) {
    return Array::Generate(dtype, shape,
                           [&](const Shape& /*i*/) -> Real { return random_.Int(0, 5); });
  }

  conformance::Random random_{3};
};

TEST_F(ExportedFormsTest, StftTakesASignalWithoutItsLastAxis) {
  // Two samples must not be taken for one complex number.
  for (const int64_t samples : {2, 11}) {
    const int64_t length = samples == 2 ? 2 : 4;
    const Array x = Whole({3, samples});
    const Array window = Whole({length});
    const Shape shape = {3, (samples - length) / 3 + 1, length / 2 + 1, 2};
    const Array y = Array::Generate(kFloat32, shape, [&](const Shape& i) {
      Real sum = 0;
      for (int64_t t = 0; t < length; ++t) {
        const Real angle = -2 * std::numbers::pi_v<Real> * i[2] * t / length;
        sum +=
            x[{i[0], 3 * i[1] + t}] * window[{t}] * (i[3] == 0 ? std::cos(angle) : std::sin(angle));
      }
      return sum;
    });
    EXPECT_TRUE(Gives({"STFT", {x, Array::Of(kInt64, {}, {3}), window}}, {y}, 1e-5));
  }
}

TEST_F(ExportedFormsTest, EinsumBroadcastsALetter) {
  // Each bit narrows b or j in one of the operands.
  for (int narrowed = 0; narrowed < 16; ++narrowed) {
    const auto extent = [&](int bit, int64_t full) {
      return (narrowed >> bit & 1) != 0 ? 1 : full;
    };
    const Array a = Whole({extent(0, 2), 3, extent(1, 4)});
    const Array b = Whole({extent(2, 2), extent(3, 4), 5});
    const int64_t batch = std::max(a.shape[0], b.shape[0]);
    Array kept = Whole({batch, 3, 5});
    Array summed = Array::Of(kFloat32, {3, 5}, std::vector<Real>(15));
    kept.values.assign(kept.values.size(), 0);
    conformance::ForEachIndex({batch, 3, 5, std::max(a.shape[2], b.shape[1])}, [&](const Shape& i) {
      const Real term = a[{i[0], i[1], i[3]}] * b[{i[0], i[3], i[2]}];
      kept.values[(i[0] * 3 + i[1]) * 5 + i[2]] += term;
      summed.values[i[1] * 5 + i[2]] += term;
    });
    EXPECT_TRUE(Gives({"Einsum", {a, b}, {{"equation", "bij,bjk->bik"}}}, {kept}));
    EXPECT_TRUE(Gives({"Einsum", {a, b}, {{"equation", "bij,bjk->ik"}}}, {summed}));
    EXPECT_TRUE(Gives({"Einsum", {a, b}, {{"equation", "...ij,...jk->ik"}}}, {summed}));
  }
  EXPECT_TRUE(IsRefused({"Einsum", {Whole({2}), Whole({3})}, {{"equation", "i,i"}}}, "i is both"));
  EXPECT_TRUE(IsRefused({"Einsum", {Whole({1, 3})}, {{"equation", "ii"}}}, "i is both"));
}

TEST_F(ExportedFormsTest, ConcatSkipsAnEmptyPartOfAnotherShape) {
  const Array x = Whole({2, 40});
  const Array twice =
      Array::Generate(kFloat32, {2, 80}, [&](const Shape& i) { return x[{i[0], i[1] % 40}]; });
  for (const Shape& shape : {Shape{3, 0}, {1, 0}, {0, 0}, {0}}) {
    const Array empty = Whole(shape);
    for (const int64_t axis : {1, -1}) {
      EXPECT_TRUE(Gives({"Concat", {empty, x}, {{"axis", axis}}}, {x}));
      EXPECT_TRUE(Gives({"Concat", {x, empty, x, empty}, {{"axis", axis}}}, {twice}));
    }
  }
  EXPECT_TRUE(Gives({"Concat", {Whole({0, 3}), x}, {{"axis", 0}}}, {x}));
  EXPECT_TRUE(Gives({"Concat", {Whole({0, 3}), Whole({0, 4})}, {{"axis", 0}}}, {Whole({0, 3})}));
  EXPECT_TRUE(Gives({"Concat", {Whole({0, 0}), Whole({0, 4})}, {{"axis", 0}}}, {Whole({0, 4})}));
  // Nothing would fill these rows.
  EXPECT_TRUE(IsRefused({"Concat", {Whole({3, 0}), x}, {{"axis", 0}}}, "cannot join"));
  EXPECT_TRUE(IsRefused({"Concat", {Whole({1, 3}), x}, {{"axis", 0}}}, "cannot join"));
}

TEST_F(ExportedFormsTest, AnEmptyStringMeansWhatItDoesInOnnxRuntime) {
  using Ints = std::vector<int64_t>;
  const Attributes window = {{"kernel_shape", Ints{2}}, {"pads", Ints{1, 0}}};
  const Array x = Whole({1, 1, 5});
  const Array w = Whole({1, 1, 2});
  const Array bytes = Whole({1, 1, 5}, kUInt8);
  const Array byte_weights = Whole({1, 1, 2}, kUInt8);
  const Array one = Array::Of(kFloat32, {}, {1});
  const Array zero = Array::Of(kUInt8, {}, {0});
  const Array first = Array::Of(kInt64, {1, 1}, {0});
  const struct {
    NodeCall call;
    std::string attribute = "auto_pad";
    std::string meaning = "NOTSET";
  } cases[] = {
      {{"Conv", {x, w}, window}},
      {{"ConvTranspose", {x, w}, window}},
      {{"ConvInteger", {bytes, byte_weights}, window}},
      {{"QLinearConv", {bytes, one, zero, byte_weights, one, zero, one, zero}, window}},
      {{"MaxPool", {x}, window}},
      {{"AveragePool", {x}, window}},
      {{"LpPool", {x}, window}},
      {{"ScatterND", {Whole({3}), first, Whole({1})}}, "reduction", "none"},
      {{"ScatterElements", {Whole({3, 1}), first, Whole({1, 1})}}, "reduction", "none"},
      {{"Resize", {x, std::nullopt, Array::Of(kFloat32, {3}, {1, 1, 1.75})}},
       "nearest_mode",
       "floor"},
      {{"RoiAlign",
        {Whole({1, 1, 4, 4}), Array::Of(kFloat32, {1, 4}, {0, 0, 2, 2}),
         Array::Of(kInt64, {1}, {0})}},
       "coordinate_transformation_mode",
       "output_half_pixel"},
  };
  for (auto [call, attribute, meaning] : cases) {
    call.attributes[attribute] = meaning;
    const StatusOr<std::vector<Array>> expected = RunNode(call, 1, Told::kNumbers);
    ASSERT_TRUE(expected.ok()) << expected.status();
    call.attributes[attribute] = std::string();
    EXPECT_TRUE(Gives(call, *expected, 1e-5));
  }
}

// With these weights and Relu, each step adds its input to the state.
TEST_F(ExportedFormsTest, ASequenceOfNoLengthEndsInZeros) {
  const Array one = Array::Of(kFloat32, {1, 1, 1}, {1});
  EXPECT_TRUE(
      Gives({"RNN",
             {Array::Of(kFloat32, {1, 2, 1}, {1, 2}), one, one, std::nullopt,
              Array::Of(kInt32, {2}, {0, 1}), Array::Of(kFloat32, {1, 2, 1}, {10, 20})},
             {{"activations", "Relu"}}},
            {Array::Of(kFloat32, {1, 1, 2, 1}, {0, 22}), Array::Of(kFloat32, {1, 2, 1}, {0, 22})}));
}

TEST_F(ExportedFormsTest, AWindowOfPaddingAloneAveragesToZero) {
  using Ints = std::vector<int64_t>;
  for (const DType dtype : conformance::kFloatTypes) {
    EXPECT_TRUE(Gives({"AveragePool",
                       {Array::Of(dtype, {1, 1, 2}, {5, 6})},
                       {{"kernel_shape", Ints{2}}, {"dilations", Ints{3}}, {"pads", Ints{1, 1}}}},
                      {Array::Of(dtype, {1, 1, 1}, {0})}));
  }
}

}  // namespace
}  // namespace braid::test
