// Every activation ends the convolution or the matmul before it, whichever kernel computes that.

#include <algorithm>
#include <cmath>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "tests/passes/fixture.h"

namespace braid::test {
namespace {

struct ActivationCase {
  std::string name;
  std::function<Value(GraphBuilder&, Value)> build;
  double (*compute)(double);
};

Value Number(GraphBuilder& g, float x) { return g.Constant(Floats({}, {x})); }
Value Clipped(GraphBuilder& g, Value x, float low, float high) {
  return g.Op("Clip", {x, Number(g, low), Number(g, high)});
}

std::vector<ActivationCase> ActivationCases() {
  const auto whole = [](const char* op, double (*compute)(double)) {
    return ActivationCase{op, [op](GraphBuilder& g, Value x) { return g.Op(op, {x}); }, compute};
  };
  const auto hard_swish = [](double x) { return x * std::clamp(x / 6 + 0.5, 0.0, 1.0); };
  return {
      whole("LeakyRelu", [](double x) { return x < 0 ? 0.01 * x : x; }),
      whole("Elu", [](double x) { return x < 0 ? std::expm1(x) : x; }),
      whole("Sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); }),
      whole("HardSigmoid", [](double x) { return std::clamp(0.2 * x + 0.5, 0.0, 1.0); }),
      whole("HardSwish", hard_swish),
      whole("Mish", [](double x) { return x * std::tanh(std::log1p(std::exp(x))); }),
      {"Clip", [](GraphBuilder& g, Value x) { return Clipped(g, x, -0.5F, 1.25F); },
       [](double x) { return std::clamp(x, -0.5, 1.25); }},
      {"crossed bounds", [](GraphBuilder& g, Value x) { return Clipped(g, x, 2, 1); },
       [](double /*x*/) { return 1.0; }},
      {"Silu", [](GraphBuilder& g, Value x) { return g.Mul(g.Op("Sigmoid", {x}), x); },
       [](double x) { return x / (1 + std::exp(-x)); }},
      {"spelled HardSwish",
       [](GraphBuilder& g, Value x) {
         return g.Div(g.Mul(x, Clipped(g, g.Add(x, Number(g, 3)), 0, 6)), Number(g, 6));
       },
       hard_swish},
      {"a gate of another value",
       [](GraphBuilder& g, Value x) { return g.Mul(g.Op("Sigmoid", {g.Mul(x, Number(g, 2))}), x); },
       [](double x) { return x / (1 + std::exp(-2 * x)); }},
  };
}

struct ProductCase {
  std::vector<int64_t> x;
  std::vector<int64_t> w;
  Attributes attributes;  // Of a Conv. A MatMul has none.
};

std::vector<ProductCase> ProductCases() {
  using Ints = std::vector<int64_t>;
  return {{{7, 20}, {20, 150}, {}},
          {{1, 8, 9, 9}, {20, 8, 1, 1}, {{"group", 1}}},
          {{2, 8, 9, 9}, {28, 4, 3, 3}, {{"group", 2}}},
          {{2, 16, 13, 11}, {70, 16, 3, 3}, {{"group", 1}}},
          {{1, 19, 5, 70}, {19, 1, 3, 3}, {{"group", 19}}},
          {{1, 32, 5, 14}, {20, 32, 3, 3}, {{"dilations", Ints{6, 6}}, {"pads", Ints{6, 6, 6, 6}}}},
          {{1, 2, 4, 5, 6}, {3, 2, 2, 2, 2}, {{"group", 1}}},
          {{1, 2, 2, 2, 2, 3}, {3, 2, 1, 1, 1, 2}, {{"group", 1}}}};
}

// Checks `activate` of the product against `expect` of the bare product's result.
void CheckEpilogue(const ProductCase& product,
                   const std::function<Value(GraphBuilder&, Value)>& activate,
                   const std::function<Array(const Array&)>& expect) {
  const TensorMap inputs = {{"x", RandomFloats(product.x, 1)}};
  const auto run = [&](bool activates) {
    GraphBuilder g;
    const Value x = g.Input("x", kFloat32, {product.x.begin(), product.x.end()});
    const Value y = g.Op(product.attributes.empty() ? "MatMul" : "Conv",
                         {x, g.Constant(RandomFloats(product.w, 2))}, product.attributes);
    g.Output("y", activates ? activate(g, y) : y);
    return Rewrite(g, inputs);
  };
  const Rewritten fused = run(true);
  EXPECT_TRUE(Near(fused.outputs["y"], expect(Array::Of(run(false).outputs["y"])), kTolerance));
  EXPECT_THAT(fused.ops, testing::MatchesRegex("(Copy )?Fused(MatMul|Conv)( Copy)?"));
}

TEST(ActivationsTest, EachIsAnEpilogueOfEveryKernel) {
  for (const ActivationCase& activation : ActivationCases()) {
    for (const ProductCase& product : ProductCases()) {
      SCOPED_TRACE(activation.name + " after " + testing::PrintToString(product.w));
      CheckEpilogue(product, activation.build,
                    [&](const Array& y) { return Map(y, activation.compute); });
    }
  }
}

TEST(ActivationsTest, EachChannelMayHaveItsOwnSlope) {
  for (const ProductCase& product : ProductCases()) {
    SCOPED_TRACE(testing::PrintToString(product.w));
    std::vector<int64_t> shape(product.w.size() - 1, 1);
    shape[0] = product.w[product.attributes.empty() ? 1 : 0];
    const Tensor slopes = RandomFloats(shape, 3);
    CheckEpilogue(
        product, [&](GraphBuilder& g, Value y) { return g.Op("PRelu", {y, g.Constant(slopes)}); },
        [&](const Array& y) {
          return Zip(y, Array::Of(slopes),
                     [](double x, double slope) { return x < 0 ? x * slope : x; });
        });
  }
}

TEST(ActivationsTest, AChannelsConstantMayBeOfAnyType) {
  constexpr int64_t kColumns = 1100;
  const Tensor hides = Must(Tensor::Allocate(kBool, {kColumns}));
  std::vector<int64_t> powers(kColumns);
  for (int64_t i = 0; i < kColumns; ++i) {
    hides.values<bool>()[i] = i % 7 < 3;
    powers[i] = i % 3;
  }
  CheckEpilogue(
      {{2, 4}, {4, kColumns}, {}},
      [&](GraphBuilder& g, Value y) {
        const Value raised = g.Op("Pow", {y, g.Constant(Int64s({kColumns}, powers))});
        return g.Op("Where", {g.Constant(hides), Number(g, -5), raised});
      },
      [&](Array y) {
        for (int64_t i = 0; i < std::ssize(y.values); ++i) {
          y.values[i] = i % kColumns % 7 < 3 ? -5 : std::pow(y.values[i], i % kColumns % 3);
        }
        return y;
      });
}

using ActivationRewriteTest = RewriteTest;

TEST_F(ActivationRewriteTest, AFactorForEachRowIsNoEpilogue) {
  const Both x = Input({6, 6});
  const Both w = Constant({6, 6});
  const Both factors = Constant({6, 1});
  EXPECT_EQ(StepsFor(g_.Mul(g_.MatMul(x.value, w.value), factors.value),
                     Times(reference::MatMul(x.array, w.array), factors.array)),
            "MatMul Mul");
}

TEST_F(ActivationRewriteTest, PyTorchsGroupNormalizationIsOneStep) {
  const Both x = Input({2, 6, 5});
  const Both scale = Constant({6, 1});
  const Both bias = Constant({6, 1});
  const Value groups = g_.Op("InstanceNormalization",
                             {g_.Reshape(x.value, {0, 2, -1}), g_.Constant(Floats({2}, {1, 1})),
                              g_.Constant(Floats({2}, {0, 0}))});
  Array normal = x.array;
  constexpr int kGroupSize = 15;
  for (auto first = normal.values.begin(); first != normal.values.end(); first += kGroupSize) {
    const std::span group(first, kGroupSize);
    double mean = 0;
    double variance = 0;
    for (const double value : group) mean += value / kGroupSize;
    for (const double value : group) variance += (value - mean) * (value - mean) / kGroupSize;
    for (double& value : group) value = (value - mean) / std::sqrt(variance + 1e-5);
  }
  const Value y = g_.Add(g_.Mul(g_.Op("Reshape", {groups, g_.Op("Shape", {x.value})}), scale.value),
                         bias.value);
  EXPECT_EQ(StepsFor(y, Plus(Times(normal, scale.array), bias.array)), "GroupNormalization");
}

}  // namespace
}  // namespace braid::test
