// Which shapes one rewritten graph serves.

#include <gmock/gmock.h>

#include <memory>
#include <string>
#include <vector>

#include "engine/api/access.h"
#include "engine/compile/host_evaluator.h"
#include "engine/compile/specialization.h"
#include "engine/ops/schema.h"
#include "engine/session/devices.h"
#include "tests/passes/parallel/models.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using Inputs = std::vector<engine::InputShape>;

class GuardsTest : public testing::Test {
 protected:
  absl::StatusOr<std::unique_ptr<engine::Specialization>> Specialize(const Graph& graph,
                                                                     const Inputs& inputs) {
    const engine::PassOptions options{target_, evaluate_};
    const engine::RewrittenModel model =
        Must(engine::RewriteModel(engine::Access::Source(graph), options));
    return engine::Specialization::Create(model.graph, model.source, inputs, options);
  }

  static std::vector<std::string> Ops(const engine::Specialization& specialization) {
    std::vector<std::string> ops;
    for (const engine::Node& node : specialization.graph().nodes) ops.push_back(node.op);
    return ops;
  }

  static engine::Shape ResultOf(const engine::Specialization& specialization) {
    return engine::ConcreteShape(specialization.graph(), specialization.graph().outputs[0].value);
  }

  engine::HostEvaluator host_{
      Must(engine::OpenDevice(engine::LinkedBackends(), {}, {.threads = 1}))};
  const engine::Evaluator evaluate_ = host_.AsFunction();
  const engine::Target target_{host_.device()};
  Layers g_;
};

// Lengths that happen to equal the width, or the number of heads, are no special case.
TEST_F(GuardsTest, OneGraphServesAttentionOfEveryLength) {
  const Value x = g_.Input("x", kFloat32, {"batch", 3, "length", 4});
  const Value mask = g_.Input("mask", kFloat32, {"batch", 1, 1, "length"});
  const Value length = g_.Extent(x, 2);
  // As exporters do, it merges the batch with the heads, and parts them again for the mask.
  const Value q = g_.ReshapeTo(x, {g_.Ints({-1}), length, g_.Ints({4})});
  const Value scores = g_.ReshapeTo(g_.MatMul(q, g_.Transpose(q, {0, 2, 1})),
                                    {g_.Extent(x, 0), g_.Ints({3}), length, length});
  const Value masked = g_.ReshapeTo(g_.Add(scores, mask), {g_.Ints({-1}), length, length});
  const auto inputs = [](int64_t batch, int64_t extent) {
    return Inputs{{{batch, 3, extent, 4}}, {{batch, 1, 1, extent}}};
  };
  const auto served = Must(Specialize(g_.Finish(g_.MatMul(g_.Softmax(masked), q)), inputs(2, 4)));
  EXPECT_THAT(Ops(*served), Contains("FusedAttention"));
  for (int64_t extent = 2; extent < 60; ++extent) {
    const int64_t batch = 2 + extent % 3;
    ASSERT_TRUE(served->Reshape(inputs(batch, extent))) << extent;
    EXPECT_THAT(ResultOf(*served), ElementsAre(3 * batch, extent, 4));
  }
}

TEST_F(GuardsTest, AResidualIsFusedOnlyWhileItHasTheShapeOfTheMatMul) {
  const Value product = g_.MatMul(g_.Input("x", kFloat32, {"n", 4}), g_.Weight({4, 3}));
  const Graph graph = g_.Finish(g_.Add(product, g_.Input("r", kFloat32, {"m", 3})));
  const auto fused = Must(Specialize(graph, {{{5, 4}}, {{5, 3}}}));
  EXPECT_THAT(Ops(*fused), ElementsAre("FusedMatMul"));
  EXPECT_FALSE(fused->Reshape(Inputs{{{5, 4}}, {{1, 3}}}));
  EXPECT_TRUE(fused->Reshape(Inputs{{{9, 4}}, {{9, 3}}}));

  const auto apart = Must(Specialize(graph, {{{5, 4}}, {{1, 3}}}));
  EXPECT_THAT(Ops(*apart), ElementsAre("MatMul", "Add"));
  EXPECT_TRUE(apart->Reshape(Inputs{{{1, 4}}, {{7, 3}}}));
  EXPECT_THAT(ResultOf(*apart), ElementsAre(7, 3));
  EXPECT_FALSE(apart->Reshape(Inputs{{{6, 4}}, {{7, 3}}}));
  EXPECT_TRUE(
      Fails(Specialize(graph, {{{6, 4}}, {{7, 3}}}), StatusCode::kInvalidArgument, "(Add)"));
}

TEST_F(GuardsTest, AnExtentThatSymbolsCannotExpressIsBoundAtRunTime) {
  const Value x = g_.Input("x", kFloat32, {"n"});
  const Value root = g_.Cast(g_.Op("Sqrt", {g_.Cast(g_.Op("Shape", {x}), kFloat32)}), kInt64);
  const Graph graph = g_.Finish(g_.Relu(g_.Op("Slice", {x, g_.Ints({0}), root})));
  const auto served = Must(Specialize(graph, {{{10}}}));
  for (int64_t side = 2; side < 40; ++side) {
    ASSERT_TRUE(served->Reshape(Inputs{{{side * side + 1}}}));
    EXPECT_THAT(ResultOf(*served), ElementsAre(side));
  }
}

TEST_F(GuardsTest, TheElementsOfAnInputNeedNoOtherGraph) {
  const Value x = g_.Input("x", kFloat32, {50});
  const Graph graph =
      g_.Finish(g_.Relu(g_.Op("Slice", {x, g_.Ints({2}), g_.Input("end", kInt64, {1})})));
  const auto inputs = [](int64_t end) { return Inputs{{{50}}, {{1}, Int64s({1}, {end})}}; };
  const auto served = Must(Specialize(graph, inputs(5)));
  for (const auto& [end, count] : {std::pair(9, 7), {-1, 47}, {1, 0}, {99, 48}}) {
    ASSERT_TRUE(served->Reshape(inputs(end)));
    EXPECT_THAT(ResultOf(*served), ElementsAre(count));
  }
}

TEST_F(GuardsTest, LayersShareTheMaskThatEachBuilds) {
  const Value mask = g_.Input("mask", kInt64, {"n"});
  Value x = g_.Input("x", kFloat32, {3, "n"});
  for (int layer = 0; layer < 3; ++layer) x = g_.Softmax(g_.Add(x, g_.Cast(mask, kFloat32)));
  EXPECT_THAT(Ops(*Must(Specialize(g_.Finish(x), {{{5}}, {{3, 5}}}))), Contains("Cast").Times(1));
}

}  // namespace
}  // namespace braid::test
