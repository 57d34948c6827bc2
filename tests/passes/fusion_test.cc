// Each fusion fires on its pattern, holds back on those that only look like it, and changes no
// result beyond rounding.

#include <cmath>
#include <numbers>
#include <vector>

#include "tests/passes/fixture.h"

namespace braid::test {
namespace {

constexpr const char* kSpelledOut = "ReduceMean Sub Pow ReduceMean FusedPointwise FusedPointwise";

class FusionTest : public RewriteTest {
 protected:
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
            kSpelledOut);
}

TEST_F(FusionTest, NoLayerNormWithAnotherPower) {
  g_.Output("y", g_.Mul(Normalized(Input({3, 8}).value, 1, 4), Constant({8}).value));
  EXPECT_EQ(Rewrite(g_, inputs_).ops, kSpelledOut);
}

TEST_F(FusionTest, ABiasThatWidensStaysOutsideLayerNorm) {
  const Both x = Input({3, 8});
  const Both scale = Constant({8});
  const Both bias = Constant({2, 1, 8});
  EXPECT_EQ(StepsFor(g_.Add(g_.Mul(Normalized(x.value, 1), scale.value), bias.value),
                     Plus(Times(Normalize(x.array, 0.125), scale.array), bias.array)),
            "LayerNormalization Add");
}

TEST_F(FusionTest, RmsNormOfOneValueOnly) {
  const Both x = Input({3, 8});
  const Both other = Input({3, 8});
  const Both scale = Constant({8});
  const auto scaled = [&](const Both& by) {
    const Value mean = g_.Op("ReduceMean", {g_.Mul(by.value, by.value), g_.Ints({-1})});
    const Value root = g_.Op("Sqrt", {g_.Add(mean, g_.Scalar(0.125F))});
    const Array inverse =
        Map(Mean(Times(by.array, by.array), 1), [](double v) { return 1 / std::sqrt(v + 0.125); });
    return Both{g_.Mul(scale.value, g_.Mul(x.value, g_.Op("Reciprocal", {root}))),
                Times(Times(x.array, inverse), scale.array)};
  };
  const Both fused = scaled(x);
  const Both alike = scaled(other);
  EXPECT_EQ(StepsFor(g_.Add(fused.value, alike.value), Plus(fused.array, alike.array)),
            "RMSNormalization Mul ReduceMean FusedPointwise FusedPointwise");
}

TEST_F(FusionTest, GeluByTanhWithItsOwnConstantsOnly) {
  const Both x = Input({2, 5, 4});
  const auto gelu = [&](Value v, float cubic) {
    const Value cube = g_.Mul(g_.Op("Pow", {v, g_.Scalar(3)}), g_.Scalar(cubic));
    const Value curve = g_.Tanh(g_.Mul(g_.Add(v, cube), g_.Scalar(0.7978846F)));
    return g_.Mul(g_.Mul(v, g_.Scalar(0.5F)), g_.Add(curve, g_.Scalar(1)));
  };
  g_.Output("alike", gelu(x.value, 0.045F));
  // As GPT-2 is exported: the product sees a matrix, and the activation does not.
  const Both w = Constant({4, 6});
  const Value flat = g_.MatMul(g_.Reshape(x.value, {10, 4}), w.value);
  const Array expected = Map(MatMul(x.array, w.array), [](double v) {
    return v / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (v + 0.044715 * v * v * v)));
  });
  EXPECT_EQ(StepsFor(gelu(g_.Reshape(flat, {2, 5, 6}), 0.044715F), expected),
            "FusedPointwise FusedMatMul");
}

TEST_F(FusionTest, SiblingProductsShareACall) {
  const Both x = Input({2, 5, 4}, {"batch", "seq", 4});
  std::vector<Both> parts;
  for (int64_t width : {3, 1, 3}) {
    const Both w = Constant({4, width});
    const Both bias = Constant({width});
    parts.push_back({g_.Relu(g_.Add(g_.MatMul(x.value, w.value), bias.value)),
                     Relu(Plus(MatMul(x.array, w.array), bias.array))});
  }
  EXPECT_EQ(StepsFor(g_.Add(g_.Mul(parts[0].value, parts[1].value), parts[2].value),
                     Plus(Times(parts[0].array, parts[1].array), parts[2].array)),
            "FusedMatMul FusedPointwise");
}

TEST_F(FusionTest, SiblingsWithOtherEpiloguesStayApart) {
  const Both x = Input({5, 4});
  const Both a = Constant({4, 3});
  const Both b = Constant({4, 3});
  const Value first = g_.Relu(g_.MatMul(x.value, a.value));
  EXPECT_EQ(StepsFor(g_.Mul(first, g_.MatMul(x.value, b.value)),
                     Times(Relu(MatMul(x.array, a.array)), MatMul(x.array, b.array))),
            "FusedMatMul MatMul Mul");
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
  g_.Output("product", product);
  EXPECT_EQ(StepsFor(g_.Add(g_.Relu(product), product), Plus(Relu(expected), expected)),
            "MatMul FusedPointwise");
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
  for (const char* op : {"Mul", "Add", "Relu", "FusedPointwise"})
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

TEST(WidenHalvesTest, HalvesAreMultipliedInFloat32AndRoundedOnlyByCasts) {
  GraphBuilder g;
  const Value x = g.Cast(g.Input("x", kFloat32, {1, 3}), kFloat16);
  const Value w = g.Cast(g.Constant(Floats({3, 2}, {1, 1, 1, 1, 1, 0})), kFloat16);
  g.Output("y", g.Cast(g.MatMul(x, w), kFloat32));
  // Above 2,048, float16 holds only even numbers.
  const Rewritten rewritten = Rewrite(g, {{"x", Floats({1, 3}, {2049, 1, 1})}});
  EXPECT_EQ(rewritten.ops, "FusedPointwise MatMul");
  EXPECT_EQ(ToVector(rewritten.outputs["y"]), (std::vector<float>{2050, 2049}));
}

}  // namespace
}  // namespace braid::test
