#include <vector>

#include "tests/session/graphs.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

constexpr StatusCode kInvalid = StatusCode::kInvalidArgument;

// Whatever a test does to the session, it must work afterwards.
class BadInputTest : public testing::Test {
 protected:
  static Graph MakeGraph() {
    GraphBuilder g;
    const Value a = g.Input("a", kInt64, {"n"});
    const Value b = g.Input("b", kInt64, {"n"});
    g.Output("quotient", g.Div(a, b));
    g.Output("picked", g.Gather(g.Constant(Floats({3}, {7, 8, 9})), b));
    return Must(g.Build());
  }

  void TearDown() override {
    EXPECT_TRUE(SameBits(Must(session_.Run(inputs_)),
                         {{"quotient", Int64s({2}, {6, 4})}, {"picked", Floats({2}, {8, 9})}}));
  }

  const Session session_ = CpuSession(MakeGraph(), {.streams = 2});
  const Tensor a_ = Int64s({2}, {6, 8});
  const Tensor b_ = Int64s({2}, {1, 2});
  const TensorMap inputs_ = {{"a", a_}, {"b", b_}};
};

TEST_F(BadInputTest, NamesTheInputAtFault) {
  EXPECT_TRUE(
      Fails(session_.Run({{"a", a_}}), kInvalid, R"("b" is missing: it must be int64 [n])"));
  EXPECT_TRUE(Fails(session_.Run({{"a", a_}, {"b", Tensor()}}), kInvalid, R"("b" is missing)"));
  EXPECT_TRUE(Fails(session_.Run({{"a", a_}, {"b", b_}, {"c", b_}}), kInvalid, R"(no input "c")"));
  EXPECT_TRUE(Fails(session_.Run({{"a", a_}, {"a", b_}}), kInvalid, R"("a" is given twice)"));
  EXPECT_TRUE(Fails(session_.Run({{"a", a_}, {"b", Floats({2}, {1, 2})}}), kInvalid,
                    R"("b" is float32, but must be int64)"));
  EXPECT_TRUE(Fails(session_.Run({{"a", a_}, {"b", Int64s({1, 2}, {1, 2})}}), kInvalid,
                    R"("b" has shape [1, 2], but must be [n])"));
  EXPECT_TRUE(
      Fails(session_.Run({{"a", a_}, {"b", Int64s({1}, {1})}}), kInvalid, R"("a" has n = 2)"));
  EXPECT_TRUE(Fails(session_.PlanForShapes({}), kInvalid, R"("a" has no fixed shape)"));
  EXPECT_TRUE(Fails(session_.PlanForShapes({{"a", {-1}}}), kInvalid, R"(input "a")"));
}

TEST_F(BadInputTest, NamesTheNodeThatMetBadData) {
  EXPECT_TRUE(Fails(session_.Run({{"a", a_}, {"b", Int64s({2}, {1, 0})}}), StatusCode::kOutOfRange,
                    R"(node "Div_0" (Div) on [2], [2]: integer division by zero)"));
  EXPECT_TRUE(Fails(session_.Run({{"a", a_}, {"b", Int64s({2}, {1, 3})}}), StatusCode::kOutOfRange,
                    R"(node "Gather_1" (Gather) on [3], [2]: an index is out of range)"));
}

TEST_F(BadInputTest, NamesTheOutputBufferAtFault) {
  const Tensor picked = Floats({2}, {0, 0});
  const auto into = [&](const Tensor& quotient) {
    return session_.RunInto(inputs_, {{"quotient", quotient}, {"picked", picked}});
  };
  std::vector<int64_t> room(4);
  EXPECT_TRUE(Fails(into(Tensor()), kInvalid, R"("quotient" has no buffer: it needs int64 [2])"));
  EXPECT_TRUE(Fails(into(Int64s({1}, {0})), kInvalid, "but its buffer is int64 [1]"));
  EXPECT_TRUE(Fails(into(Floats({2}, {0, 0})), kInvalid, "but its buffer is float32 [2]"));
  EXPECT_TRUE(Fails(into(a_), kInvalid, "overlap in memory"));
  EXPECT_TRUE(Fails(into(Int64s({2}, {0, 0}).ReadOnly()), kInvalid, R"("quotient" is read-only)"));
  EXPECT_TRUE(Fails(into(Must(Tensor::Borrow(kInt64, {2}, room.data(), {0}))), kInvalid,
                    "elements overlap"));
  EXPECT_TRUE(
      Fails(session_.RunInto(inputs_, {{"quotient", Must(Tensor::Borrow(kInt64, {2}, room.data()))},
                                       {"picked", Must(Tensor::Borrow(kFloat32, {2}, &room[1]))}}),
            kInvalid, R"(output "quotient" and output "picked" overlap)"));
  EXPECT_TRUE(
      Fails(session_.RunInto(inputs_, {{"other", picked}}), kInvalid, R"(no output "other")"));
}

TEST_F(BadInputTest, WhatIsMeantForAGpuIsRefused) {
  const Tensor on_gpu = Must(Tensor::BorrowOn("cuda:0", kInt64, {2}, b_.data()));
  EXPECT_TRUE(on_gpu.values<int64_t>().empty());
  EXPECT_TRUE(Fails(session_.Run({{"a", a_}, {"b", on_gpu}}), kInvalid,
                    R"(input "b": it is on cuda:0, but the session runs on cpu:0)"));
  EXPECT_TRUE(Fails(session_.Run(inputs_, {.stream = nullptr}), kInvalid, "a stream was given"));
  EXPECT_TRUE(Fails(session_.RunAsync(inputs_, {.stream = nullptr}).Wait(), kInvalid,
                    "a stream was given"));
  GraphBuilder g;
  g.Constant(on_gpu);
  EXPECT_TRUE(Fails(g.Build(), kInvalid, "must be in host memory"));
}

TEST_F(BadInputTest, InputsMayShareMemory) {
  const TensorMap outputs = Must(session_.Run({{"a", b_}, {"b", b_}}));
  EXPECT_TRUE(SameBits({{"q", outputs["quotient"]}}, {{"q", Int64s({2}, {1, 1})}}));
}

TEST(BadShapeTest, AMismatchInsideTheGraphNamesTheNodeAndBothShapes) {
  GraphBuilder g;
  const Value a = g.Input("a", kFloat32, {2, "k"});
  g.Output("y", g.MatMul(a, g.Input("b", kFloat32, {"j", 2})));
  EXPECT_TRUE(Fails(CpuSession(Must(g.Build())).PlanForShapes({{"a", {2, 3}}, {"b", {4, 2}}}),
                    kInvalid,
                    R"(node "MatMul_0" (MatMul): inner dimensions differ: [2, 3] x [4, 2])"));
}

TEST(BadShapeTest, NodesThatRewritesRemoveStillCheckTheirShapes) {
  GraphBuilder g;
  const Value a = g.Input("a", kFloat32, {"m", 2});
  g.Output("y", g.Op("Gemm", {a, g.Constant(RandomFloats({2, 4}, 1)),
                              g.Constant(RandomFloats({3, 4}, 2))}));
  g.Concat({a, g.Input("unused", kFloat32, {"k", 5})}, 1);
  const Session session = CpuSession(Must(g.Build()));
  EXPECT_TRUE(Succeeds(session.PlanForShapes({{"a", {3, 2}}, {"unused", {3, 5}}})));
  EXPECT_TRUE(Fails(session.PlanForShapes({{"a", {1, 2}}, {"unused", {1, 5}}}), kInvalid,
                    "(Gemm): C [3, 4] does not broadcast to [1, 4]"));
  EXPECT_TRUE(Fails(session.PlanForShapes({{"a", {3, 2}}, {"unused", {4, 5}}}), kInvalid,
                    "(Concat): cannot join"));
}

// A 0 in Reshape's target copies the input's extent.
TEST(BadShapeTest, AValueThatWasFoldedOnASymbolIsNotUsedWhereItIsWrong) {
  GraphBuilder g;
  const Value target = g.Op("Shape", {g.Input("z", kFloat32, {"k"})});
  const Value reshaped = g.Op("Reshape", {g.Input("x", kFloat32, {"n"}), target});
  g.Output("y", g.Sub(g.Op("Shape", {reshaped}), target));
  const Session session = CpuSession(Must(g.Build()));
  EXPECT_TRUE(Succeeds(session.PlanForShapes({{"x", {0}}, {"z", {0}}})));
  EXPECT_TRUE(Fails(session.PlanForShapes({{"x", {6}}, {"z", {0}}}), StatusCode::kUnimplemented,
                    "(Sub): its value was worked out for extents that are not 0"));
}

TEST(BadOptionsTest, EachIsNamed) {
  const Graph graph = Heads();
  const auto create = [&](const SessionOptions& options) {
    return Session::Create(graph, options);
  };
  EXPECT_TRUE(Fails(create({.devices = "tpu"}), kInvalid, "tpu"));
  EXPECT_TRUE(Fails(create({.devices = "cuda:99"}), StatusCode::kUnavailable, "cuda:99"));
  EXPECT_TRUE(Fails(create({.devices = "cpu:0,cpu:1"}), StatusCode::kInvalidArgument,
                    "choose how to split it"));
  EXPECT_TRUE(Fails(create({.threads = -1}), kInvalid, "threads is -1"));
  EXPECT_TRUE(Fails(create({.streams = 65}), kInvalid, "streams is 65"));
  EXPECT_TRUE(Fails(create({.memory_limit = -1}), kInvalid, "limit is negative"));
  EXPECT_TRUE(Fails(create({.max_concurrent_runs = 0}), kInvalid, "max_concurrent_runs is 0"));
  EXPECT_TRUE(Fails(create({.keep = {"nothing"}}), kInvalid, R"(keep "nothing")"));
  EXPECT_TRUE(Fails(create({.overrides = {"nothing"}}), kInvalid, R"(override "nothing")"));
}

TEST(BadGraphTest, BuildListsAllUnsupportedOperators) {
  GraphBuilder g;
  g.Output("y", g.Op("Blur", {g.Op("Warp", {g.Input("x", kFloat32, {1})})}));
  EXPECT_TRUE(Fails(g.Build(), StatusCode::kUnimplemented,
                    R"(Blur (node "Blur_1"), Warp (node "Warp_0"))"));
}

TEST(BadGraphTest, BuildReportsMisuseOfTheBuilder) {
  GraphBuilder other;
  GraphBuilder foreign;
  foreign.Output("y", foreign.Relu(other.Scalar(1)));
  EXPECT_TRUE(Fails(foreign.Build(), kInvalid, "another builder"));
  GraphBuilder empty;
  empty.Output("y", Value());
  EXPECT_TRUE(Fails(empty.Build(), kInvalid, R"(output "y": the value is empty)"));
  GraphBuilder state;
  state.Assign(state.State("s", Floats({2}, {0, 0})), state.Scalar(1));
  EXPECT_TRUE(Fails(state.Build(), kInvalid, R"(state "s" is float32 [2], but is assigned)"));
}

}  // namespace
}  // namespace braid::test
