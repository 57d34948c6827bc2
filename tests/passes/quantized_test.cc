// Quantized graphs come to integer kernels, and graphs that only look like them keep their meaning.
// Scales are powers of two, so the references are exact, ties included.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "tests/passes/fixture.h"

namespace braid::test {
namespace {

using reference::Index;

class QuantizedTest : public RewriteTest {
 protected:
  struct Format {
    float scale = 0x1p-6F;
    int zero = 100;
    DType type = kUInt8;
  };

  Value Bytes(const Array& values, DType type) {
    const Tensor tensor = Must(Tensor::Allocate(type, values.shape));
    std::ranges::transform(values.values, static_cast<int8_t*>(tensor.data()),
                           [](double x) { return static_cast<int8_t>(static_cast<int>(x)); });
    return g_.Constant(tensor);
  }

  Value Reals(const Array& values) {
    return g_.Constant(Floats(values.shape, {values.values.begin(), values.values.end()}));
  }

  Array Integers(const Index& shape, int lowest, int highest) {
    return Array::Generate(shape, [&](const Index&) {
      return std::uniform_int_distribution(lowest, highest)(random_);
    });
  }

  Array Scales(const Index& shape) { return Map(Integers(shape, -9, -7), std::exp2); }

  // QuantizeLinear, and DequantizeLinear with `after` for its scale if that is not 0.
  Both Rounded(const Both& x, const Format& format, float after = 0) {
    const auto zero = [&] { return Bytes({{}, {static_cast<double>(format.zero)}}, format.type); };
    const float scale = after != 0 ? after : format.scale;
    const double lowest = (format.type == kInt8 ? -128 : 0) - format.zero;
    quantized_.push_back(g_.Op("QuantizeLinear", {x.value, g_.Scalar(format.scale), zero()}));
    return {g_.Op("DequantizeLinear", {quantized_.back(), g_.Scalar(scale), zero()}),
            Array::Generate(x.array.shape, [&](const Index& i) {
              return std::clamp(std::nearbyint(x.array.At(i) / format.scale), lowest,
                                lowest + 255) *
                     scale;
            })};
  }

  // With a scale and a zero point for each position along the axis, or for each block of them.
  Both Weights(const Index& shape, int64_t axis, int64_t block = 0, DType type = kInt8) {
    Index of_blocks = block > 0 ? shape : Index{shape[axis]};
    if (block > 0) of_blocks[axis] = (shape[axis] + block - 1) / block;
    const int lowest = type == kInt8 ? -128 : 0;
    const Array steps = Integers(shape, lowest, lowest + 255);
    const Array scales = Scales(of_blocks);
    const Array zeros = Integers(of_blocks, lowest + 120, lowest + 130);
    return {g_.Op("DequantizeLinear", {Bytes(steps, type), Reals(scales), Bytes(zeros, type)},
                  {{"axis", axis}, {"block_size", block}}),
            Array::Generate(shape, [&](const Index& i) {
              Index own = block > 0 ? i : Index{i[axis]};
              if (block > 0) own[axis] /= block;
              return (steps.At(i) - zeros.At(own)) * scales.At(own);
            })};
  }

  Both Bias(const Index& shape) {
    const Array values = Map(Integers(shape, -64, 64), [](double x) { return x / 64; });
    return {Reals(values), values};
  }

  Both Product(const Both& a, const Both& b) {
    return {g_.Op("MatMul", {a.value, b.value}), MatMul(a.array, b.array)};
  }
  Both Sum(const Both& a, const Both& b) {
    return {g_.Add(a.value, b.value), Plus(a.array, b.array)};
  }
  Both Rectified(const Both& x) { return {g_.Relu(x.value), Relu(x.array)}; }

  // A convolution of 1x1 filters is a matmul along the channels.
  Both Convolved(const Both& x, int64_t filters) {
    Both w = Weights({filters, x.array.shape[1], 1, 1}, 0);
    w.array.shape.resize(2);
    return {g_.Op("Conv", {x.value, w.value}),
            Transpose(MatMul(w.array, Transpose(x.array, {0, 2, 1, 3})), {0, 2, 1, 3})};
  }

  std::string Steps(const Both& y) { return StepsFor(y.value, y.array); }

  // Of an input whose quantization is a step of its own.
  std::string StepsAfterQuantizing(const Both& y) {
    const std::string steps = Steps(y);
    EXPECT_TRUE(steps.starts_with(kFirst)) << steps;
    return steps.substr(std::min(steps.size(), kFirst.size()));
  }

  static constexpr std::string_view kFirst = "QuantizeLinear ";
  static constexpr Format kCoarse = {0x1p-4F, 7, kInt8};
  std::mt19937 random_{1};
  std::vector<Value> quantized_;  // By Rounded.
};

TEST_F(QuantizedTest, AMatMulTakesItsBiasActivationAndQuantization) {
  const Both first = Rectified(Sum(
      Product(Rounded(Input({2, 5, 19}, {"batch", 5, 19}), {}), Weights({19, 21}, 1)), Bias({21})));
  const Both second = Product(Rounded(first, kCoarse), Weights({21, 9}, 1, 0, kUInt8));
  EXPECT_EQ(StepsAfterQuantizing(Rounded(second, {0x1p-3F})), "QuantizedMatMul QuantizedMatMul");
}

TEST_F(QuantizedTest, SumsAndProductsOfPairsRoundAndSaturate) {
  for (const int64_t length : {1, 63, 64, 1000}) {
    for (const Format& result : {Format{0x1p-5F, 3}, Format{0x1p-9F, -20, kInt8}}) {
      for (const bool multiplies : {false, true}) {
        g_ = GraphBuilder();
        inputs_ = {};
        const Both a = Rounded(Input({2, length}), {});
        const Both b = Rounded(Input({2, length}), kCoarse);
        const Both y =
            multiplies ? Both{g_.Mul(a.value, b.value), Times(a.array, b.array)} : Sum(a, b);
        // As outputs, the bytes end their chains.
        for (const Value bytes : std::exchange(quantized_, {}))
          g_.Output("q" + std::to_string(++seed_), bytes);
        const Both rounded = Rounded(y, result);
        g_.Output("bytes", std::exchange(quantized_, {}).back());
        EXPECT_EQ(Steps(rounded), "QuantizeLinear QuantizeLinear FusedPointwise DequantizeLinear");
      }
    }
  }
}

TEST_F(QuantizedTest, AMeanReadsTheBytes) {
  for (const Format& format : {Format(), kCoarse}) {
    for (const int axis : {1, 2}) {
      g_ = GraphBuilder();
      inputs_ = {};
      const Both x = Rounded(Input({2, 600, 71}), format);
      const Value mean = g_.Op("ReduceMean", {x.value, g_.Constant(Int64s({1}, {axis}))});
      EXPECT_EQ(StepsAfterQuantizing({mean, Mean(x.array, axis)}), "DequantizedMean");
    }
  }
}

TEST_F(QuantizedTest, AGemmWithTransposedWeights) {
  const Both x = Rounded(Input({3, 20}), {});
  const Both w = Weights({11, 20}, 0);
  const Both bias = Bias({11});
  EXPECT_EQ(StepsAfterQuantizing({g_.Op("Gemm", {x.value, w.value, bias.value}, {{"transB", 1}}),
                                  Plus(MatMul(x.array, Transpose(w.array, {1, 0})), bias.array)}),
            "QuantizedMatMul");
}

TEST_F(QuantizedTest, WeightsThatTrainingQuantized) {
  const Both w = Constant({12, 5});
  const Array scales = Scales({5});
  const Value zeros = Bytes({{5}, {0, 0, 0, 0, 0}}, kInt8);
  const Value integers = g_.Op("QuantizeLinear", {w.value, Reals(scales), zeros});
  const Both rounded = {g_.Op("DequantizeLinear", {integers, Reals(scales), zeros}),
                        Zip(w.array, scales, [](double x, double scale) {
                          return std::clamp(std::nearbyint(x / scale), -128.0, 127.0) * scale;
                        })};
  EXPECT_EQ(StepsAfterQuantizing(Product(Rounded(Input({3, 12}), {}), rounded)), "QuantizedMatMul");
}

TEST_F(QuantizedTest, AResidualBlockRoundsBeforeItAdds) {
  const Both x = Rounded(Input({2, 18, 3, 5}), {});
  const Both block = Rectified(Sum(Rounded(Convolved(x, 18), kCoarse), x));
  EXPECT_EQ(StepsAfterQuantizing(Convolved(Rounded(block, {0x1p-5F, 3}), 4)),
            "Copy QuantizedConv QuantizedConv Copy");
}

TEST_F(QuantizedTest, AClipAndABiasForEachFilterJoinAConvolution) {
  const Both y = Sum(Convolved(Rounded(Input({1, 6, 1, 1}), {}), 20), Bias({20, 1, 1}));
  EXPECT_EQ(
      StepsAfterQuantizing({g_.Op("Clip", {y.value, g_.Scalar(-0.25F), g_.Scalar(0.5F)}),
                            Map(y.array, [](double x) { return std::clamp(x, -0.25, 0.5); })}),
      "QuantizedConv");
}

TEST_F(QuantizedTest, AnotherScaleForDequantizingIsKept) {
  const Both y = Product(Rounded(Input({4, 8}), {}), Weights({8, 8}, 1));
  EXPECT_EQ(StepsAfterQuantizing(Rounded(y, kCoarse, 0.5F)), "QuantizedMatMul DequantizeLinear");
}

TEST_F(QuantizedTest, ABiasAfterRoundingStaysAfterIt) {
  const Both y = Rounded(Product(Rounded(Input({4, 8}), {}), Weights({8, 8}, 1)), kCoarse);
  EXPECT_EQ(StepsAfterQuantizing(Sum(y, Bias({8}))), "QuantizedMatMul Add");
}

TEST_F(QuantizedTest, ScalesAlongTheDepthAreNotTakenOutOfTheSum) {
  EXPECT_EQ(Steps(Product(Rounded(Input({4, 8}), {}), Weights({8, 8}, 0))),
            "FusedPointwise MatMul");
}

TEST_F(QuantizedTest, PoolingAndReshapingMoveIntegers) {
  const Both x = Rounded(Input({1, 1, 2, 6}), kCoarse);
  const Value pooled = g_.Op("MaxPool", {x.value}, {{"kernel_shape", Index{2, 1}}});
  const Both flat = {g_.Op("Flatten", {pooled}), Array::Generate({1, 6}, [&](const Index& i) {
                       return std::max(x.array.At({0, 0, 0, i[1]}), x.array.At({0, 0, 1, i[1]}));
                     })};
  EXPECT_EQ(StepsAfterQuantizing(Product(Rounded(flat, kCoarse), Weights({6, 3}, 1))),
            "MaxPool QuantizedMatMul");
}

TEST_F(QuantizedTest, ANegativeScaleDoesNotPassAMaximum) {
  constexpr Format kNegative = {-0x1p-4F, 7, kInt8};
  const Both x = Rounded(Input({1, 1, 2, 6}), kNegative);
  const Both pooled = {g_.Op("MaxPool", {x.value}, {{"kernel_shape", Index{2, 1}}}),
                       Array::Generate({1, 1, 1, 6}, [&](const Index& i) {
                         return std::max(x.array.At({0, 0, 0, i[3]}), x.array.At({0, 0, 1, i[3]}));
                       })};
  EXPECT_EQ(Steps(Rounded(pooled, kNegative)), "FusedPointwise MaxPool FusedPointwise");
}

TEST_F(QuantizedTest, ThePartsOfAConcatAreQuantizedWhereTheyAreMade) {
  const Both x = Rounded(Input({3, 8}), {});
  const Both left = Rectified(Product(x, Weights({8, 5}, 1)));
  const Both right = Rounded(Product(x, Weights({8, 4}, 1)), {0x1p-3F});
  const Both both = {g_.Op("Concat", {left.value, right.value}, {{"axis", 1}}),
                     Concat(left.array, right.array, 1)};
  EXPECT_EQ(StepsAfterQuantizing(Product(Rounded(both, kCoarse), Weights({9, 2}, 1))),
            "QuantizedMatMul QuantizedMatMul Concat QuantizedMatMul");
}

TEST_F(QuantizedTest, AGatedActivationIsOneTable) {
  const Both x = Rounded(Input({7, 43}), {0x1p-7F, -5, kInt8});
  const Both gate = Rounded(
      {g_.Op("Sigmoid", {x.value}), Map(x.array, [](double v) { return 1 / (1 + std::exp(-v)); })},
      {0x1p-4F, 0});
  EXPECT_EQ(StepsAfterQuantizing(
                Rounded({g_.Mul(x.value, gate.value), Times(x.array, gate.array)}, {0x1p-7F, 50})),
            "ByteLookup DequantizeLinear");
}

TEST_F(QuantizedTest, ArithmeticOnTwoTensorsIsOneChain) {
  const Both x = Product(Rounded(Input({19, 4}), {}), Weights({4, 37}, 1));
  const Both a = Rounded(x, kCoarse);
  const Both turned = Input({37, 19});
  const Both b = Rounded({g_.Op("Transpose", {turned.value}), Transpose(turned.array, {1, 0})},
                         {0x1p-7F, -3, kInt8});
  const Both y = Rounded({g_.Mul(a.value, b.value), Times(a.array, b.array)}, {});
  EXPECT_EQ(StepsAfterQuantizing(y), "QuantizedMatMul QuantizeLinear FusedPointwise Copy");
}

TEST_F(QuantizedTest, SignedActivationsSaturateAndRoundAsTheyDidBeforeBecomingUnsigned) {
  Both x = Input({5, 19});
  for (const int zero : {-128, -1, 0, 127}) {
    x = Product(Rounded(x, {0x1p-8F, zero, kInt8}), Weights({19, 19}, 1));
  }
  EXPECT_EQ(StepsAfterQuantizing(x),
            "QuantizedMatMul QuantizedMatMul QuantizedMatMul QuantizedMatMul");
}

TEST_F(QuantizedTest, IntegerWeightsServeFloatInputs) {
  const Both first = Product(Input({5, 40}), Weights({40, 48}, 1, 0, kUInt8));
  const Both turned = Weights({19, 48}, 1, 32);
  const Both second = Product(
      Rectified(first), {g_.Op("Transpose", {turned.value}), Transpose(turned.array, {1, 0})});
  const Both third = Sum(Product(second, Weights({19, 7}, 0, 16)), Bias({7}));
  EXPECT_EQ(StepsFor(third.value, third.array),
            "FusedMatMulNBits FusedMatMulNBits FusedMatMulNBits");
}

TEST_F(QuantizedTest, DynamicQuantizationTakesItsScalesAndBias) {
  // The range is 255 steps of 1/64.
  Array steps = Integers({3, 10}, -55, 200);
  steps.values[0] = -55;
  steps.values[1] = 200;
  const Array x = Map(steps, [](double v) { return v / 64; });
  inputs_.Set("x", Floats(x.shape, {x.values.begin(), x.values.end()}));
  const std::vector<Value> a =
      g_.MultiOutputOp("DynamicQuantizeLinear", {g_.Input("x", kFloat32, {"rows", 10})}, 3);
  const Array b = Integers({10, 6}, -128, 127);
  const Array scales = Scales({6});
  const Value sums = g_.Op("Cast", {g_.Op("MatMulInteger", {a[0], Bytes(b, kInt8), a[2]})},
                           {{"to", int64_t{kFloat32}}});
  const Both y =
      Sum({g_.Mul(sums, g_.Mul(a[1], Reals(scales))), MatMul(x, Times(b, scales))}, Bias({6}));
  EXPECT_EQ(StepsFor(y.value, y.array), "QuantizedMatMul");
}

// The quantized tensor is an output of the twin, whose DynamicQuantizeLinear therefore stays.
TEST(DynamicQuantization, JoinsItsOnlyReaderAndGivesTheSameBits) {
  const auto run = [](const Tensor& x, const Tensor& w, bool is_twin) {
    GraphBuilder g;
    const std::vector<Value> a = g.MultiOutputOp(
        "DynamicQuantizeLinear", {g.Input("x", kFloat32, {x.shape().begin(), x.shape().end()})}, 3);
    const Value sums =
        g.Op(x.shape().size() == 4 ? "ConvInteger" : "MatMulInteger", {a[0], g.Constant(w), a[2]});
    g.Output("y", g.Mul(g.Op("Cast", {sums}, {{"to", int64_t{kFloat32}}}),
                        g.Mul(a[1], g.Scalar(0.01F))));
    if (is_twin) g.Output("bytes", a[0]);
    return Rewrite(g, {{"x", x}});
  };
  std::mt19937 random(2);
  const std::pair<Index, Index> cases[] = {{{1, 70}, {70, 900}},
                                           {{30, 71}, {71, 300}},
                                           {{2, 250, 33}, {33, 40}},
                                           {{2, 9, 5, 30}, {20, 9, 1, 1}},
                                           {{1, 9, 5, 6}, {20, 9, 3, 3}}};
  for (const auto& [x_shape, w_shape] : cases) {
    for (const DType type : {kInt8, kUInt8}) {
      const Tensor w = Must(Tensor::Allocate(type, w_shape));
      std::generate_n(static_cast<uint8_t*>(w.data()), w.size(), std::ref(random));
      const Tensor x = RandomFloats(x_shape, random());
      const Rewritten fused = run(x, w, false);
      const Rewritten twin = run(x, w, true);
      EXPECT_TRUE(SameBits(fused.outputs, {{"y", twin.outputs["y"]}}));
      EXPECT_NE(twin.ops.find("Dynamic"), std::string::npos);
      EXPECT_EQ(fused.ops.find("Dynamic") != std::string::npos, w_shape.back() == 3) << fused.ops;
    }
  }
}

TEST_F(QuantizedTest, SiblingsWithFloatResultsAreMerged) {
  const Both x = Rounded(Input({5, 32}), {});
  const auto three = [&](const Both& a, DType type) {
    Both all = Sum(Product(a, Weights({32, 7}, 1, 0, type)), Bias({7}));
    for (const int64_t columns : {20, 1}) {
      const Both next = Sum(Product(a, Weights({32, columns}, 1, 0, type)), Bias({columns}));
      all = {g_.Op("Concat", {all.value, next.value}, {{"axis", 1}}),
             Concat(all.array, next.array, 1)};
    }
    return all;
  };
  const Both y = Sum(three(x, kUInt8), three(Input({5, 32}), kInt8));
  const std::string steps = " " + StepsFor(y.value, y.array) + " ";
  for (const char* op : {" QuantizedMatMul ", " FusedMatMulNBits "}) {
    EXPECT_NE(steps.find(op), std::string::npos) << steps;
    EXPECT_EQ(steps.find(op), steps.rfind(op)) << steps;
  }
}

TEST_F(QuantizedTest, SiblingsKeepTheirOwnQuantizations) {
  const Both x = Rounded(Input({5, 32}), {});
  const Both left = Rounded(Product(x, Weights({32, 7}, 1)), kCoarse);
  const Both right = Rounded(Product(x, Weights({32, 7}, 1)), {0x1p-3F});
  EXPECT_EQ(StepsAfterQuantizing({g_.Mul(left.value, right.value), Times(left.array, right.array)}),
            "QuantizedMatMul QuantizedMatMul Mul");
}

TEST_F(QuantizedTest, ResizingAndPaddingMoveIntegers) {
  const Both x = Rounded(Input({1, 1, 2, 3}), kCoarse);
  const Value resized = g_.Op("Resize", {x.value, Value(), Reals({{4}, {1, 1, 2, 2}})});
  const auto padded = [&](Value image, const Index& pads, Value value, const char* mode) {
    return g_.Op("Pad", {image, g_.Constant(Int64s({8}, pads)), value}, {{"mode", mode}});
  };
  Value y = padded(resized, {0, 0, 0, 0, 0, 0, 0, 1}, g_.Scalar(9.0F), "edge");
  y = padded(y, {0, 0, 0, 0, 0, 0, 0, 1}, Value(), "constant");
  y = padded(y, {0, 0, 0, 0, 0, 0, 1, 0}, g_.Scalar(0.3F), "constant");
  const Array expected = Array::Generate({1, 1, 5, 8}, [&](const Index& i) {
    if (i[2] == 4) return 0.3;
    return i[3] == 7 ? 0 : x.array.At({0, 0, i[2] / 2, std::min<int64_t>(i[3], 5) / 2});
  });
  EXPECT_EQ(StepsAfterQuantizing(Rounded({y, expected}, kCoarse)),
            "Resize Pad Pad Pad DequantizeLinear");
}

TEST_F(QuantizedTest, InterpolationStaysInFloats) {
  const Both x = Rounded(Input({1, 1, 1, 2}), kCoarse);
  const Value resized =
      g_.Op("Resize", {x.value, Value(), Value(), g_.Constant(Int64s({4}, {1, 1, 1, 3}))},
            {{"mode", "linear"}, {"coordinate_transformation_mode", "align_corners"}});
  const std::vector<double>& ends = x.array.values;
  const Array expected{{1, 1, 1, 3}, {ends[0], (ends[0] + ends[1]) / 2, ends[1]}};
  EXPECT_EQ(Steps(Rounded({resized, expected}, kCoarse)), "FusedPointwise Resize FusedPointwise");
}

TEST_F(QuantizedTest, ThePartsOfASplitStayIntegers) {
  const Both x = Rounded(Input({4, 6}), {});
  const std::vector<Value> parts = g_.MultiOutputOp("Split", {x.value}, 2, {{"num_outputs", 2}});
  const Both same = Rounded({parts[0], Take(x.array, 0, {0, 1})}, {});
  const Both other = Rounded({parts[1], Take(x.array, 0, {2, 3})}, kCoarse);
  EXPECT_EQ(StepsAfterQuantizing(
                Sum(Product(same, Weights({6, 3}, 1)), Product(other, Weights({6, 3}, 1)))),
            "ByteLookup QuantizedMatMul QuantizedMatMul");
}

TEST_F(QuantizedTest, RearrangedWeightsKeepTheirScales) {
  const Both w = Weights({4, 3, 2}, 0);
  const Value turned = g_.Op("Transpose", {w.value}, {{"perm", Index{2, 1, 0}}});
  const Value picked =
      g_.Op("Gather", {turned, g_.Constant(Int64s({3}, {3, -4, 1}))}, {{"axis", 2}});
  const Both matrix = {g_.Op("Reshape", {picked, g_.Constant(Int64s({2}, {6, 3}))}),
                       {{6, 3}, Take(Transpose(w.array, {2, 1, 0}), 2, {3, 0, 1}).values}};
  EXPECT_EQ(StepsAfterQuantizing(Product(Rounded(Input({2, 6}), {}), matrix)), "QuantizedMatMul");
}

TEST_F(QuantizedTest, ScalesThatAReshapeMixesStayBeforeIt) {
  const Both w = Weights({2, 3, 4}, 1);
  const Both matrix = {g_.Op("Reshape", {w.value, g_.Constant(Int64s({2}, {4, 6}))}),
                       {{4, 6}, w.array.values}};
  EXPECT_EQ(Steps(Product(Rounded(Input({2, 4}), {}), matrix)), "FusedPointwise MatMul");
}

TEST_F(QuantizedTest, AScaleForEachRowStaysOutside) {
  const Array a = Integers({4, 4}, 0, 255);
  const Tensor given =
      Must(Tensor::FromValues<uint8_t>(a.shape, {a.values.begin(), a.values.end()}));
  inputs_.Set("a", given);
  const Array b = Integers({4, 4}, -128, 127);
  const Array scales = Scales({4, 1});
  const Value sums = g_.Op("MatMulInteger", {g_.Input("a", kUInt8, {4, 4}), Bytes(b, kInt8)});
  EXPECT_EQ(StepsFor(g_.Mul(g_.Op("Cast", {sums}, {{"to", int64_t{kFloat32}}}), Reals(scales)),
                     Times(MatMul(a, b), scales)),
            "QuantizedMatMul FusedPointwise");
}

}  // namespace
}  // namespace braid::test
