#include <cmath>
#include <string>
#include <vector>

#include "braid/braid.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/onnx/first_output.h"
#include "tests/onnx/fixtures.h"

namespace braid::fixtures {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatNear;

// `nodes` compute y from x, which is [[[0, 1, 2], [3, 4, 5]]], and from the constant `pair`.
StatusOr<Graph> Parse(int opset, const std::string& nodes) {
  return ParseOnnx(
      ModelBytes("(float[1, 2, 3] x) => (y) <float[2] pair = {10, 20}> {" + nodes + "}", opset));
}

Tensor Compute(int opset, const std::string& nodes) {
  return FirstOutput(Parse(opset, nodes),
                     {{"x", *Tensor::FromValues<float>({1, 2, 3}, {0, 1, 2, 3, 4, 5})}});
}

auto AllSixAre(float value) {
  return testing::Pointwise(FloatNear(1e-6), std::vector<float>(6, value));
}

TEST(OpsetsTest, AttributesThatBecameInputs) {
  const struct {
    int opset;  // The last with the attribute.
    const char* nodes;
    std::vector<int64_t> shape;
    std::vector<float> elements;
  } cases[] = {
      {4, "y = Reshape<shape = [3, -1]>(x)", {3, 2}, {0, 1, 2, 3, 4, 5}},
      {9, "y = Slice<starts = [1], ends = [9], axes = [2]>(x)", {1, 2, 2}, {1, 2, 4, 5}},
      {9, "y = Slice<starts = [0, -1], ends = [1, 2]>(x)", {1, 1, 3}, {3, 4, 5}},
      {10, "y = Clip<min = 1.0, max = 4.0>(x)", {1, 2, 3}, {1, 1, 2, 3, 4, 4}},
      {10, "y = Clip<max = 2.0>(x)", {1, 2, 3}, {0, 1, 2, 2, 2, 2}},
      {11, "y = Dropout<ratio = 0.5>(x)", {1, 2, 3}, {0, 1, 2, 3, 4, 5}},
      {12, "a, y = Split<axis = 2, split = [2, 1]>(x)", {1, 2, 1}, {2, 5}},
      {12, "y = Squeeze<axes = [0]>(x)", {2, 3}, {0, 1, 2, 3, 4, 5}},
      {12, "y = Unsqueeze<axes = [-1]>(x)", {1, 2, 3, 1}, {0, 1, 2, 3, 4, 5}},
      {12, "y = ReduceSum<axes = [1], keepdims = 0>(x)", {1, 3}, {3, 5, 7}},
      {17, "y = ReduceMean<axes = [-1]>(x)", {1, 2, 1}, {1, 4}},
      {17, "y = ReduceMax<keepdims = 0>(x)", {}, {5}},
  };
  for (const auto& [opset, nodes, shape, elements] : cases) {
    SCOPED_TRACE(nodes);
    const Tensor y = Compute(opset, nodes);
    EXPECT_EQ(Extents(y), shape);
    EXPECT_EQ(Elements<float>(y), elements);
  }
}

TEST(OpsetsTest, AnAttributeIsRefusedOnceItHasBecomeAnInput) {
  EXPECT_TRUE(IsInvalid(Parse(13, "y = Squeeze<axes = [0]>(x)"), "no attribute \"axes\""));
  EXPECT_TRUE(IsInvalid(Parse(12, "y = Squeeze<axes = 0>(x)"), "\"axes\" has the wrong type"));
}

TEST(OpsetsTest, SoftmaxSpansTheTrailingAxesBefore13) {
  const std::string nodes = "zeros = Sub(x, x) y = ";
  EXPECT_THAT(Elements<float>(Compute(12, nodes + "Softmax(zeros)")), AllSixAre(1.0F / 6));
  EXPECT_THAT(Elements<float>(Compute(12, nodes + "LogSoftmax(zeros)")),
              AllSixAre(-std::log(6.0F)));
  EXPECT_THAT(Elements<float>(Compute(13, nodes + "Softmax(zeros)")), AllSixAre(1.0F / 3));
  EXPECT_THAT(Elements<float>(Compute(13, nodes + "Softmax<axis = 1>(zeros)")),
              AllSixAre(1.0F / 2));
}

TEST(OpsetsTest, ClipBoundsTakeTheOperandsType) {
  const Tensor y = Compute(10, "d = Cast<to = 11>(x) y = Clip<min = 1.5, max = 3.0>(d)");
  EXPECT_THAT(Elements<double>(y), ElementsAre(1.5, 1.5, 2, 3, 3, 3));
}

TEST(OpsetsTest, BroadcastsStartAtAnAxisBefore7) {
  EXPECT_THAT(Elements<float>(Compute(6, "n = Neg(x) y = Add<broadcast = 1, axis = 1>(n, pair)")),
              ElementsAre(10, 9, 8, 17, 16, 15));
  EXPECT_TRUE(IsInvalid(Parse(6, "y = Add<broadcast = 1, axis = 3>(x, pair)"),
                        "[2] does not fit in [1, 2, 3] at axis 3"));
}

TEST(OpsetsTest, ConcatHasADefaultAxisBefore4) {
  EXPECT_THAT(Extents(Compute(3, "y = Concat(x, x)")), ElementsAre(1, 4, 3));
  EXPECT_TRUE(IsInvalid(Parse(4, "y = Concat(x, x)"), "\"axis\" is required"));
}

TEST(OpsetsTest, OldBatchNormalizationRunsOnlyForInference) {
  const auto normalize = [](const std::string& attributes) {
    return "variance = Mul(pair, pair) y = BatchNormalization<epsilon = 0.0, " + attributes +
           ">(x, pair, pair, pair, variance)";
  };
  const std::vector<float> unchanged = {0, 1, 2, 3, 4, 5};
  EXPECT_THAT(Elements<float>(Compute(6, normalize("is_test = 1, spatial = 1"))),
              testing::Pointwise(FloatNear(1e-5), unchanged));
  EXPECT_TRUE(IsUnsupported(Parse(6, normalize("is_test = 0")), "training mode"));
  EXPECT_EQ(Elements<float>(Compute(6, normalize("is_test = 1, spatial = 0"))),
            Elements<float>(Compute(6, normalize("is_test = 1"))));
  const Tensor y = Compute(8, R"(
      p = Constant<value = float[2, 3] {1, 1, 4, 4, 16, 16}>()
      y = BatchNormalization<spatial = 0, epsilon = 0.0>(x, p, p, p, p))");
  EXPECT_THAT(y.shape(), ElementsAre(1, 2, 3));
  EXPECT_THAT(Elements<float>(y), ElementsAre(0, 1, 0, 2, -32, -28));
}

TEST(OpsetsTest, TheFirstUpsampleHasAScaleForEachAxisOfAnImage) {
  const auto upsample = [](const std::string& attributes) {
    return "image = Unsqueeze<axes = [0]>(x)\ny = Upsample<" + attributes + ">(image)";
  };
  EXPECT_THAT(Elements<float>(Compute(6, upsample("height_scale = 2.0, width_scale = 1.0"))),
              ElementsAre(0, 1, 2, 0, 1, 2, 3, 4, 5, 3, 4, 5));
  EXPECT_THAT(Elements<float>(Compute(
                  6, upsample(R"(height_scale = 1.0, width_scale = 2.0, mode = "bilinear")"))),
              ElementsAre(0, 0.5, 1, 1.5, 2, 2, 3, 3.5, 4, 4.5, 5, 5));
  EXPECT_THAT(Parse(6, upsample("height_scale = 2.0")).status().message(),
              testing::HasSubstr("width_scale are required"));
}

TEST(OpsetsTest, WhatIsNotAPlainTensorIsNamed) {
  const struct {
    const char* nodes;
    const char* error;
  } cases[] = {
      {"y = SplitToSequence(x)", "is sequence of float32"},
      {"y = Optional(x)", "is optional float32"},
      {"y = StringConcat(x, x)", "strings are not supported yet"},
      {"y = ai.onnx.ml.Binarizer(x)", "the operators of ai.onnx.ml are not supported yet"},
      {R"(y = Constant<value_strings = ["a"]>())", "strings are not supported"},
      {"y = Cast<to = 8>(x)", "strings"},
      {"y = Cast<to = 14>(x)", "complex numbers"},
      {"y = RandomUniformLike<dtype = 15>(x)", "complex numbers"},
  };
  for (const auto& [nodes, error] : cases) {
    EXPECT_TRUE(IsUnsupported(Parse(21, nodes), error)) << nodes;
  }
}

TEST(OpsetsTest, TheOldDropoutMaskHasTheInputsType) {
  EXPECT_THAT(Elements<float>(Compute(9, "y, mask = Dropout(x)")), ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_THAT(Elements<float>(Compute(9, "kept, y = Dropout(x)")), AllSixAre(1));
}

TEST(OpsetsTest, AddedValuesDoNotTakeTheModelsNames) {
  const auto graph = Parse(12, R"("y/axes" = Neg(x) y = Squeeze<axes = [0]>("y/axes"))");
  ASSERT_TRUE(graph.ok()) << graph.status();
  const Inference inference = *graph->Infer();
  EXPECT_THAT(inference.nodes.back().inputs, ElementsAre("y/axes", "y/axes_1"));
}

TEST(OpsetsTest, VersionsOutsideTheRangeAreRefused) {
  EXPECT_TRUE(Parse(29, "y = Neg(x)").ok());
  EXPECT_TRUE(IsUnsupported(Parse(30, "y = Neg(x)"), "export the model with opset 29 or lower"));
  EXPECT_TRUE(IsInvalid(Parse(0, "y = Neg(x)"), "0 is not an opset version"));
}

}  // namespace
}  // namespace braid::fixtures
