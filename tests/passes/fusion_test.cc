// Each fusion fires on its pattern, holds back on those that only look like it, and changes no
// result beyond rounding.

#include <cmath>
#include <numbers>
#include <vector>

#include "tests/passes/rewritten.h"
#include "tests/support/helpers.h"
#include "tests/support/reference.h"

namespace braid::test {
namespace {

using reference::Array;

constexpr double kTolerance = 1e-5;

Array Plus(const Array& a, const Array& b) {
  return Zip(a, b, [](double x, double y) { return x + y; });
}

Array Times(const Array& a, const Array& b) {
  return Zip(a, b, [](double x, double y) { return x * y; });
}

Array Relu(const Array& a) {
  return Map(a, [](double x) { return x > 0 ? x : 0; });
}

class FusionTest : public testing::Test {
 protected:
  struct Both {
    Value value;
    Array array;
  };

  Both Input(const std::vector<int64_t>& shape, const std::vector<Dimension>& declared) {
    const std::string name = "x" + std::to_string(inputs_.size());
    inputs_.Set(name, RandomFloats(shape, ++seed_));
    return {g_.Input(name, kFloat32, declared), Array::Of(inputs_[name])};
  }

  Both Input(const std::vector<int64_t>& shape) {
    return Input(shape, {shape.begin(), shape.end()});
  }

  Both Constant(const std::vector<int64_t>& shape) {
    const Tensor tensor = RandomFloats(shape, ++seed_);
    return {g_.Constant(tensor), Array::Of(tensor)};
  }

  // Checks output "y", and returns the steps.
  std::string StepsFor(Value y, const Array& expected) {
    g_.Output("y", y);
    const Rewritten result = Rewrite(g_, inputs_);
    EXPECT_TRUE(Near(result.outputs["y"], expected, kTolerance));
    return result.ops;
  }

  Value Normalized(Value x, int64_t axis, float exponent = 2) {
    const auto mean = [&](Value v) { return g_.Op("ReduceMean", {v, g_.Ints({axis})}); };
    const Value centered = g_.Sub(x, mean(x));
    const Value variance = mean(g_.Op("Pow", {centered, g_.Scalar(exponent)}));
    return g_.Div(centered, g_.Op("Sqrt", {g_.Add(variance, g_.Scalar(0.125F))}));
  }

  Value OnePlusErf(Value x, float root = std::numbers::sqrt2_v<float>) {
    return g_.Add(g_.Scalar(1), g_.Op("Erf", {g_.Div(x, g_.Scalar(root))}));
  }

  // A convolution of 1x1 filters is a product along the channels.
  Both Convolved(const Both& x, int64_t filters) {
    Both w = Constant({filters, x.array.shape[1], 1, 1});
    w.array.shape.resize(2);
    return {g_.Op("Conv", {x.value, w.value}),
            Transpose(MatMul(w.array, Transpose(x.array, {0, 2, 1, 3})), {0, 2, 1, 3})};
  }

  GraphBuilder g_;
  TensorMap inputs_;
  uint64_t seed_ = 0;
};

TEST_F(FusionTest, LayerNormAlongTheLastAxis) {
  const Both x = Input({3, 8}, {"rows", 8});
  const Both scale = Constant({8});
  const Both bias = Constant({1, 8});
  EXPECT_EQ(StepsFor(g_.Add(bias.value, g_.Mul(Normalized(x.value, -1), scale.value)),
                     Plus(Times(Normalize(x.array, 0.125), scale.array), bias.array)),
            "LayerNormalization");
}

TEST_F(FusionTest, NoLayerNormAlongALeadingAxis) {
  const Both x = Input({8, 8});
  const Both scale = Constant({8});
  const Array columns = Transpose(Normalize(Transpose(x.array, {1, 0}), 0.125), {1, 0});
  EXPECT_EQ(StepsFor(g_.Mul(Normalized(x.value, 0), scale.value), Times(columns, scale.array)),
            "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul");
}

TEST_F(FusionTest, NoLayerNormWithAnotherPower) {
  g_.Output("y", g_.Mul(Normalized(Input({3, 8}).value, 1, 4), Constant({8}).value));
  EXPECT_EQ(Rewrite(g_, inputs_).ops, "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul");
}

TEST_F(FusionTest, ABiasThatWidensStaysOutsideLayerNorm) {
  const Both x = Input({3, 8});
  const Both scale = Constant({8});
  const Both bias = Constant({2, 1, 8});
  EXPECT_EQ(StepsFor(g_.Add(g_.Mul(Normalized(x.value, 1), scale.value), bias.value),
                     Plus(Times(Normalize(x.array, 0.125), scale.array), bias.array)),
            "LayerNormalization Add");
}

TEST_F(FusionTest, GeluInEveryGrouping) {
  const Both x = Input({70});
  const Value half = g_.Scalar(0.5F);
  g_.Output("a", g_.Mul(g_.Mul(x.value, half), OnePlusErf(x.value)));
  g_.Output("b", g_.Mul(x.value, g_.Mul(half, OnePlusErf(x.value))));
  const Array gelu =
      Map(x.array, [](double v) { return v * (1 + std::erf(v / std::sqrt(2))) / 2; });
  EXPECT_EQ(StepsFor(g_.Mul(g_.Mul(x.value, OnePlusErf(x.value)), half), gelu), "Gelu Gelu Gelu");
}

TEST_F(FusionTest, NoGeluWithAnotherRootOrAnotherArgument) {
  const Value x = Input({70}).value;
  g_.Output("a", g_.Mul(g_.Mul(x, g_.Scalar(0.5F)), OnePlusErf(x, 1.414F)));
  g_.Output("b", g_.Mul(g_.Mul(x, g_.Scalar(0.5F)), OnePlusErf(Input({70}).value)));
  EXPECT_EQ(Rewrite(g_, inputs_).ops.find("Gelu"), std::string::npos);
}

TEST_F(FusionTest, MatMulTakesBiasResidualAndActivation) {
  const Both x = Input({2, 5, 4}, {"batch", "seq", 4});
  const Both w = Constant({4, 6});
  const Both bias = Constant({1, 1, 6});
  // Only the run's shapes show that this has the product's.
  const Both residual = Input({2, 5, 6}, {{}, {}, 6});
  const Value sum = g_.Add(g_.Add(bias.value, g_.MatMul(x.value, w.value)), residual.value);
  EXPECT_EQ(StepsFor(g_.Relu(sum),
                     Relu(Plus(Plus(MatMul(x.array, w.array), bias.array), residual.array))),
            "FusedMatMul");
}

TEST_F(FusionTest, NothingJoinsAProductAfterItsActivation) {
  const Both x = Input({5, 4});
  const Both w = Constant({4, 6});
  const Both bias = Constant({6});
  EXPECT_EQ(StepsFor(g_.Add(g_.Relu(g_.MatMul(x.value, w.value)), bias.value),
                     Plus(Relu(MatMul(x.array, w.array)), bias.array)),
            "FusedMatMul Add");
}

TEST_F(FusionTest, AColumnIsNoBias) {
  const Both x = Input({6, 4});
  const Both w = Constant({4, 6});
  const Both column = Constant({6, 1});
  EXPECT_EQ(StepsFor(g_.Add(g_.MatMul(x.value, w.value), column.value),
                     Plus(MatMul(x.array, w.array), column.array)),
            "MatMul Add");
}

TEST_F(FusionTest, AProductWithTwoReadersStays) {
  const Both x = Input({5, 4});
  const Both w = Constant({4, 6});
  const Value product = g_.MatMul(x.value, w.value);
  const Array expected = MatMul(x.array, w.array);
  EXPECT_EQ(StepsFor(g_.Add(g_.Relu(product), product), Plus(Relu(expected), expected)),
            "MatMul Relu Add");
}

TEST_F(FusionTest, ConvTakesScaleShiftResidualAndRelu) {
  const Both x = Input({2, 4, 3, 3});
  const Both conv = Convolved(x, 4);
  const Both scale = Constant({4, 1, 1});
  const Both shift = Constant({1, 4, 1, 1});
  const Value affine = g_.Add(g_.Mul(scale.value, conv.value), shift.value);
  const std::string steps =
      StepsFor(g_.Relu(g_.Add(affine, x.value)),
               Relu(Plus(Plus(Times(conv.array, scale.array), shift.array), x.array)));
  for (const char* op : {"Mul", "Add", "Relu"})
    EXPECT_EQ(steps.find(op), std::string::npos) << steps;
}

TEST_F(FusionTest, AScaleAlongTheWidthStaysOutsideConv) {
  const Both conv = Convolved(Input({1, 2, 3, 3}), 3);
  const Both scale = Constant({3});
  EXPECT_NE(StepsFor(g_.Mul(conv.value, scale.value), Times(conv.array, scale.array)).find("Mul"),
            std::string::npos);
}

TEST_F(FusionTest, ConstantsFoldAndDeadNodesGo) {
  const Both x = Input({4, 3});
  const Both a = Constant({3, 4});
  const Both b = Constant({3});
  g_.Tanh(x.value);
  const Value folded = g_.Mul(g_.Transpose(a.value, {1, 0}), b.value);
  EXPECT_EQ(StepsFor(g_.Add(g_.Cast(x.value, kFloat32), folded),
                     Plus(x.array, Times(Transpose(a.array, {1, 0}), b.array))),
            "Add");
}

TEST(WidenProductsTest, HalvesAreMultipliedInFloat32AndRoundedOnce) {
  GraphBuilder g;
  const Value x = g.Cast(g.Input("x", kFloat32, {1, 3}), kFloat16);
  const Value w = g.Cast(g.Constant(Floats({3, 2}, {1, 1, 1, 1, 1, 0})), kFloat16);
  g.Output("y", g.Cast(g.MatMul(x, w), kFloat32));
  // Above 2,048, float16 holds only even numbers.
  const Rewritten rewritten = Rewrite(g, {{"x", Floats({1, 3}, {2048, 1, 1})}});
  EXPECT_EQ(rewritten.ops, "Cast Cast MatMul Cast Cast");
  EXPECT_EQ(ToVector(rewritten.outputs["y"]), (std::vector<float>{2050, 2048}));
}

}  // namespace
}  // namespace braid::test
