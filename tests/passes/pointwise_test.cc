// Which nodes FusePointwise joins. The values of its kernels are tested with the back ends.

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "braid/graph_builder.h"
#include "engine/api/access.h"
#include "engine/ops/infer.h"
#include "engine/passes/passes.h"
#include "engine/passes/shapes/guards.h"
#include "tests/support/forwarding_device.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using testing::ElementsAre;

class ChainDevice final : public ForwardingDevice {
 public:
  ChainDevice(Device& cpu, bool interprets) : ForwardingDevice(cpu), interprets_(interprets) {}

  engine::DeviceTraits traits() const override { return {.interprets_chains = interprets_}; }

 private:
  const bool interprets_;
};

class PointwiseTest : public testing::Test {
 protected:
  Value Input(const std::vector<Dimension>& shape = {2, 3}, DType dtype = kFloat32) {
    return g_.Input("x" + std::to_string(inputs_++), dtype, shape);
  }

  // Each node's operator, or a chain's operators in brackets.
  std::vector<std::string> Fused(Value output, bool interpreted = false) {
    g_.Output("y", output);
    graph_ = engine::Access::Source(Must(g_.Build()));
    EXPECT_EQ(engine::InferGraph(graph_), absl::OkStatus());
    const engine::Facts before = graph_.facts(graph_.outputs.back().value);
    const auto cpu = Must(engine::LinkedBackends().front().open(0, {.threads = 1}));
    engine::Symbols symbols;
    engine::Guards guards(symbols);
    engine::FusePointwise(graph_, engine::Target(ChainDevice(*cpu, interpreted)), guards);
    engine::RemoveDead(graph_);
    EXPECT_EQ(engine::InferGraph(graph_), absl::OkStatus());
    EXPECT_EQ(graph_.facts(graph_.outputs.back().value).dtype, before.dtype);
    EXPECT_TRUE(graph_.facts(graph_.outputs.back().value).shape == before.shape);
    std::vector<std::string> nodes;
    nodes.reserve(graph_.nodes.size());
    for (const engine::Node& node : graph_.nodes) {
      nodes.push_back(node.op == "FusedPointwise" ? "[" + node.String("ops") + "]" : node.op);
    }
    return nodes;
  }

  GraphBuilder g_;
  engine::Graph graph_;
  int inputs_ = 0;
};

TEST_F(PointwiseTest, JoinsBroadcastsCastsAndBranchesThatMeetAgain) {
  const Value scale = g_.Cast(Input({3}, kInt8), kFloat32);
  const Value x = g_.Mul(Input({2, 1}), scale);
  EXPECT_THAT(Fused(g_.Cast(g_.Mul(x, g_.Sigmoid(x)), kFloat16)),
              ElementsAre("[Cast Mul Sigmoid Mul Cast]"));
  EXPECT_EQ(graph_.nodes[0].inputs.size(), 2);
}

TEST_F(PointwiseTest, AnInterpreterComputesASmallerStepOnlyOnce) {
  const Value row = g_.Tanh(g_.Relu(Input({3})));
  EXPECT_THAT(Fused(g_.Relu(g_.Add(Input(), row)), /*interpreted=*/true),
              ElementsAre("[Relu Tanh]", "[Add Relu]"));
}

TEST_F(PointwiseTest, KeepsAValueThatAnotherNodeReads) {
  const Value x = g_.Tanh(g_.Relu(Input()));
  EXPECT_THAT(Fused(g_.Relu(g_.Add(x, g_.Softmax(x)))),
              ElementsAre("[Relu Tanh]", "Softmax", "[Add Relu]"));
}

TEST_F(PointwiseTest, KeepsOutputsAndWhatStatesAreAssigned) {
  const Value state = g_.State("state", RandomFloats({2, 3}, 0));
  const Value next = g_.Tanh(g_.Add(state, Input()));
  g_.Assign(state, next);
  const Value shown = g_.Relu(next);
  g_.Output("shown", shown);
  EXPECT_THAT(Fused(g_.Sigmoid(shown)), ElementsAre("[Add Tanh]", "Relu", "Sigmoid"));
}

TEST_F(PointwiseTest, AChainHasOneIntegerDivisionAndItsName) {
  const Value x = Input({3}, kInt32);
  const Value inner = g_.Div(g_.Add(x, x), x);
  EXPECT_THAT(Fused(g_.Op("Neg", {g_.Div(inner, x)})), ElementsAre("[Add Div]", "[Div Neg]"));
  EXPECT_THAT(graph_.nodes[1].name, testing::HasSubstr("Div"));
}

TEST_F(PointwiseTest, AnEmptyResultHidesNoDivision) {
  const Value x = Input({1}, kInt32);
  const Value quotient = g_.Cast(g_.Div(x, x), kFloat32);
  EXPECT_THAT(Fused(g_.Add(quotient, Input({0}))), ElementsAre("Div", "[Cast Add]"));
}

TEST_F(PointwiseTest, SplitsAChainWithTooManyInputs) {
  Value x = Input();
  for (int i = 0; i < 9; ++i) x = g_.Add(x, Input());
  EXPECT_THAT(Fused(x), ElementsAre("[Add Add]", "[Add Add Add Add Add Add Add]"));
}

TEST_F(PointwiseTest, SplitsAChainWithTooManySteps) {
  Value x = Input();
  for (int i = 0; i < 33; ++i) x = g_.Tanh(x);
  EXPECT_THAT(Fused(x), ElementsAre("Tanh", testing::StartsWith("[Tanh Tanh")));
}

TEST_F(PointwiseTest, LeavesTooManyAxesAlone) {
  const Value x = Input(std::vector<Dimension>(9, 2));
  EXPECT_THAT(Fused(g_.Tanh(g_.Relu(x))), ElementsAre("Relu", "Tanh"));
}

}  // namespace
}  // namespace braid::test
