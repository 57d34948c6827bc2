// What depends on a model's opset when it is loaded or saved.

#include <cmath>
#include <string>
#include <vector>

#include "braid/braid.h"
#include "gmock/gmock.h"
#include "onnx/onnx_pb.h"
#include "tests/onnx/fixtures.h"
#include "tests/operators/runner.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

// `nodes` compute y from x, which is [[[[1, 2], [3, 4]]]], and from the constant `four`.
StatusOr<Graph> ModelOf(int opset, const std::string& nodes) {
  return ParseOnnx(fixtures::ModelBytes(
      "(float[1, 1, 2, 2] x) => (y) <int64 four = {4}> {" + nodes + "}", opset));
}

std::vector<float> ResultOf(const Graph& graph) {
  return ToVector(
      Must(Must(OpenSession(graph)).Run({{"x", Floats({1, 1, 2, 2}, {1, 2, 3, 4})}}))["y"]);
}

auto AreNear(const std::vector<float>& values) {
  return testing::Pointwise(testing::FloatNear(1e-5), values);
}

TEST(OpsetFileTest, TheHammingWindowHasOtherCoefficientsFromOpset29) {
  const auto window = [](int opset, const std::string& attributes) {
    return ResultOf(Must(ModelOf(opset, "y = HammingWindow" + attributes + "(four)")));
  };
  EXPECT_THAT(window(28, ""), AreNear({4.0F / 46, 25.0F / 46, 1, 25.0F / 46}));
  EXPECT_THAT(window(29, ""), AreNear({0.08, 0.54, 1, 0.54}));
  EXPECT_THAT(window(29, "<alpha = 1.0>"), AreNear({0.54, 1, 1.46, 1}));
  EXPECT_THAT(window(29, "<beta = 0.5>"), AreNear({0.04, 0.54, 1.04, 0.54}));
  EXPECT_TRUE(
      fixtures::IsInvalid(ModelOf(29, "y = HannWindow<alpha = 0.5>(four)"), "no attribute"));
}

TEST(OpsetFileTest, ASavedModelHasOpset29OnlyIfItNeedsIt) {
  const struct {
    int opset;
    const char* nodes;
    int saved;
  } cases[] = {
      {29, "y = Exp(x)", 21},
      {29, "y = Expm1(x)", 29},
      {28, "n = Neg(x) y = Mod(n, x)", 29},
      {29, "y = HammingWindow(four)", 29},
      {17, "y = HammingWindow(four)", 21},
      {28, "w = HammingWindow(four) y = SwiGLU(w, w)", 29},
      {28, R"(y = SpaceToDepth<blocksize = 2, mode = "CRD">(x))", 29},
  };
  for (const auto& [opset, nodes, saved] : cases) {
    const Graph graph = Must(ModelOf(opset, nodes));
    const std::string path = fixtures::NewFolder() / "model.onnx";
    ASSERT_TRUE(Succeeds(SaveOnnx(graph, path))) << nodes;
    onnx::ModelProto model;
    ASSERT_TRUE(model.ParseFromString(fixtures::Contents(path)));
    EXPECT_EQ(model.opset_import(0).version(), saved) << nodes;
    EXPECT_THAT(ResultOf(Must(LoadOnnx(path))), AreNear(ResultOf(graph))) << nodes;
  }
}

TEST(OpsetFileTest, ConstantsInABranchAreDecomposedBeforeTheyAreFolded) {
  const Graph graph = Must(ModelOf(29, R"(
      yes = Constant<value = bool {1}>()
      y = If(yes) <
          then_branch = a () => (m) <float[1] p = {-7}, float[1] q = {2}, float[1] r = {3}> {
            most = Max(p, q, r) m = Mod(p, most)
          },
          else_branch = b () => (n) <float[1] zero = {0}> { n = Neg(zero) }>)"));
  EXPECT_THAT(ResultOf(graph), AreNear({2}));
}

TEST(OpsetFileTest, FlexAttentionAppliesItsModifiers) {
  const auto flex = [](const std::string& attributes) {
    return ModelOf(26, "y = ai.onnx.preview.FlexAttention<" + attributes + ">(x, x, x)");
  };
  // The scores are [[5, 11], [11, 25]] times the scale, and the values differ by 2.
  const auto expected = [](float scale, float factor) {
    const float first = 2 / (1 + std::exp(-6 * scale));
    const float second = 2 / (1 + std::exp(-14 * scale));
    return AreNear(
        {factor * (1 + first), factor * (2 + first), factor * (1 + second), factor * (2 + second)});
  };
  const std::string negate = "score_mod = g (s) => (t) { t = Neg(s) }";
  const std::string twice = "prob_mod = g (s) => (t) <float two = {2}> { t = Mul(s, two) }";
  EXPECT_THAT(ResultOf(Must(flex("scale = 0.125"))), expected(0.125, 1));
  EXPECT_THAT(ResultOf(Must(flex(negate))), expected(-std::sqrt(0.5F), 1));
  EXPECT_THAT(ResultOf(Must(flex("scale = 0.125, " + negate + ", " + twice))), expected(-0.125, 2));
  EXPECT_TRUE(fixtures::IsInvalid(flex("score_mod = 1"), "must be a graph"));
  EXPECT_TRUE(fixtures::IsInvalid(flex("score_mod = g (s) => (t) { t = ReduceSum(s) }"),
                                  "must keep the type and the shape"));
  EXPECT_TRUE(fixtures::IsInvalid(flex("mask_mod = 1"), "no attribute"));
}

}  // namespace
}  // namespace braid::test
