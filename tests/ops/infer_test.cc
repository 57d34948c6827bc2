// Inference, through the public API.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "braid/braid.h"
#include "gtest/gtest.h"
#include "tests/onnx/fixtures.h"

namespace braid::fixtures {
namespace {

using Ints = std::vector<int64_t>;

// The nodes may use these constants. The graph's first input is x, and its output too: every node
// is dead, and must be inferred all the same.
StatusOr<Inference> Infer(const std::string& inputs, const std::string& nodes,
                          const ShapeMap& shapes = {}) {
  const std::string constants = R"(<int64 zero = {0}, int64 one = {1}, int64[1] first = {0},
      int64[1] second = {1}, int64[1] two = {2}, int64[1] last = {-1},
      int64[1] far = {9223372036854775807}>)";
  BRAID_ASSIGN_OR_RETURN(const Graph graph, ParseOnnx(ModelBytes("(" + inputs + ") => (x) " +
                                                                 constants + " {" + nodes + "}")));
  return graph.Infer(shapes);
}

// Such as "float32 [n, 3]", or the error.
std::string TypeOf(const StatusOr<Inference>& inference, std::string_view name = "y") {
  if (!inference.ok()) return inference.status().message();
  for (const ValueInfo& value : inference->values) {
    if (value.name == name) return std::string(DTypeName(value.dtype)) + " " + value.ShapeText();
  }
  return "no such value";
}

template <class T>
T Settled(const std::string& inputs, const std::string& nodes, const std::string& attribute,
          const ShapeMap& shapes = {}) {
  return std::get<T>(Infer(inputs, nodes, shapes)->nodes.back().attributes.at(attribute));
}

struct Case {
  const char* inputs;
  const char* nodes;
  const char* expected;
};

void ExpectTypes(const std::vector<Case>& cases) {
  for (const auto& [inputs, nodes, expected] : cases) {
    EXPECT_EQ(TypeOf(Infer(inputs, nodes)), expected) << inputs << ": " << nodes;
  }
}

TEST(InferTest, SymbolsFlowThroughOperators) {
  ExpectTypes({
      {"float[n, 1, 3] x, float[m, 1] w", "y = Less(x, w)", "bool [n, m, 3]"},
      {"float[n, 1, s, 4] x, float[h, 4, 5] w", "y = MatMul(x, w)", "float32 [n, h, s, 5]"},
      {"float[4] x, float[n, 4, 5] w", "y = MatMul(x, w)", "float32 [n, 5]"},
      {"float[4, n] x, float[5, 4] w", "y = Gemm<transA = 1, transB = 1>(x, w)", "float32 [n, 5]"},
      {"float[9, 4] x, int32[n, s] i", "y = Gather(x, i)", "float32 [n, s, 4]"},
      {"float[n, s, 4] x", "y = ReduceMean<keepdims = 0>(x, second)", "float32 [n, 4]"},
      {"float[n, 3, h, w] x", "y = GlobalMaxPool(x)", "float32 [n, 3, 1, 1]"},
      {"float[n, 3] x", "y = Cast<to = 10>(x)", "float16 [n, 3]"},
  });
}

TEST(InferTest, DimensionsAreExpressions) {
  ExpectTypes({
      {"float[past] x, float[seq] w", "y = Concat<axis = 0>(x, w)", "float32 [past + seq]"},
      {"float[n] x", "y = Concat<axis = 0>(x, x)", "float32 [2*n]"},
      {"float[n, s, 4] x", "y = Flatten<axis = 2>(x)", "float32 [n*s, 4]"},
      {"float[n, 6] x", "t = Concat<axis = 0>(last, two) y = Reshape(x, t)", "float32 [3*n, 2]"},
      {"float[n, 3] x", "y = Slice(x, first, far)", "float32 [n, 3]"},
      {"float[n, 3, h, w] x, float[8, 3, 3, 3] k", "y = Conv<pads = [1, 1, 1, 1]>(x, k)",
       "float32 [n, 8, h, w]"},
      {"float[n, 1, h] x, float[1, 1, 3] k",
       "a = Conv<pads = [1, 1], strides = [2]>(x, k) b = Conv<pads = [1, 1], strides = [2]>(a, k) "
       "d = Shape(b) y = Reshape(b, d)",
       "float32 [n, 1, floor((h + 3)/4)]"},
  });
}

TEST(InferTest, ShapeArithmeticIsFollowed) {
  ExpectTypes({
      {"float[n, s, 6] x",
       "d = Shape(x) a = Gather(d, zero) b = Gather(d, one) p = Mul(a, b) u = Unsqueeze(p, first) "
       "t = Concat<axis = 0>(u, last) y = Reshape(x, t)",
       "float32 [n*s, 6]"},
      {"float[n, s] x", "d = Shape(x) b = Gather(d, one) c = Add(b, one) y = Range(zero, c, one)",
       "int64 [s + 1]"},
      {"float[n, s] x", "d = Shape<start = -1>(x) y = ConstantOfShape(d)", "float32 [s]"},
      {"float[n, s] x, bool[1] w", "d = Shape(x) y = Expand(w, d)", "bool [n, s]"},
  });
}

TEST(InferTest, AWindowOfACausalMaskHasTheRowsOfItsScores) {
  const std::string inputs = "float[seq, 4] x, float[past, 4] p, bool[8, 8] table, float[1] low";
  const std::string window =
      "k = Concat<axis = 0>(p, x) t = Transpose(k) s = MatMul(x, t) from = Shape<end = 1>(p) "
      "to = Shape<end = 1>(k) r = Slice(table, from, to) m = Slice(r, first, to, second) ";
  for (const char* use : {"y = Where(m, s, low)", "c = Cast<to = 1>(m) y = Add(s, c)"}) {
    EXPECT_EQ(TypeOf(Infer(inputs, window + use)), "float32 [seq, past + seq]");
    EXPECT_EQ(TypeOf(Infer(inputs, window + use, {{"x", {1, 4}}, {"p", {7, 4}}})),
              "float32 [1, 8]");
    EXPECT_FALSE(Infer(inputs, window + use, {{"x", {1, 4}}, {"p", {8, 4}}}).ok());
  }
  // Nothing bounds the total here, and past the table's end the window has no rows.
  EXPECT_NE(TypeOf(Infer(inputs, window + "c = ReduceMax(s, second) y = Where(r, c, low)")),
            "float32 [seq, 8]");
}

TEST(InferTest, AxesComeAndGo) {
  ExpectTypes({
      {"float[1, n, 1] x", "y = Squeeze(x, last)", "float32 [1, n]"},
      {"float[1, 3, 1] x", "y = Squeeze(x)", "float32 [3]"},
      {"float[1, n] x", "y = Squeeze(x)", "float32 [...]"},
      {"float[n, 3] x", "a = Concat<axis = 0>(last, first) y = Unsqueeze(x, a)",
       "float32 [1, n, 3, 1]"},
      {"float[n, 3] x", "y = Flatten<axis = 0>(x)", "float32 [1, 3*n]"},
      {"float[n, 3, 4] x", "t = Concat<axis = 0>(first, last) y = Reshape(x, t)",
       "float32 [n, 12]"},
      {"float[2, 0] x", "t = Concat<axis = 0>(first, two) y = Reshape<allowzero = 1>(x, t)",
       "float32 [0, 2]"},
      {"float[n, 5, 3] x, int64 i", "y = Gather<axis = -2>(x, i)", "float32 [n, 3]"},
      {"float[n, 3] x", "y = ReduceMax<keepdims = 0>(x)", "float32 []"},
  });
}

TEST(InferTest, SlicesClampTheirBounds) {
  const auto slice = [](const std::string& start, const std::string& end, const std::string& step) {
    const auto list = [](const std::string& name, const std::string& number) {
      return name + " = Constant<value_ints = [" + number + "]>() ";
    };
    return TypeOf(Infer("float[7] x", list("a", start) + list("b", end) + list("c", step) +
                                          "y = Slice(x, a, b, first, c)"));
  };
  const std::string most = "9223372036854775807";
  EXPECT_EQ(slice("1", "-1", "2"), "float32 [3]");
  EXPECT_EQ(slice("-100", most, "1"), "float32 [7]");
  EXPECT_EQ(slice("5", "2", "1"), "float32 [0]");
  EXPECT_EQ(slice("5", "2", "-1"), "float32 [3]");
  EXPECT_EQ(slice(most, "-" + most, "-3"), "float32 [3]");
  EXPECT_EQ(slice("0", most, most), "float32 [1]");
}

TEST(InferTest, SplitsAndRangesCountTheirElements) {
  ExpectTypes({
      {"float[7] x", "y, b, c = Split<num_outputs = 3>(x)", "float32 [3]"},
      {"float[7] x", "a, b, y = Split<num_outputs = 3>(x)", "float32 [1]"},
      {"float[n, 3] x", "s = Concat<axis = 0>(second, two) a, y = Split<axis = -1>(x, s)",
       "float32 [n, 2]"},
      {"float x",
       "a = Constant<value_float = 1.0>() b = Constant<value_float = 0.0>() "
       "c = Constant<value_float = -0.3>() y = Range(a, b, c)",
       "float32 [4]"},
      {"float x", "y = Range(one, zero, one)", "int64 [0]"},
      {"float[n, 3] x", "s = Size(x) y = Range(zero, s, one)", "int64 [3*n]"},
  });
}

TEST(InferTest, FurtherOutputsHaveTypesOfTheirOwn) {
  ExpectTypes({
      {"float16[n, 3, 4] x", "a, y = LayerNormalization<axis = 1>(x, x)", "float32 [n, 1, 1]"},
      {"float[n] x", "a, y = Dropout(x)", "bool [n]"},
      {"float x", "y = ConstantOfShape<value = int32[1] {7}>(two)", "int32 [2]"},
  });
}

TEST(InferTest, ExpressionsThatGrowWithoutBoundBecomeUnknown) {
  std::string nodes = "d = Shape(x) v0 = Add(d, one) ";
  for (int i = 0; i < 200; ++i) {
    const std::string previous = "v" + std::to_string(i);
    const std::string square = "s" + std::to_string(i);
    nodes.append(square).append(" = Mul(").append(previous).append(", ").append(previous);
    nodes.append(") v").append(std::to_string(i + 1)).append(" = Add(").append(square);
    nodes.append(", d) ");
  }
  EXPECT_EQ(TypeOf(Infer("float[n] x", nodes + "y = ConstantOfShape(v200)")), "float32 [?]");
}

TEST(InferTest, UnknownInputsGetPartialAnswers) {
  ExpectTypes({
      {"float[?, 3, n] x", "y = Transpose(x)", "float32 [n, 3, ?]"},
      {"float[] x", "y = Transpose<perm = [1, 0]>(x)", "float32 [?, ?]"},
      {"float[] x", "y = IsNaN(x)", "bool [...]"},
      {"float[] x, float[8, 3, 1, 1] k", "y = Conv(x, k)", "float32 [?, 8, ?, ?]"},
      {"float[6] x, int64[2] t", "y = Reshape(x, t)", "float32 [?, ?]"},
  });
}

TEST(InferTest, ConstraintsFlowBackward) {
  const auto inference = Infer("float[n, k] x, float[4, 5] w", "y = Neg(x) p = MatMul(x, w)");
  EXPECT_EQ(TypeOf(inference, "x"), "float32 [n, 4]");
  EXPECT_EQ(TypeOf(inference, "y"), "float32 [n, 4]");
}

TEST(InferTest, GivenShapesBindSymbolsEverywhere) {
  const auto join = [](const ShapeMap& shapes) {
    return Infer("float[n, s] x, float[n, 2] w", "y = Concat<axis = 1>(x, w)", shapes);
  };
  EXPECT_EQ(TypeOf(join({{"x", {3, 5}}})), "float32 [3, 7]");
  EXPECT_EQ(TypeOf(join({{"w", {3, 2}}})), "float32 [3, s + 2]");
  EXPECT_TRUE(IsInvalid(join({{"x", {3, 5}}, {"w", {4, 2}}}), "cannot join [3, 5] and [4, 2]"));
  EXPECT_TRUE(IsInvalid(join({{"x", {3}}}), "input \"x\" has shape [3], but must be [n, s]"));
  EXPECT_TRUE(IsInvalid(join({{"z", {3}}}), "no input \"z\""));
}

TEST(InferTest, AssumedEqualitiesAreCheckedOnceShapesAreKnown) {
  const auto multiply = [](const ShapeMap& shapes) {
    return Infer("float[2, a] x, float[b, 5] w", "y = MatMul(x, w)", shapes);
  };
  EXPECT_EQ(TypeOf(multiply({})), "float32 [2, 5]");
  EXPECT_TRUE(IsInvalid(multiply({{"x", {2, 3}}, {"w", {4, 5}}}), "[2, 3] x [4, 5]"));
}

TEST(InferTest, AttributesAreSettled) {
  EXPECT_EQ(Settled<int64_t>("float[a, b, c] x", "y = Softmax(x)", "axis"), 2);
  EXPECT_EQ(Settled<int64_t>("float[a, b, c] x", "y = Concat<axis = -2>(x, x)", "axis"), 1);
  EXPECT_EQ(Settled<float>("float x", "y = LeakyRelu(x)", "alpha"), 0.01F);
  EXPECT_EQ(Settled<Ints>("float[a, b, c] x", "y = Transpose(x)", "perm"), (Ints{2, 1, 0}));
  EXPECT_EQ(Settled<Ints>("float[a, b] x", "y = ReduceSum(x)", "axes"), (Ints{0, 1}));
  EXPECT_EQ(Settled<Ints>("float[a, b] x", "y = ReduceSum<noop_with_empty_axes = 1>(x)", "axes"),
            Ints());
  EXPECT_EQ(Settled<Ints>("float[n, 1, s] x, float[1, 1, 3] k", "y = Conv(x, k)", "kernel_shape"),
            Ints{3});
}

TEST(InferTest, AutoPadBecomesPadsOnceExtentsAreKnown) {
  const std::string x = "float[1, 1, s] x";
  const auto pool = [](const std::string& mode) {
    return "y = MaxPool<kernel_shape = [3], strides = [2], auto_pad = \"" + mode + "\">(x)";
  };
  const ShapeMap six = {{"x", {1, 1, 6}}};
  EXPECT_EQ(Settled<Ints>(x, pool("SAME_UPPER"), "pads", six), (Ints{0, 1}));
  EXPECT_EQ(Settled<Ints>(x, pool("SAME_LOWER"), "pads", six), (Ints{1, 0}));
  EXPECT_EQ(Settled<Ints>(x, pool("SAME_LOWER"), "pads", {{"x", {1, 1, 7}}}), (Ints{1, 1}));
  EXPECT_EQ(Settled<std::string>(x, pool("SAME_UPPER"), "auto_pad", six), "NOTSET");
  EXPECT_EQ(TypeOf(Infer(x, pool("VALID"), six)), "float32 [1, 1, 2]");
}

TEST(InferTest, CeilModeDropsAWindowThatStartsInThePadding) {
  ExpectTypes({
      {"float[1, 1, 5] x", "y = MaxPool<kernel_shape = [2], strides = [2], ceil_mode = 1>(x)",
       "float32 [1, 1, 3]"},
      {"float[1, 1, 4] x",
       "y = MaxPool<kernel_shape = [2], strides = [2], pads = [0, 1], ceil_mode = 1>(x)",
       "float32 [1, 1, 2]"},
  });
}

TEST(InferTest, ErrorsNameTheNodeAndTheCause) {
  const Case cases[] = {
      {"float[n, 3] x, float[4, 4] w", "y = MatMul(x, w)",
       "node \"y\" (MatMul): inner dimensions differ: [n, 3] x [4, 4]"},
      {"float[2] x, float[3] w", "y = Add(x, w)", "(Add): shapes do not broadcast: [2] and [3]"},
      {"float x, int32 w", "y = Mul(x, w)", "(Mul): input types differ: float32 and int32"},
      {"int32 x", "y = Sqrt(x)", "input \"x\" is int32, but must be a floating-point type"},
      {"float[5] x", "y = Reshape(x, two)", "cannot reshape [5] to [2]"},
      {"float[5] x", "y = Softmax<axis = 1>(x)", "axis 1 is out of range for rank 1"},
      {"float[2, 3] x", "y = Transpose<perm = [0, 0]>(x)", "perm [0, 0] is not an order"},
      {"float[2, 3] x, float[2, 4] w", "y = Concat<axis = 0>(x, w)", "join [2, 3] and [2, 4]"},
      {"float[1, 3, 4] x, float[8, 2, 1] k", "y = Conv(x, k)", "channels differ"},
      {"float[1, 1, 2] x", "y = MaxPool<kernel_shape = [3]>(x)", "does not fit"},
      {"float[2] x", "y = Slice(x, first, two, first, first)", "a step is 0"},
      {"float[2] x", "y = Squeeze(x, first)", "axis 0 of [2] is not 1"},
      {"float[2] x", "a, y = Split(x, two)", "cannot split axis 0 of [2] into 2 parts"},
      {"float[2] x", "d = Shape(x) y = Gather(d, two)", "index 2 is out of range"},
      {"float x", "y = Range(zero, one, zero)", "delta is 0"},
      {"float x", "y = ConstantOfShape(last)", "extent -1 is negative"},
      {"float x", "y = MatMul(x, x)", "an operand is a scalar"},
      {"float[2, 1, 1] x, float[3, 1, 1] w", "y = MatMul(x, w)", "batch dimensions"},
      {"float[2, 2] x, float[3] c", "y = Gemm(x, x, c)", "C [3] does not broadcast to [2, 2]"},
      {"float[2] x, float[2, 2] w", "y = LayerNormalization(x, w)", "scale [2, 2] does not"},
      {"float[2] x", "y = Clip(x, x)", "must have one element"},
      {"float[2] x", "y = ReduceSum<keepdims = 2>(x)", "\"keepdims\" must be 0 or 1, not 2"},
      {"float x", "y = Add(x)", "has 1 inputs, but needs at least 2"},
      {"float x", "y = Relu<alpha = 1.0>(x)", "has no attribute \"alpha\""},
      {"float x", "y = LeakyRelu<alpha = 1>(x)", "must be a float, not an integer"},
  };
  for (const auto& [inputs, nodes, expected] : cases) {
    EXPECT_TRUE(IsInvalid(Infer(inputs, nodes), expected)) << nodes;
  }
}

TEST(InferTest, UnsupportedFormsAreRefused) {
  const Case cases[] = {
      {"float[1, 1, 2] x", "y, at = Relu(x)", "output 1 is not supported"},
      {"float x", "y = Cast<to = 8>(x)", "ONNX type 8"},
      {"float[1, 1] x", "y = FusedMatMul(x, x)", "unsupported operator: FusedMatMul"},
  };
  for (const auto& [inputs, nodes, expected] : cases) {
    EXPECT_TRUE(IsUnsupported(Infer(inputs, nodes), expected)) << nodes;
  }
}

TEST(InferTest, AnImpossibleSizeIsRefused) {
  EXPECT_TRUE(Fails(Infer("float x", "y = Expand(x, far)"), StatusCode::kResourceExhausted,
                    "node \"y\" (Expand)"));
}

TEST(CountTest, InferenceFollowsOneThatIsClampedOrMultiplied) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"n", 3});
  for (const std::string op : {"ReduceMin", "ReduceMax", "ReduceProd"}) {
    g.Output(op, g.Op("ConstantOfShape", {g.Op(op, {g.Op("Shape", {x})})}));
  }
  const std::vector<ValueInfo> outputs = g.Build().value().outputs();
  EXPECT_EQ(outputs[0].ShapeText(), "[min(n, 3)]");
  EXPECT_EQ(outputs[1].ShapeText(), "[max(n, 3)]");
  EXPECT_EQ(outputs[2].ShapeText(), "[3*n]");
}

}  // namespace
}  // namespace braid::fixtures
