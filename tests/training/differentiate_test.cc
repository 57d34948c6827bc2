// What Differentiate refuses, and how operands of different types meet.

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "braid/braid.h"
#include "tests/onnx/fixtures.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using fixtures::IsInvalid;
using fixtures::IsUnsupported;

Graph Parse(const std::string& text) { return Must(ParseOnnx(fixtures::ModelBytes(text))); }

TensorMap Compute(const Graph& graph, const TensorMap& inputs = {}) {
  return Must(Must(Session::Create(graph, {.devices = "cpu", .threads = 1})).Run(inputs));
}

Tensor Converted(const Tensor& tensor, DType dtype) {
  GraphBuilder g;
  g.Output("y", g.Cast(g.Constant(tensor), dtype));
  return Compute(Must(g.Build()))["y"];
}

TEST(DifferentiateTest, AllWeightsInTheFilesOrder) {
  const Graph graph = Parse(R"((float[2] x) => (loss)
      <float[2] w = {1, 2}, int64[1] k = {0}, float[3] unused = {1, 1, 1}, float s = {3}> {
        p = Mul(x, w) q = Mul(p, s) loss = ReduceSum(q, k) })");
  const TensorMap outputs =
      Compute(Must(Differentiate(graph, "loss")), {{"x", Floats({2}, {5, 7})}});
  EXPECT_TRUE(SameBits(outputs, {{"loss", Floats({1}, {57})},
                                 {"grad/w", Floats({2}, {15, 21})},
                                 {"grad/unused", Floats({3}, {0, 0, 0})},
                                 {"grad/s", Floats({}, {19})}}));
  EXPECT_TRUE(
      IsInvalid(Differentiate(graph, "loss", {"unused"}), "no gradient reaches \"unused\""));
  EXPECT_TRUE(IsInvalid(Differentiate(graph, "loss", {"v"}), "no weight, input or state \"v\""));
  EXPECT_TRUE(IsInvalid(Differentiate(graph, "loss", {"w", "w"}), "listed twice"));
  EXPECT_TRUE(IsInvalid(Differentiate(graph, "lost"), "its outputs are [\"loss\"]"));
}

// A layer whose `middle` has a gradient that may be fused. The float64 form never is.
Graph Sandwich(DType dtype, const std::function<Value(GraphBuilder&, Value, Value)>& middle) {
  GraphBuilder g;
  const auto weight = [&](const std::string& name, int seed) {
    return g.Weight(name, Converted(RandomFloats({20}, seed), dtype));
  };
  const Value x = g.Cast(g.Input("x", kFloat32, {"batch", "rows", 20}), dtype);
  const Value scale = weight("scale", 1);
  const Value y = middle(g, g.Add(g.Mul(x, weight("w", 2)), weight("bias", 3)), scale);
  const Value mixed = g.Mul(g.Add(y, weight("shift", 4)), g.Op("Sin", {x}));
  g.Output("loss", g.Op("ReduceSum", {mixed}, {{"keepdims", 0}}));
  return Must(Differentiate(Must(g.Build()), "loss"));
}

TEST(DifferentiateTest, GradientsAlongTheLastAxisAreOneStepAndAsRight) {
  struct Layer {
    std::string op;
    Attributes attributes;
    bool fuses;
  };
  for (const auto& [op, attributes, fuses] :
       std::vector<Layer>{{"Softmax", {}, true},
                          {"Softmax", {{"axis", 1}}, false},
                          {"LogSoftmax", {}, false},
                          {"Gelu", {}, true},
                          {"Gelu", {{"approximate", "tanh"}}, true},
                          {"LayerNormalization", {{"epsilon", 0.25F}}, true},
                          {"LayerNormalization", {{"axis", 1}}, false}}) {
    const auto middle = [&](GraphBuilder& g, Value x, Value scale) {
      return op == "LayerNormalization" ? g.Op(op, {x, scale}, attributes)
                                        : g.Op(op, {x}, attributes);
    };
    const Session narrow = Must(Session::Create(Sandwich(kFloat32, middle), {.devices = "cpu"}));
    const Graph wide = Sandwich(kFloat64, middle);
    for (const auto& [batch, rows] : {std::pair{2, 20}, {3, 17}, {1, 1}, {0, 4}, {5, 30}}) {
      const TensorMap inputs = {{"x", RandomFloats({batch, rows, 20}, rows)}};
      if (batch == 2) {
        const std::string plan = Must(narrow.PlanFor(inputs)).ToText();
        EXPECT_EQ(plan.find(op + "Grad") != std::string::npos, fuses) << plan;
      }
      const TensorMap actual = Must(narrow.Run(inputs));
      for (const auto& [name, tensor] : Compute(wide, inputs)) {
        const std::vector<float> values = ToVector(actual[name]);
        ASSERT_EQ(std::ssize(values), tensor.size());
        for (int64_t i = 0; i < tensor.size(); ++i) {
          const double exact = tensor.values<double>()[i];
          EXPECT_NEAR(values[i], exact, 1e-5 * (1 + std::abs(exact))) << op << " " << name;
        }
      }
    }
  }
}

TEST(DifferentiateTest, TheLossIsOneFloat) {
  const Graph graph = Parse("(float[n] x) => (y, size) { y = Neg(x) size = Size(x) }");
  EXPECT_TRUE(IsInvalid(Differentiate(graph, "y", {"x"}), "float32 [n], but must be one number"));
  EXPECT_TRUE(IsInvalid(Differentiate(graph, "size", {"x"}), "int64, which has no gradient"));
}

TEST(DifferentiateTest, AnOperatorWithNoGradientIsNamedOnlyIfItIsOnThePath) {
  const auto through = [](const std::string& nodes) {
    return Differentiate(
        Parse("(float[2, 2] x, bool c) => (loss) <float[2, 2] w = {1, 2, 3, 4}, float s = {1}> {" +
              nodes + " z = Mul(y, w) loss = ReduceSum(z) }"),
        "loss", {"w"});
  };
  EXPECT_TRUE(IsUnsupported(through("y = Det(w)"), "(Det): the operator has no gradient"));
  for (const std::string op : {"Floor", "Sign", "Hardmax"}) {
    EXPECT_TRUE(IsUnsupported(through("y = " + op + "(w)"), "(" + op + ")"));
  }
  const Graph truncated =
      Parse("() => (loss) <float w = {1}> { i = Cast<to = 6>(w) loss = Cast<to = 1>(i) }");
  EXPECT_TRUE(IsUnsupported(Differentiate(truncated, "loss"), "\"i\" (Cast)"));
  EXPECT_TRUE(IsUnsupported(through("q = QuantizeLinear(w, s) y = DequantizeLinear(q, s)"),
                            "(QuantizeLinear)"));
  EXPECT_TRUE(IsUnsupported(through("y = If<then_branch = t() => (p) { p = Neg(w) }, else_branch = "
                                    "e() => (q) { q = Neg(x) }>(c)"),
                            "(If)"));
  EXPECT_TRUE(Succeeds(through("y = Det(x) other = Floor(w)")));
}

TEST(DifferentiateTest, ASpelledOutGeluKeepsTheNumbersThatAreDifferentiatedBy) {
  const Graph graph = Parse(R"((float[1] x) => (loss)
      <float root = {1.41421356}, float one = {1}, float half = {0.5}> {
        q = Div(x, root) e = Erf(q) s = Add(e, one) p = Mul(x, s) loss = Mul(p, half) })");
  const TensorMap outputs = Compute(Must(Differentiate(graph, "loss")), {{"x", Floats({1}, {2})}});
  EXPECT_EQ(ToVector(outputs["grad/one"])[0], 1);
}

TEST(DifferentiateTest, ARowOfZerosCanBeNormalized) {
  const Graph graph = Parse(R"((float[2] x) => (loss) <float least = {0.5}> {
      norm = ReduceL2(x) divisor = Max(norm, least) y = Div(x, divisor) loss = ReduceSum(y) })");
  const Graph both = Must(Differentiate(graph, "loss", {"x"}));
  EXPECT_EQ(ToVector(Compute(both, {{"x", Floats({2}, {0, 0})}})["grad/x"]), std::vector(2, 2.0F));
}

TEST(NormTest, ARowOfZerosHasAGradientOfZeroAsInPyTorch) {
  GraphBuilder g;
  const Value norms = g.Op("ReduceL2", {g.Input("x", kFloat32, {2, 2}), g.Ints({1})});
  g.Output("loss", g.Op("ReduceSum", {norms}));
  const Graph both = Must(Differentiate(Must(g.Build()), "loss", {"x"}));
  EXPECT_EQ(ToVector(Compute(both, {{"x", Floats({2, 2}, {0, 0, 0, 4})}})["grad/x"]),
            (std::vector<float>{0, 0, 0, 1}));
}

TEST(DropoutTest, DropsItsShareAndScalesTheRest) {
  constexpr int64_t kCount = 4000;
  const auto drop = [](int64_t seed, float ratio = 0.25F) {
    GraphBuilder g;
    const Value x = g.Constant(Floats({kCount}, std::vector<float>(kCount, 3)));
    g.Output("a", g.Dropout(x, ratio, seed));
    g.Output("b", g.Dropout(x, ratio, seed));
    return g.Build();
  };
  const TensorMap outputs = Compute(Must(drop(1)));
  const std::vector<float> y = ToVector(outputs["a"]);
  EXPECT_NEAR(std::ranges::count(y, 0), kCount / 4.0, 100);
  EXPECT_EQ(std::ranges::count(y, 0) + std::ranges::count(y, 4), kCount);
  EXPECT_NE(y, ToVector(outputs["b"]));
  EXPECT_EQ(y, ToVector(Compute(Must(drop(1)))["a"]));
  EXPECT_NE(y, ToVector(Compute(Must(drop(2)))["a"]));
  EXPECT_TRUE(IsInvalid(drop(1, 1), "the ratio is 1"));
}

// As in docs/reference/api.md.
constexpr DType kTypes[] = {kBool,   kInt8,   kInt16,   kInt32,    kInt64,   kUInt8,  kUInt16,
                            kUInt32, kUInt64, kFloat16, kBFloat16, kFloat32, kFloat64};
constexpr std::string_view kLetters = "?bsilBSILhHfd";
constexpr std::string_view kPromoted[] = {
    "bbsilBSILhHfd", "bbsilsildhHfd", "sssilsildhHfd", "iiiiliildhHfd", "lllllllldhHfd",
    "BssilBSILhHfd", "SiiilSSILhHfd", "IllllIIILhHfd", "LddddLLLLhHfd", "hhhhhhhhhhffd",
    "HHHHHHHHHfHfd", "ffffffffffffd", "ddddddddddddd"};

bool IsFloat(DType dtype) { return std::ranges::find(kTypes, dtype) - kTypes >= 9; }

struct Binary {
  Value (GraphBuilder::*build)(Value, Value);
  std::function<double(double, double)> value;
  std::function<double(double, double)> by_first;
  std::function<double(double, double)> by_second;
};

// For each pair of types, x is [2, 1] and y is [3], so both gradients are sums.
void CheckEveryPair(const Binary& op) {
  for (size_t i = 0; i < std::size(kTypes); ++i) {
    for (size_t j = 0; j < std::size(kTypes); ++j) {
      SCOPED_TRACE(absl::StrCat(DTypeName(kTypes[i]), " and ", DTypeName(kTypes[j])));
      const std::vector<float> xs =
          kTypes[i] == kBool ? std::vector{1.0F, 1.0F} : std::vector{2.0F, 4.0F};
      const std::vector<float> ys = kTypes[j] == kBool || kTypes[i] == kBool
                                        ? std::vector{1.0F, 1.0F, 1.0F}
                                        : std::vector{1.0F, 2.0F, 1.0F};
      const TensorMap inputs = {{"x", Converted(Floats({2, 1}, xs), kTypes[i])},
                                {"y", Converted(Floats({3}, ys), kTypes[j])}};
      GraphBuilder g;
      const Value x = g.Input("x", kTypes[i], {2, 1});
      const Value z = (g.*op.build)(x, g.Input("y", kTypes[j], {3}));
      g.Output("z", z);
      g.Output("loss", g.Op("ReduceSum", {g.Cast(z, kFloat32)}));
      Graph graph = Must(g.Build());
      std::vector<std::string> floats;
      for (const auto& [name, tensor] : inputs) {
        if (IsFloat(tensor.dtype())) {
          floats.push_back(name);
        } else {
          EXPECT_TRUE(IsInvalid(Differentiate(graph, "loss", {name}), "which has no gradient"));
        }
      }
      if (!floats.empty()) graph = Must(Differentiate(graph, "loss", floats));
      const TensorMap outputs = Compute(graph, inputs);
      EXPECT_EQ(outputs["z"].dtype(), kTypes[kLetters.find(kPromoted[i][j])]);

      std::map<std::string, std::vector<float>> expected = {{"x", {0, 0}}, {"y", {0, 0, 0}}};
      for (int k = 0; k < 6; ++k) {
        expected["z"].push_back(static_cast<float>(op.value(xs[k / 3], ys[k % 3])));
        expected["x"][k / 3] += static_cast<float>(op.by_first(xs[k / 3], ys[k % 3]));
        expected["y"][k % 3] += static_cast<float>(op.by_second(xs[k / 3], ys[k % 3]));
      }
      EXPECT_EQ(ToVector(Converted(outputs["z"], kFloat32)), expected["z"]);
      for (const std::string& name : floats) {
        const Tensor gradient = outputs["grad/" + name];
        EXPECT_EQ(gradient.dtype(), inputs[name].dtype());
        ASSERT_EQ(fixtures::Extents(gradient), fixtures::Extents(inputs[name]));
        const std::vector<float> actual = ToVector(Converted(gradient, kFloat32));
        const double rounding = DTypeSize(gradient.dtype()) == 2 ? 0x1p-8 : 1e-6;
        for (size_t k = 0; k < actual.size(); ++k) {
          EXPECT_NEAR(actual[k], expected[name][k], rounding * std::abs(expected[name][k])) << name;
        }
      }
    }
  }
}

double One(double /*x*/, double /*y*/) { return 1; }
double ShareIfLess(double x, double y) { return x < y ? 1 : x == y ? 0.5 : 0; }
double ShareIfGreater(double x, double y) { return 1 - ShareIfLess(x, y); }

TEST(PromotionTest, Add) { CheckEveryPair({&GraphBuilder::Add, std::plus(), One, One}); }

TEST(PromotionTest, Sub) {
  CheckEveryPair({&GraphBuilder::Sub, std::minus(), One, [](double, double) { return -1; }});
}

TEST(PromotionTest, Mul) {
  CheckEveryPair({&GraphBuilder::Mul, std::multiplies(), [](double, double y) { return y; },
                  [](double x, double) { return x; }});
}

TEST(PromotionTest, Div) {
  CheckEveryPair({&GraphBuilder::Div, std::divides(), [](double, double y) { return 1 / y; },
                  [](double x, double y) { return -x / (y * y); }});
}

TEST(PromotionTest, Pow) {
  CheckEveryPair({&GraphBuilder::Pow, [](double x, double y) { return std::pow(x, y); },
                  [](double x, double y) { return y * std::pow(x, y - 1); },
                  [](double x, double y) { return std::pow(x, y) * std::log(x); }});
}

TEST(PromotionTest, Min) {
  CheckEveryPair({&GraphBuilder::Min, [](double x, double y) { return std::min(x, y); },
                  ShareIfLess, ShareIfGreater});
}

TEST(PromotionTest, Max) {
  CheckEveryPair({&GraphBuilder::Max, [](double x, double y) { return std::max(x, y); },
                  ShareIfGreater, ShareIfLess});
}

TEST(PromotionTest, SixteenBitGradientsAreSummedInFloat32) {
  // In float16, a sum of ones stops at 2,048.
  GraphBuilder g;
  const Value b = g.Weight("b", Converted(Floats({1}, {0}), kFloat16));
  const Value x = g.Constant(Converted(Floats({2048}, std::vector<float>(2048)), kFloat16));
  Value loss = g.Op("ReduceSum", {g.Add(x, b)});
  for (int i = 0; i < 4; ++i) loss = g.Add(b, loss);
  g.Output("loss", g.Add(g.Op("ReduceSum", {g.Add(x, b)}), loss));
  const Tensor gradient = Compute(Must(Differentiate(Must(g.Build()), "loss")))["grad/b"];
  EXPECT_EQ(ToVector(Converted(gradient, kFloat32))[0], 4100);
}

TEST(PromotionTest, TypesAreFollowedThroughOperatorsAndBodies) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat64, {"n"});
  const auto body = [&](Value index, const std::vector<Value>& carried) {
    return GraphBuilder::Iteration{.carried = {g.Add(carried[0], index)}, .stacked = {index}};
  };
  const std::vector<Value> looped = g.Loop(g.Constant(Int64s({}, {3})), {}, {x}, body);
  g.Output("y",
           g.Mul(g.Add(looped[0], g.Op("Size", {x})), g.Op("Greater", {looped[1], g.Ints({0})})));
  const Tensor y =
      Compute(Must(g.Build()), {{"x", Must(Tensor::FromValues<double>({1}, {0.5}))}})["y"];
  EXPECT_EQ(fixtures::Elements<double>(y), (std::vector{0.0, 4.5, 4.5}));
}

}  // namespace
}  // namespace braid::test
