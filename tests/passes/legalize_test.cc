// An operator is one step on a device that takes it, and its decomposition on one that declines it.

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "braid/braid.h"
#include "engine/api/access.h"
#include "engine/session/rank_session.h"
#include "tests/support/forwarding_device.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

// A CPU that declines one operator.
class DecliningDevice final : public ForwardingDevice {
 public:
  DecliningDevice(std::unique_ptr<engine::Device> cpu, std::string declined)
      : ForwardingDevice(*cpu), cpu_(std::move(cpu)), declined_(std::move(declined)) {}

  bool Supports(const engine::Graph& graph, const engine::Node& node) const override {
    return node.op != declined_ && cpu_->Supports(graph, node);
  }

 private:
  const std::unique_ptr<engine::Device> cpu_;
  const std::string declined_;
};

struct Legalized {
  int64_t Count(std::string_view op) const { return std::ranges::count(steps, op); }

  std::vector<std::string> steps;
  TensorMap outputs;
};

Legalized RunDeclining(const std::string& declined, const Graph& graph, const TensorMap& inputs) {
  auto cpu = Must(engine::LinkedBackends().front().open(0, {.threads = 1}));
  const auto session = Must(
      engine::RankSession::Create(engine::Access::Source(graph), {}, engine::LinkedBackends(),
                                  std::make_unique<DecliningDevice>(std::move(cpu), declined)));
  Legalized result{{}, Must(session->Run(inputs))};
  const auto executable = Must(session->Compile(inputs));
  for (const engine::Task& task : executable->program.workload.tasks)
    result.steps.emplace_back(task.op);
  return result;
}

void ExpectNear(const Tensor& actual, const std::vector<float>& expected, float tolerance = 1e-5F) {
  const std::vector<float> values = ToVector(actual);
  ASSERT_EQ(values.size(), expected.size());
  for (size_t i = 0; i < values.size(); ++i) {
    EXPECT_NEAR(values[i], expected[i], tolerance * (1 + std::abs(expected[i]))) << "element " << i;
  }
}

// Over runs of as many elements as the scale has.
std::vector<float> RmsNormalized(const Tensor& x, const Tensor& scale) {
  std::vector<float> y = ToVector(x);
  const std::vector<float> factors = ToVector(scale);
  for (size_t first = 0; first < y.size(); first += factors.size()) {
    double squares = 0;
    for (size_t i = 0; i < factors.size(); ++i) squares += double{y[first + i]} * y[first + i];
    const double root = std::sqrt(squares / static_cast<double>(factors.size()) + 0.125);
    for (size_t i = 0; i < factors.size(); ++i)
      y[first + i] *= static_cast<float>(factors[i] / root);
  }
  return y;
}

Graph RmsNorm(const Tensor& scale, int64_t axis, DType type = kFloat32) {
  GraphBuilder g;
  const Value x = g.Cast(g.Input("x", kFloat32, {"batch", 3, 20}), type);
  const Value y = g.Op("RMSNormalization", {x, g.Cast(g.Constant(scale), type)},
                       {{"axis", axis}, {"epsilon", 0.125F}});
  g.Output("y", g.Cast(y, kFloat32));
  return Must(g.Build());
}

TEST(LegalizeTest, TakenWholeOrDecomposedWithTheSameResult) {
  const Tensor scale = RandomFloats({20}, 1);
  const TensorMap inputs = {{"x", RandomFloats({4, 3, 20}, 2)}};
  const Legalized whole = RunDeclining("", RmsNorm(scale, -1), inputs);
  EXPECT_EQ(whole.steps, std::vector<std::string>{"RMSNormalization"});
  const Legalized parts = RunDeclining("RMSNormalization", RmsNorm(scale, -1), inputs);
  EXPECT_EQ(parts.Count("RMSNormalization"), 0);
  EXPECT_EQ(parts.Count("ReduceMean"), 1);
  for (const Legalized* each : {&whole, &parts}) {
    ExpectNear(each->outputs["y"], RmsNormalized(inputs["x"], scale));
  }
}

TEST(LegalizeTest, TheDeviceDecidesByAttributesAndShapes) {
  const Tensor scale = RandomFloats({3, 20}, 1);
  const TensorMap inputs = {{"x", RandomFloats({4, 3, 20}, 2)}};
  const Legalized two_axes = RunDeclining("", RmsNorm(scale, 1), inputs);
  EXPECT_EQ(two_axes.Count("RMSNormalization"), 0);
  ExpectNear(two_axes.outputs["y"], RmsNormalized(inputs["x"], scale));
}

TEST(LegalizeTest, ADeviceThatWidensIsAskedInFloat32) {
  const Tensor scale = RandomFloats({20}, 1);
  const TensorMap inputs = {{"x", RandomFloats({4, 3, 20}, 2)}};
  // Three roundings: of x, of the scale and of the result.
  for (const auto& [type, tolerance] : {std::pair{kFloat16, 0x3p-11F}, {kBFloat16, 0x3p-8F}}) {
    const Legalized widened = RunDeclining("", RmsNorm(scale, -1, type), inputs);
    EXPECT_EQ(widened.Count("RMSNormalization"), 1);
    ExpectNear(widened.outputs["y"], RmsNormalized(inputs["x"], scale), tolerance);
  }
}

TEST(LegalizeTest, AnOperatorOfConstantsIsFolded) {
  const Tensor x = RandomFloats({2, 20}, 1);
  const Tensor scale = RandomFloats({20}, 2);
  GraphBuilder g;
  g.Output("y",
           g.Op("RMSNormalization", {g.Constant(x), g.Constant(scale)}, {{"epsilon", 0.125F}}));
  const Legalized folded = RunDeclining("", Must(g.Build()), {});
  EXPECT_EQ(folded.Count("RMSNormalization") + folded.Count("ReduceMean"), 0);
  ExpectNear(folded.outputs["y"], RmsNormalized(x, scale));
}

// A bias before each operator, so that each has a column sum to make.
Graph LayerWithGradients() {
  GraphBuilder g;
  int seed = 0;
  const auto weight = [&](const std::string& name) {
    return g.Weight(name, RandomFloats({20}, ++seed));
  };
  const Value x = g.Input("x", kFloat32, {"batch", "rows", 20});
  const Value activated = g.Op("Gelu", {g.Add(x, weight("first"))});
  const Value normalized = g.Op(
      "LayerNormalization", {g.Add(activated, weight("second")), weight("scale"), weight("shift")});
  const Value shares = g.Op("Softmax", {g.Add(g.Op("Sin", {normalized}), weight("third"))});
  g.Output("loss", g.Op("ReduceSum", {g.Mul(shares, x)}, {{"keepdims", 0}}));
  return Must(Differentiate(Must(g.Build()), "loss"));
}

TEST(LegalizeTest, GradientOperatorsMakeTheirOwnSums) {
  const Graph graph = LayerWithGradients();
  const TensorMap inputs = {{"x", RandomFloats({3, 17, 20}, 9)}};
  const Legalized whole = RunDeclining("", graph, inputs);
  EXPECT_EQ(whole.Count("ReduceSum"), 1) << "only the loss is a sum of its own";
  for (const char* op : {"GeluGrad", "LayerNormalizationGrad", "SoftmaxGrad"}) {
    SCOPED_TRACE(op);
    const Legalized parts = RunDeclining(op, graph, inputs);
    EXPECT_EQ(whole.Count(op), 1);
    EXPECT_EQ(parts.Count(op), 0);
    for (const auto& [name, tensor] : whole.outputs)
      ExpectNear(parts.outputs[name], ToVector(tensor));
  }
}

TEST(LegalizeTest, GradientOperatorsAreSavedAsOnnxOnes) {
  const Graph graph = LayerWithGradients();
  const std::string path = std::filesystem::path(testing::TempDir()) / "gradients.onnx";
  ASSERT_TRUE(Succeeds(SaveOnnx(graph, path)));
  const TensorMap inputs = {{"x", RandomFloats({2, 5, 20}, 9)}};
  const Legalized loaded = RunDeclining("", Must(LoadOnnx(path)), inputs);
  const Legalized given = RunDeclining("", graph, inputs);
  for (const auto& [name, tensor] : given.outputs)
    ExpectNear(loaded.outputs[name], ToVector(tensor));
}

TEST(LegalizeTest, AModelMayNotHoldAGradientOperator) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {4});
  g.Output("y", g.Op("GeluGrad", {x, x}));
  EXPECT_TRUE(Fails(g.Build(), StatusCode::kUnimplemented, "GeluGrad"));
}

}  // namespace
}  // namespace braid::test
