// The composite operators and local functions, on small cases that were worked out from their
// definitions. ONNX's backend tests cover the common forms, so these lean to the rest.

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

constexpr int kOpset = 27;

// `nodes` compute y from the constants, which are folded, and from x, which is not.
struct Case {
  const char* constants;
  const char* nodes;
  std::vector<float> y;
  int opset = kOpset;
};

StatusOr<Graph> Parse(const Case& test, const std::string& functions = "") {
  return ParseOnnx(ModelBytes(std::string("(float[n, m] x) => (out) <") + test.constants + "> {" +
                                  test.nodes + " out = Cast<to = 1>(y)}" + functions,
                              test.opset));
}

TensorMap Inputs() { return {{"x", *Tensor::FromValues<float>({2, 2}, {-2, 0, 1, 3})}}; }

void ExpectValues(const std::vector<Case>& cases) {
  for (const Case& test : cases) {
    const Tensor y = FirstOutput(Parse(test), Inputs());
    if (!y.has_value()) ADD_FAILURE() << test.nodes;
    if (!y.has_value()) continue;
    EXPECT_THAT(Elements<float>(y),
                testing::Pointwise(testing::NanSensitiveFloatNear(1e-5), test.y))
        << test.nodes;
  }
}

Status RunStatus(const Case& test) {
  BRAID_ASSIGN_OR_RETURN(const Graph graph, Parse(test));
  BRAID_ASSIGN_OR_RETURN(const Session session, Session::Create(graph, {.devices = "cpu"}));
  return session.Run(Inputs()).status();
}

TEST(OperatorsTest, Elementwise) {
  ExpectValues({
      {"", "y = Sign(x)", {-1, 0, 1, 1}},
      {"", "q = Div(x, x) y = Sign(q)", {1, NAN, 1, 1}},
      {"uint8[2] u = {0, 7}", "y = Sign(u)", {0, 1}},
      {"uint8[2] u = {0, 7}", "y = BitwiseNot(u)", {255, 248}},
      {"", "y = HardSwish(x)", {-1.F / 3, 0, 2.F / 3, 3}},
      {"", "y = Celu<alpha = 2.0>(x)", {2 * std::expm1(-1.F), 0, 1, 3}},
      {"", "y = Shrink<bias = 0.5, lambd = 1.0>(x)", {-1.5, 0, 0, 2.5}},
      {"", "r = Reciprocal(x) y = IsInf<detect_positive = 0>(r)", {0, 0, 0, 0}},
      {"", "r = Reciprocal(x) y = IsInf(r)", {0, 1, 0, 0}},
      {"", "i = BitCast<to = 6>(x) a = Abs(i) y = BitCast<to = 1>(a)", {2, 0, 1, 3}},
      {"float[1, 2, 1] v = {-1, -1}, float[2] s = {2, 3}", "y = PRelu(v, s)", {-2, -3}, 6},
  });
}

TEST(OperatorsTest, ReductionsAndNormalizations) {
  ExpectValues({
      {"", "q = Div(x, x) y = ArgMin<axis = 1>(q)", {1, 0}},
      {"", "s = Sign(x) y = ArgMax<axis = -1, select_last_index = 1>(s)", {1, 1}},
      {"", "y = Hardmax<axis = 0>(x)", {0, 0, 0, 1}, 11},
      {"float k = {1000}", "b = Mul(x, k) y = ReduceLogSumExp(b)", {3000}},
      {"float z = {0}", "l = Log(z) y = ReduceLogSumExp(l)", {-INFINITY}},
      {"int32[2] i = {3, -4}", "y = ReduceL2(i)", {5}},
      {"float[2] s = {1, 2}",
       "y = RMSNormalization<epsilon = 2.0>(x, s)",
       {-1, 0, 1 / std::sqrt(7.F), 6 / std::sqrt(7.F)}},
      {"float[1] s = {2}, float[1] b = {1}",
       "y = GroupNormalization<num_groups = 1, epsilon = 0.0>(x, s, b)",
       {-1, 3, -1, 3},
       18},
      {"int64[2] l = {-100, 1}", "y = NegativeLogLikelihoodLoss<ignore_index = -100>(x, l)", {-3}},
  });
}

TEST(OperatorsTest, Einsum) {
  ExpectValues({
      {"", R"(y = Einsum<equation = "ii">(x))", {1}},
      {"", R"(y = Einsum<equation = "ba">(x))", {-2, 1, 0, 3}},
      {"", R"(y = Einsum<equation = "ab,bc,cd->da">(x, x, x))", {-8, 7, 0, 27}},
      {"", R"(y = Einsum<equation = "ii, ...j -> i...">(x, x))", {4, -8, -6, 12}},
  });
}

TEST(OperatorsTest, QuantizedProductsAreExactBeyondFloat32) {
  // 1001 * 255 * 255 is odd, and above 2^24.
  ExpectValues({
      {"uint8 u = {255}, int64[1] k = {1001}, int32 total = {65090025}",
       "v = Expand(u, k) p = MatMulInteger(v, v) y = Sub(p, total)",
       {0}},
      {"uint8[2, 1] a = {5, 9}, int8[1, 2] b = {-3, 4}, uint8[2] az = {1, 2}, int8[2] bz = {1, 0}",
       "y = MatMulInteger(a, b, az, bz)",
       {-16, 16, -28, 28}},
      {"float s = {2}, int8 z = {126}", "y = QuantizeLinear(x, s, z)", {125, 126, 126, 127}},
  });
}

// With these weights and Relu, each step adds its input to the state.
TEST(OperatorsTest, RecurrentLayersStopAtEachSequencesLength) {
  ExpectValues({
      {"float[3, 2, 1] s = {1, 10, 2, 20, 4, 40}, float[2, 1, 1] w = {1, 1}, int32[2] l = {3, 2}",
       R"(y = RNN<direction = "bidirectional", activations = ["Relu", "relu"]>(s, w, w, , l))",
       {1, 10, 7, 30, 3, 30, 6, 20, 7, 0, 4, 0}},
      // Every gate is 1/2 and the candidate is 0, so the state halves.
      {"float[2, 1, 1] s = {1, 1}, float[1, 3, 1] w = {0, 0, 0}, float[1, 1, 1] h = {8}",
       "y = GRU<linear_before_reset = 1>(s, w, w, , , h)",
       {4, 2}},
  });
}

// Keys of zero make each output the mean of the values that its query may see.
TEST(OperatorsTest, OperatorsOfOnnxRuntime) {
  ExpectValues({
      {"", "y = com.microsoft.FusedMatMul<transA = 1, alpha = 2.0>(x, x)", {10, 6, 6, 18}},
      {"float[2] b = {2, 20}", "y = com.microsoft.BiasGelu(x, b)", {0, 20, 2.99595F, 23}},
      {"float[2] g = {1, 2}, float[2] b = {9, 0}",
       "y = com.microsoft.SkipLayerNormalization(x, x, g, g, b)",
       {2, 0, 2, 0}},
      {"int32[1, 2] i = {1, 0}, float[2, 2] p = {9, 0, 0, 0}, float[2] g = {1, 1}",
       "y = com.microsoft.EmbedLayerNormalization(i, , x, p, , g, g)",
       {2, 0, 0, 2}},
      {"float[1, 3, 1] v = {2, 4, 9}, float[1, 3] w = {0, 0, 1}, int32[1] l = {2}",
       "y = com.microsoft.Attention<num_heads = 1, unidirectional = 1>(v, w, , l)",
       {2, 3, 3}},
      {"float[1, 3, 1] v = {2, 4, 9}, float[1, 3, 1] k = {0, 0, 0}, int32[1, 3] l = {0, 1, 1}",
       "y = com.microsoft.MultiHeadAttention<num_heads = 1>(v, k, v, , l)",
       {6.5, 6.5, 6.5}},
      {"float[2, 1, 1] z = {0, 0}, float[2, 1, 1] v = {6, 7}, float[2, 1, 2, 1] p = {1, 2, 3, 99},"
       "int32[2] l = {2, 1}, int32 t = {3}",
       "y = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(z, z, v, p, p, l, "
       "t)",
       {3, 5}},
  });
}

TEST(OperatorsTest, ShapesStaySymbolic) {
  const std::pair<const char*, const char*> cases[] = {
      {"y = Attention<q_num_heads = 2, kv_num_heads = 2>(x, x, x)", "[b, s, 8]"},
      {"o, y = Attention<q_num_heads = 2, kv_num_heads = 2>(x, x, x, , c, c)", "[b, 2, p + s, 4]"},
      {R"(y = Einsum<equation = "bqd,bhkd->bhqk">(x, w))", "[b, 1, s, 8]"},
      {"y = ArgMax<axis = -1, keepdims = 0>(x)", "[b, s]"},
  };
  for (const auto& [node, shape] : cases) {
    const auto graph = ParseOnnx(ModelBytes(
        std::string("(float[b, s, 8] x, float[b, 2, p, 4] c, float[b, 1, 8, 8] w) => (y) {") +
            node + "}",
        kOpset));
    ASSERT_TRUE(graph.ok()) << graph.status();
    const Inference inference = *graph->Infer();
    for (const ValueInfo& value : inference.values) {
      EXPECT_TRUE(value.name != "y" || value.ShapeText() == shape) << value.ShapeText();
    }
  }
}

TEST(OperatorsTest, BadInputNamesTheNodeAndTheCause) {
  const std::pair<Case, const char*> cases[] = {
      {{"", "y = Mod<fmod = 2>(x, x)", {}}, "must be 0 or 1"},
      {{"", R"(y = BitShift<direction = "LEFT">(x, x))", {}}, "integer"},
      {{"", "y = BitCast<to = 7>(x)", {}}, "differ in size"},
      {{"", R"(y = Einsum<equation = "ijk">(x))", {}}, "term 0 does not suit"},
      {{"", R"(y = Einsum<equation = "ij->k">(x))", {}}, "among the operands"},
      {{"", R"(y = Einsum<equation = "i..j">(x))", {}}, "only letters"},
      {{"int64[2] l = {0, 2}", "y = SoftmaxCrossEntropyLoss(x, l)", {}}, "out of range"},
      {{"int64[2] l = {0, -1}", "y = SoftmaxCrossEntropyLoss(x, l)", {}}, "out of range"},
      {{"float[3] s = {1, 1, 1}, float[1, 2] v = {1, 1}", "y = QuantizeLinear(v, s)", {}},
       "but must be [2]"},
      {{"", "y = Attention(x, x, x)", {}}, "must have rank 4"},
      {{"float[1, 1, 3] q = {1, 1, 1}",
        "y = Attention<q_num_heads = 2, kv_num_heads = 2>(q, q, q)",
        {}},
       "does not divide into 2 heads"},
      {{"float[1, 1, 1] w = {1}", "y = LSTM(w, w, w)", {}}, "but must be [1, 4, 1]"},
      {{"float[1, 1, 1] w = {1}, int32[1] l = {2}", "y = RNN(w, w, w, , l)", {}}, "out of range"},
      {{"float[1, 1, 1] w = {1}, int64 z = {0}", "y = STFT(w, z)", {}}, "out of range"},
  };
  for (const auto& [test, cause] : cases) {
    EXPECT_THAT(RunStatus(test).message(),
                testing::AllOf(testing::HasSubstr("node \"y\""), testing::HasSubstr(cause)));
  }
}

TEST(FunctionsTest, CallsNestAndBindAttributesAndOptionalInputs) {
  const std::string functions = R"(
      <domain: "f", opset_import: ["" : 27]>
      Leak <slope: float = 0.5> (a, high) => (b, a) {
        y = LeakyRelu<alpha: float = @slope>(a)
        b = Clip(y, , high)
      }
      <domain: "f", opset_import: ["" : 27, "f" : 1]>
      Twice <rate> (a) => (b) {
        y = f.Leak<slope: float = @rate>(a)
        b = f.Leak(y)
      })";
  const auto run = [&](const char* nodes) {
    return Elements<float>(FirstOutput(Parse({"float two = {2}", nodes, {}}, functions), Inputs()));
  };
  EXPECT_THAT(run("y = f.Twice<rate = 3.0>(x)"), testing::ElementsAre(-3, 0, 1, 3));
  EXPECT_THAT(run("y = f.Twice(x)"), testing::ElementsAre(-0.5, 0, 1, 3));
  EXPECT_THAT(run("p, q = f.Leak(x, two) y = Add(p, q)"), testing::ElementsAre(-3, 0, 2, 5));
  EXPECT_TRUE(IsInvalid(Parse({"", "y = f.Twice(x, x)", {}}, functions), "has fewer inputs"));
}

TEST(FunctionsTest, RecursionAndEndlessDepthAreRefused) {
  const auto function = [](int name, int callee) {
    return R"(<domain: "f", opset_import: ["f" : 1]> F)" + std::to_string(name) +
           " (a) => (b) { b = f.F" + std::to_string(callee) + "(a) }";
  };
  const Case call = {"", "y = f.F0(x)", {}};
  EXPECT_TRUE(IsInvalid(Parse(call, function(0, 1) + function(1, 0)), "F0 calls itself"));
  std::string chain;
  for (int i = 0; i < 100; ++i) chain += function(i, i + 1);
  EXPECT_TRUE(IsUnsupported(Parse(call, chain), "is called more than 64 deep"));
}

}  // namespace
}  // namespace braid::fixtures
