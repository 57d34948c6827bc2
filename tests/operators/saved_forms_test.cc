// What ONNX Runtime's optimizers save, and the experimental operators of old models.

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "braid/graph_builder.h"
#include "tests/operators/runner.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

class SavedFormTest : public testing::Test {
 protected:
  using Function = std::function<Real(Real)>;
  using Reals = std::vector<float>;
  using Counts = std::vector<int64_t>;

  Array Draw(const Shape& shape) { return random_.Independent(kFloat32, shape, -2, 2); }

  static Array Map(const Array& x, const Function& f) {
    return Array::Generate(kFloat32, x.shape, [&](const Shape& i) { return f(x[i]); });
  }

  static Array Plus(const Array& a, const Array& b) {
    return Array::Generate(kFloat32, a.shape, [&](const Shape& i) { return a[i] + b[i]; });
  }

  static Array ChannelsLast(const Array& x) {
    return Array::Generate(kFloat32, {x.shape[0], x.shape[2], x.shape[3], x.shape[1]},
                           [&](const Shape& i) { return x[{i[0], i[3], i[1], i[2]}]; });
  }

  static Array Convolved(const Array& x, const Array& w, const Array& bias) {
    const Shape shape = {x.shape[0], w.shape[0], x.shape[2] - w.shape[2] + 1,
                         x.shape[3] - w.shape[3] + 1};
    return Array::Generate(kFloat32, shape, [&](const Shape& i) {
      Real sum = bias[{i[1]}];
      conformance::ForEachIndex({w.shape[1], w.shape[2], w.shape[3]}, [&](const Shape& j) {
        sum += x[{i[0], j[0], i[2] + j[1], i[3] + j[2]}] * w[{i[1], j[0], j[1], j[2]}];
      });
      return sum;
    });
  }

  static Array Multiplied(const Array& a, const Array& b) {
    return Array::Generate(kFloat32, {a.shape[0], b.shape[1]}, [&](const Shape& i) {
      Real sum = 0;
      for (int64_t k = 0; k < b.shape[0]; ++k) sum += a[{i[0], k}] * b[{k, i[1]}];
      return sum;
    });
  }

  static Real Logistic(Real x) { return 1 / (1 + std::exp(-x)); }

  conformance::Random random_{15};
};

TEST_F(SavedFormTest, FusedConvAddsZBeforeItsActivation) {
  const struct {
    const char* name;
    Reals parameters;
    Function f;
  } activations[] = {
      {"", {}, [](Real v) { return v; }},
      {"Relu", {}, [](Real v) { return std::max<Real>(v, 0); }},
      {"Sigmoid", {}, Logistic},
      {"Tanh", {}, [](Real v) { return std::tanh(v); }},
      {"LeakyRelu", {0.25F}, [](Real v) { return v < 0 ? v / 4 : v; }},
      {"Clip", {-1, 3}, [](Real v) { return std::clamp<Real>(v, -1, 3); }},
      {"HardSigmoid", {0.125F, 0.25F}, [](Real v) { return std::clamp<Real>(v / 8 + 0.25, 0, 1); }},
      {"HardSwish", {}, [](Real v) { return v * std::clamp<Real>(v / 6 + 0.5, 0, 1); }},
  };
  const Array x = Draw({2, 3, 4, 5});
  const Array w = Draw({4, 3, 2, 3});
  const Array bias = Draw({4});
  const Array z = Draw({2, 4, 3, 3});
  for (const auto& [name, parameters, f] : activations) {
    NodeCall call{"com.microsoft.FusedConv", {x, w, bias, z}, {{"activation", name}}};
    if (!parameters.empty()) call.attributes["activation_params"] = parameters;
    EXPECT_TRUE(Gives(call, {Map(Plus(Convolved(x, w, bias), z), f)}, 2e-5)) << name;
  }
  const Array zeros = Array::Of(kFloat32, {4}, {0, 0, 0, 0});
  EXPECT_TRUE(
      Gives({"com.microsoft.FusedConv", {x, w, {}, z}}, {Plus(Convolved(x, w, zeros), z)}, 2e-5));
  EXPECT_TRUE(Gives({"com.microsoft.NhwcConv", {ChannelsLast(x), ChannelsLast(w), bias}},
                    {ChannelsLast(Convolved(x, w, bias))}, 2e-5));
  EXPECT_TRUE(IsRefused({"com.microsoft.FusedConv", {x, w}, {{"activation", "Clip"}}},
                        "Clip needs 2 activation_params"));
  EXPECT_TRUE(IsRefused({"com.microsoft.FusedConv", {x, w}, {{"activation", "Sin"}}},
                        "activation \"Sin\" is not supported"));
  EXPECT_TRUE(IsRefused({"com.microsoft.FusedConv", {x, w, bias, bias}}, "but must be"));
}

TEST_F(SavedFormTest, FusedConvIsFusedAgain) {
  GraphBuilder g;
  g.Output("y", g.Op("com.microsoft.FusedConv",
                     {g.Input("x", kFloat32, {1, 8, 6, 6}),
                      g.Constant(RandomFloats({8, 8, 1, 1}, 1)), g.Constant(RandomFloats({8}, 2))},
                     {{"activation", "Relu"}}));
  const std::string plan =
      Must(Must(OpenSession(Must(g.Build()))).PlanForShapes({{"x", {1, 8, 6, 6}}})).ToJson();
  EXPECT_NE(plan.find(R"("op": "FusedConv")"), std::string::npos);
  EXPECT_EQ(plan.find(R"("op": "Relu")"), std::string::npos);
}

TEST_F(SavedFormTest, FusedGemmNamesItsActivationsParameters) {
  const Array a = Draw({3, 5});
  const Array b = Draw({5, 4});
  const Array c = Draw({4});
  const Array sum = Plus(Map(Multiplied(a, b), [](Real v) { return v / 2; }), c);
  const auto gives = [&](Attributes attributes, const Function& f) {
    attributes["alpha"] = 0.5F;
    return Gives({"com.microsoft.FusedGemm", {a, b, c}, attributes}, {Map(sum, f)}, 1e-5);
  };
  EXPECT_TRUE(
      gives({{"activation", "Selu"}, {"activation_alpha", 2.0F}, {"activation_gamma", 0.5F}},
            [](Real v) { return v > 0 ? v / 2 : std::expm1(v); }));
  EXPECT_TRUE(gives({{"activation", "LeakyRelu"}}, [](Real v) { return v > 0 ? v : v / 100; }));
  EXPECT_TRUE(
      gives({{"activation", "ScaledTanh"}, {"activation_alpha", 2.0F}, {"activation_beta", 0.5F}},
            [](Real v) { return 2 * std::tanh(v / 2); }));
  const auto fast_gelu = [](Real v) {
    return v * Logistic(2 * std::sqrt(2 / M_PI) * (v + 0.044715 * v * v * v));
  };
  EXPECT_TRUE(Gives({"com.microsoft.GemmFastGelu", {a, b, c}},
                    {Map(Plus(Multiplied(a, b), c), fast_gelu)}, 1e-5));
  EXPECT_TRUE(Gives({"com.microsoft.TransposeMatMul", {a, b}}, {Multiplied(a, b)}, 1e-5));
}

TEST_F(SavedFormTest, BiasSoftmaxBroadcastsOverInnerOrOuterAxes) {
  const Array x = Draw({2, 3, 4});
  for (const int64_t is_inner : {0, 1}) {
    const Array bias = Draw(is_inner != 0 ? Shape{2, 1, 4} : Shape{3, 4});
    const Array sum = Plus(x, bias);
    const Array y = Array::Generate(kFloat32, x.shape, [&](const Shape& i) {
      Real total = 0;
      for (int64_t k = 0; k < 4; ++k) total += std::exp(sum[{i[0], i[1], k}]);
      return std::exp(sum[i]) / total;
    });
    EXPECT_TRUE(Gives(
        {"com.microsoft.BiasSoftmax", {x, bias}, {{"axis", 2}, {"is_inner_broadcast", is_inner}}},
        {y}, 1e-6));
  }
}

TEST_F(SavedFormTest, GatesTakeTheHalvesOfTheLastAxis) {
  const Array x = Draw({2, 3, 6});
  const Array bias = Draw({6});
  const auto gated = [](const Array& both, const std::function<Real(Real, Real)>& f) {
    return Array::Generate(kFloat32, {2, 3, 3}, [&](const Shape& i) {
      return f(both[i], both[{i[0], i[1], i[2] + 3}]);
    });
  };
  const auto geglu = [](Real a, Real b) { return a * b * std::erfc(-b / std::sqrt(2.0L)) / 2; };
  EXPECT_TRUE(
      Gives({"com.microsoft.BiasSplitGelu", {x, bias}}, {gated(Plus(x, bias), geglu)}, 1e-5));
  const auto swiglu = [](Real a, Real b) {
    a = std::min<Real>(a, 1);
    return a * Logistic(2 * a) * (std::clamp<Real>(b, -1, 1) + 0.5);
  };
  EXPECT_TRUE(Gives({"com.microsoft.SwiGLU",
                     {x},
                     {{"limit", 1.0F}, {"activation_alpha", 2.0F}, {"activation_beta", 0.5F}}},
                    {gated(x, swiglu)}, 1e-5));
  EXPECT_TRUE(Gives({"com.microsoft.BiasAdd", {x, bias, x}}, {Plus(Plus(x, bias), x)}, 1e-6));
}

TEST_F(SavedFormTest, GroupNormHasEitherLayout) {
  const Array x = Draw({2, 4, 3, 2});
  const Array gamma = Draw({4});
  const Array beta = Draw({4});
  const auto normalized = [&](const Array& in) {
    return Array::Generate(kFloat32, in.shape, [&](const Shape& i) {
      Real mean = 0;
      Real square = 0;
      conformance::ForEachIndex({2, 3, 2}, [&](const Shape& j) {
        const Real value = in[{i[0], i[1] / 2 * 2 + j[0], j[1], j[2]}];
        mean += value / 12;
        square += value * value / 12;
      });
      return (in[i] - mean) / std::sqrt(square - mean * mean + 0.25) * gamma[{i[1]}] + beta[{i[1]}];
    });
  };
  EXPECT_TRUE(Gives({"com.microsoft.GroupNorm",
                     {x, gamma, beta},
                     {{"groups", 2}, {"epsilon", 0.25F}, {"activation", 0}, {"channels_last", 0}}},
                    {normalized(x)}, 1e-5));
  const Array skip = Draw({2, 4});
  const Array bias = Draw({4});
  const Array sum = Array::Generate(
      kFloat32, x.shape, [&](const Shape& i) { return x[i] + skip[{i[0], i[1]}] + bias[{i[1]}]; });
  const Array y = Map(normalized(sum), [](Real v) { return v * Logistic(v); });
  EXPECT_TRUE(Gives({"com.microsoft.SkipGroupNorm",
                     {ChannelsLast(x), gamma, beta, skip, bias},
                     {{"groups", 2}, {"epsilon", 0.25F}, {"activation", 1}}},
                    {ChannelsLast(y), ChannelsLast(sum)}, 1e-5));
}

TEST_F(SavedFormTest, ExperimentalOperatorsFollowTheirLastDefinitions) {
  const Array x = Draw({2, 2, 4, 5});
  const Attributes factors = {{"alpha", 3.0F}, {"beta", 0.5F}};
  EXPECT_TRUE(Gives({"Affine", {x}, factors}, {Map(x, [](Real v) { return 3 * v + 0.5; })}, 1e-6));
  EXPECT_TRUE(Gives({"Scale", {x}, {{"scale", 4.0F}}}, {Map(x, [](Real v) { return 4 * v; })}));
  EXPECT_TRUE(Gives({"ScaledTanh", {x}, factors},
                    {Map(x, [](Real v) { return 3 * std::tanh(v / 2); })}, 2e-6));
  EXPECT_TRUE(Gives({"ParametricSoftplus", {x}, factors},
                    {Map(x, [](Real v) { return 3 * std::log1p(std::exp(v / 2)); })}, 2e-6));
  EXPECT_TRUE(Gives(
      {"ImageScaler", {x}, {{"scale", 2.0F}, {"bias", Reals{1, 2}}}},
      {Array::Generate(kFloat32, x.shape, [&](const Shape& i) { return 2 * x[i] + 1 + i[1]; })},
      1e-6));
  EXPECT_TRUE(Fails(RunNode({"ImageScaler", {x}, {{"bias", Reals{1, 2, 3}}}}, 1, Told::kNumbers),
                    StatusCode::kInvalidArgument, "bias has 3 elements"));
  EXPECT_TRUE(Gives({"MemcpyToHost", {x}}, {x}));

  const auto window = [&](int64_t height, int64_t width) {
    return Array::Generate(kFloat32, {2, 2, height, width},
                           [&](const Shape& i) { return x[{i[0], i[1], i[2] + 1, i[3] + 2}]; });
  };
  const Counts border = {2, 1, 0, 2};
  EXPECT_TRUE(Gives({"Crop", {x}, {{"border", border}}}, {window(1, 3)}));
  EXPECT_TRUE(Gives({"Crop", {x}, {{"border", border}, {"scale", Counts{3, 2}}}}, {window(3, 2)}));
  EXPECT_TRUE(
      IsRefused({"Crop", {x}, {{"border", border}, {"scale", Counts{4, 2}}}}, "does not fit"));
  EXPECT_TRUE(Gives({"DynamicSlice",
                     {x, Array::Of(kInt64, {2}, {1, 2}), Array::Of(kInt64, {2}, {3, -1}),
                      Array::Of(kInt64, {2}, {2, 3})}},
                    {window(2, 2)}));
}

TEST_F(SavedFormTest, ALayoutForOneMachineSaysHowToSaveTheModel) {
  EXPECT_TRUE(IsRefused({"com.microsoft.nchwc.ReorderInput", {Draw({1, 8, 2, 2})}},
                        "graph_optimization_level ORT_ENABLE_EXTENDED"));
}

}  // namespace
}  // namespace braid::test
