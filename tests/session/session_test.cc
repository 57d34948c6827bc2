#include <algorithm>
#include <cstring>
#include <set>
#include <string>
#include <vector>

#include "engine/api/access.h"
#include "engine/session/rank_session.h"
#include "nlohmann/json.hpp"
#include "tests/session/graphs.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using nlohmann::json;

std::multiset<std::string> StepsOf(const Plan& plan) {
  std::multiset<std::string> ops;
  const json parsed = json::parse(plan.ToJson());
  for (const json& step : parsed["steps"]) ops.insert(step["op"].get<std::string>());
  return ops;
}

Graph Doubler() {
  GraphBuilder g;
  g.Output("y", g.Mul(g.Input("x", kFloat32, {"rows", "columns"}), g.Scalar(2)));
  return Must(g.Build());
}

TEST(SessionTest, ReportsInputsOutputsAndSizesBeforeARun) {
  const Session session = CpuSession(Heads());
  EXPECT_EQ(session.devices(), "cpu:0");
  EXPECT_EQ(session.inputs().at(0).ShapeText(), "[batch, seq, 16]");
  EXPECT_EQ(session.outputs().at(0).ShapeText(), "[batch*seq, 32]");
  const Plan plan = Must(session.PlanForShapes({{"x", {3, 5, 16}}}));
  EXPECT_EQ(plan.outputs().at(0).ShapeText(), "[15, 32]");
}

TEST(SessionTest, ShapeArithmeticAndViewsLeaveNoStep) {
  const std::multiset<std::string> ops =
      StepsOf(Must(CpuSession(Heads()).PlanFor(HeadsInput(2, 5))));
  EXPECT_EQ(
      std::set(ops.begin(), ops.end()),
      (std::set<std::string>{"Concat", "FusedAttention", "Gelu", "LayerNormalization", "MatMul"}));
  EXPECT_EQ(ops.count("Concat"), 1U);
}

TEST(SessionTest, ShapesInTurnGiveTheBitsOfFreshSessions) {
  const Graph graph = Heads();
  const Session session = CpuSession(graph, {.streams = 3});
  for (const auto& [batch, seq] : {std::pair{1, 7}, {3, 33}, {2, 1}, {1, 7}, {3, 40}, {0, 4}}) {
    const TensorMap inputs = HeadsInput(batch, seq);
    EXPECT_TRUE(
        SameBits(Must(session.Run(inputs)), Must(CpuSession(graph, {.streams = 1}).Run(inputs))))
        << batch << "x" << seq;
  }
}

TEST(SessionTest, ShapesOfOneBucketShareTheirScheduleAndPlacement) {
  const auto session = Must(engine::RankSession::Create(
      engine::Access::Source(Heads()), {.devices = "cpu", .streams = 2}, engine::LinkedBackends()));
  std::set<std::shared_ptr<const engine::Arrangement>> arrangements;
  for (int seq = 65; seq <= 128; ++seq) {
    arrangements.insert(Must(session->Compile(HeadsInput(1, seq)))->arrangement);
  }
  // The first shape's own, and the bucket's.
  EXPECT_EQ(arrangements.size(), 2U);
}

TEST(SessionTest, ForgetsOldShapesAndMakesThemAgain) {
  const auto session = Must(engine::RankSession::Create(engine::Access::Source(Doubler()),
                                                        {.devices = "cpu", .cache_limit = 100'000},
                                                        engine::LinkedBackends()));
  const TensorMap first = {{"x", Floats({1, 1}, {4})}};
  const std::weak_ptr<const engine::Executable> kept = Must(session->Compile(first));
  EXPECT_FALSE(kept.expired());
  for (int rows = 2; rows < 300; ++rows) {
    ASSERT_TRUE(Succeeds(session->CompileForShapes({{"x", {rows, 1}}})));
  }
  EXPECT_TRUE(kept.expired());
  EXPECT_EQ(ToVector(Must(session->Run(first))["y"]), std::vector<float>{8});
}

TEST(SessionTest, AnInputMaySettleAShape) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {6});
  g.Output("y", g.Softmax(g.Op("Reshape", {x, g.Input("shape", kInt64, {2})})));
  const Session session = CpuSession(Must(g.Build()));
  const Tensor zeros = Floats({6}, std::vector<float>(6));
  const Tensor shape = Int64s({2}, {3, 2});
  EXPECT_EQ(ToVector(Must(session.Run({{"x", zeros}, {"shape", shape}}))["y"]),
            std::vector(6, 0.5F));
  std::ranges::copy(std::vector{6, 1}, shape.values<int64_t>().begin());
  EXPECT_EQ(ToVector(Must(session.Run({{"x", zeros}, {"shape", shape}}))["y"]),
            std::vector(6, 1.0F));
  EXPECT_TRUE(Fails(session.PlanForShapes({}), StatusCode::kInvalidArgument, "\"shape\" settle"));
}

TEST(SessionTest, WorksInTheCallersBuffersWithNoCopy) {
  const Session session = CpuSession(Doubler());
  const std::vector<float> x = {1, 2, 3, 4};
  std::vector<float> y(4);
  const TensorMap inputs = {{"x", Must(Tensor::Borrow(kFloat32, {2, 2}, x.data()))}};
  ASSERT_TRUE(
      Succeeds(session.RunInto(inputs, {{"y", Must(Tensor::Borrow(kFloat32, {2, 2}, y.data()))}})));
  EXPECT_EQ(y, (std::vector<float>{2, 4, 6, 8}));
  const Plan plan = Must(session.PlanFor(inputs));
  EXPECT_EQ(StepsOf(plan), std::multiset<std::string>{"Mul"});
  EXPECT_EQ(plan.arena_bytes(), 0);
}

TEST(SessionTest, CopesWithStridedAndUnalignedBuffers) {
  const Session session = CpuSession(Doubler());
  const std::vector<float> x = {1, 2, 3, 4};
  std::vector<char> bytes(1 + sizeof(float) * x.size());
  std::memcpy(&bytes[1], x.data(), bytes.size() - 1);
  std::vector<float> y(6, -1);
  const TensorMap outputs = {{"y", Must(Tensor::Borrow(kFloat32, {2, 2}, y.data(), {3, 1}))}};
  ASSERT_TRUE(Succeeds(
      session.RunInto({{"x", Must(Tensor::Borrow(kFloat32, {2, 2}, &bytes[1]))}}, outputs)));
  EXPECT_EQ(y, (std::vector<float>{2, 4, -1, 6, 8, -1}));
  ASSERT_TRUE(Succeeds(
      session.RunInto({{"x", Must(Tensor::Borrow(kFloat32, {2, 2}, &x[3], {-1, -2}))}}, outputs)));
  EXPECT_EQ(y, (std::vector<float>{8, 4, -1, 6, 2, -1}));
}

TEST(SessionTest, OutputsNeverAliasInputsConstantsOrOneAnother) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {2});
  const Value negated = g.Op("Neg", {x});
  g.Output("input", x);
  g.Output("constant", g.Constant(Floats({2}, {5, 6})));
  g.Output("once", negated);
  g.Output("twice", negated);
  const Session session = CpuSession(Must(g.Build()));
  const TensorMap inputs = {{"x", Floats({2}, {1, 2})}};
  for (const auto& [name, tensor] : Must(session.Run(inputs))) tensor.values<float>()[0] = 99;
  EXPECT_TRUE(SameBits(Must(session.Run(inputs)), {{"input", Floats({2}, {1, 2})},
                                                   {"constant", Floats({2}, {5, 6})},
                                                   {"once", Floats({2}, {-1, -2})},
                                                   {"twice", Floats({2}, {-1, -2})}}));
}

TEST(SessionTest, KeepsAValueThatFusionWouldRemove) {
  GraphBuilder g;
  g.Output("y",
           g.Relu(g.MatMul(g.Input("x", kFloat32, {1, 1}), g.Constant(Floats({1, 2}, {2, -3})))));
  const Session session = CpuSession(Must(g.Build()), {.keep = {"MatMul_0"}});
  EXPECT_TRUE(SameBits(Must(session.Run({{"x", Floats({1, 1}, {1})}})),
                       {{"y", Floats({1, 2}, {2, 0})}, {"MatMul_0", Floats({1, 2}, {2, -3})}}));
}

TEST(SessionTest, ALimitCostsConcurrencyAndThenNamesTheSmallestThatWorks) {
  const Graph graph = Heads();
  const TensorMap inputs = HeadsInput(2, 64);
  const auto plan_under = [&](std::optional<int64_t> limit) {
    return CpuSession(graph, {.streams = 4, .memory_limit = limit}).PlanFor(inputs);
  };
  const Plan free = Must(plan_under(std::nullopt));
  const int64_t serial = Must(CpuSession(graph, {.streams = 1}).PlanFor(inputs)).arena_bytes();
  EXPECT_EQ(free.compute_streams(), 4);
  EXPECT_GT(free.arena_bytes(), serial);
  EXPECT_LE(Must(plan_under(serial)).arena_bytes(), serial);

  const Status refusal = plan_under(1).status();
  ASSERT_TRUE(Fails(refusal, StatusCode::kResourceExhausted, "the smallest limit that works is "));
  const int64_t smallest = std::stoll(refusal.message().substr(refusal.message().rfind("is ") + 3));
  EXPECT_LE(smallest, serial);
  EXPECT_TRUE(Succeeds(plan_under(smallest)));
  EXPECT_FALSE(plan_under(smallest - 1).ok());
}

TEST(SessionTest, ALimitThatTheBucketExceedsStillServesShapesThatFit) {
  const Graph graph = Heads();
  const TensorMap inputs = HeadsInput(3, 65);
  const int64_t limit = Must(CpuSession(graph, {.streams = 1}).PlanFor(inputs)).arena_bytes();
  const Session session = CpuSession(graph, {.streams = 2, .memory_limit = limit});
  EXPECT_TRUE(Succeeds(session.Run(HeadsInput(1, 2))));
  EXPECT_TRUE(Succeeds(session.Run(inputs)));
  EXPECT_TRUE(Fails(session.Run(HeadsInput(4, 128)), StatusCode::kResourceExhausted, "limit"));
}

TEST(SessionTest, ATraceHasASliceForEachStepAndAnArrowForEachWait) {
  const Session session = CpuSession(Heads(), {.streams = 3});
  std::string text;
  ASSERT_TRUE(Succeeds(session.Run(HeadsInput(2, 9), {.trace = &text})));
  const json steps = json::parse(Must(session.PlanFor(HeadsInput(2, 9))).ToJson())["steps"];
  const json trace = json::parse(text);
  std::vector<json> slices;
  size_t arrows = 0;
  for (const json& event : trace["traceEvents"]) {
    if (event["ph"] == "X") slices.push_back(event);
    if (event["ph"] == "f") ++arrows;
  }
  ASSERT_EQ(slices.size(), steps.size());
  size_t waits = 0;
  for (size_t i = 0; i < steps.size(); ++i) {
    EXPECT_EQ(slices[i]["tid"], steps[i]["stream"].get<int>() + 1);
    for (size_t awaited : steps[i]["waits"]) {
      EXPECT_LE(slices[awaited]["ts"], slices[i]["ts"]);
      ++waits;
    }
  }
  EXPECT_GT(waits, 0U);
  EXPECT_EQ(arrows, waits);
}

}  // namespace
}  // namespace braid::test
