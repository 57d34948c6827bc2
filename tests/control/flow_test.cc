#include <chrono>
#include <cmath>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "braid/braid.h"
#include "gmock/gmock.h"
#include "nlohmann/json.hpp"
#include "tests/control/flow_fixture.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using std::chrono::milliseconds;
using std::chrono::steady_clock;
using testing::ElementsAre;
using testing::ElementsAreArray;
using Values = std::vector<Value>;
using Iteration = GraphBuilder::Iteration;

Tensor Flag(bool on) { return Must(Tensor::FromValues<bool>({}, {on})); }
Tensor Count(int64_t count) { return Int64s({}, {count}); }
Value Sum(GraphBuilder& g, Value x) { return g.Op("ReduceSum", {x}, {{"keepdims", 0}}); }

// "y" is the first k elements of "x", doubled, where k counts those that are positive.
Graph Prefix() {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"n"});
  const Value count = g.Op("ReduceSum", {g.Cast(g.Op("Greater", {x, g.Scalar(0)}), kInt64)});
  g.Output("y", g.Mul(g.Op("Slice", {x, g.Ints({0}), count}), g.Scalar(2)));
  return Must(g.Build());
}

// Negates "x" for as long as "go" holds, so either never or for ever.
Graph Endless() {
  GraphBuilder g;
  const Value go = g.Input("go", kBool, {});
  const auto body = [&](Value /*index*/, const Values& carried) {
    return Iteration{.carried = {g.Op("Neg", {carried[0]})}, .go_on = go};
  };
  g.Output("y", g.Loop({}, go, {g.Input("x", kFloat32, {1})}, body)[0]);
  return Must(g.Build());
}

TEST_P(FlowTest, OnlyTheChosenBranchRuns) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {2});
  const Value index = g.Input("index", kInt64, {1});
  g.Output("y", g.Op("Abs", g.If(
                                g.Input("c", kBool, {}), [&] { return Values{g.Gather(x, index)}; },
                                [&] { return Values{g.Concat({x, x}, 0)}; })));
  const Session session = Open(Must(g.Build()));
  const auto run = [&](bool c, int64_t at) {
    return session.Run({{"x", Floats({2}, {3, 4})}, {"index", Int64s({1}, {at})}, {"c", Flag(c)}});
  };
  EXPECT_THAT(ToVector(Must(run(false, 9))["y"]), ElementsAre(3, 4, 3, 4));
  EXPECT_TRUE(Fails(run(true, 9), StatusCode::kOutOfRange, "(If): node \"Gather_1\""));
  EXPECT_THAT(ToVector(Must(run(true, 1))["y"]), ElementsAre(4));
}

TEST_P(FlowTest, ABranchThatShapesChooseIsPartOfThePlan) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"n", 2});
  const Value single = g.Op("Equal", {g.Gather(g.Op("Shape", {x}), g.Ints({0})), g.Ints({1})});
  g.Output("y", g.Op("Neg", g.If(
                                single, [&] { return Values{g.Op("Squeeze", {x, g.Ints({0})})}; },
                                [&] { return Values{x}; })));
  const Session session = Open(Must(g.Build()));
  EXPECT_EQ(Must(session.PlanForShapes({{"x", {1, 2}}})).outputs()[0].ShapeText(), "[2]");
  EXPECT_EQ(Must(session.PlanForShapes({{"x", {3, 2}}})).outputs()[0].ShapeText(), "[3, 2]");
  EXPECT_THAT(ToVector(Must(session.Run({{"x", Floats({2, 2}, {1, 2, 3, 4})}}))["y"]),
              ElementsAre(-1, -2, -3, -4));
}

TEST_P(FlowTest, ARecurrenceMatchesAPlainLoopWithFewPlans) {
  constexpr int kSteps = 40;
  constexpr int kWidth = 8;
  const Tensor weights = RandomFloats({kWidth, kWidth}, 1);
  const Tensor steps = RandomFloats({kSteps, kWidth}, 2);
  GraphBuilder g;
  const Value xs = g.Input("xs", kFloat32, {"t", kWidth});
  const Value w = g.Constant(weights);
  const Values out = g.Loop(
      g.Input("trips", kInt64, {}), {}, {g.Constant(Floats({kWidth}, std::vector<float>(kWidth)))},
      [&](Value index, const Values& h) {
        const Value next = g.Tanh(g.Add(g.MatMul(h[0], w), g.Gather(xs, index)));
        return Iteration{{next}, {next}};
      });
  g.Output("last", out[0]);
  g.Output("all", out[1]);

  std::vector<double> expected(kWidth);  // The initial state, and then each step's.
  for (size_t t = 0; t < kSteps; ++t) {
    for (size_t j = 0; j < kWidth; ++j) {
      double sum = steps.values<float>()[t * kWidth + j];
      for (size_t k = 0; k < kWidth; ++k) {
        sum += expected[t * kWidth + k] * weights.values<float>()[k * kWidth + j];
      }
      expected.push_back(std::tanh(sum));
    }
  }
  expected.erase(expected.begin(), expected.begin() + kWidth);
  for (int streams = 1; streams <= 4; ++streams) {
    const Session session = Open(Must(g.Build()), {.streams = streams});
    const TensorMap outputs = Must(session.Run({{"xs", steps}, {"trips", Count(kSteps)}}));
    EXPECT_THAT(outputs["all"].shape(), ElementsAre(kSteps, kWidth));
    EXPECT_THAT(ToVector(outputs["all"]), testing::Pointwise(testing::FloatNear(1e-4), expected));
    EXPECT_THAT(ToVector(outputs["last"]),
                ElementsAreArray(outputs["all"].values<float>().last(kWidth)));
    EXPECT_LE(session.plans_built(), 3);
    const TensorMap none = Must(session.Run({{"xs", steps}, {"trips", Count(-1)}}));
    EXPECT_THAT(none["all"].shape(), ElementsAre(0, kWidth));
    EXPECT_THAT(ToVector(none["last"]), testing::Each(0));
    EXPECT_TRUE(Fails(session.Run({{"xs", steps}, {"trips", Count(kSteps + 1)}}),
                      StatusCode::kOutOfRange, "(Loop): iteration 40: node"));
  }
}

TEST_P(FlowTest, NestedBodiesReadOuterValuesAndCarriedOnesGrow) {
  // The Collatz sequence from "start" down to 1, once for each of two rounds.
  GraphBuilder g;
  const Value start = g.Input("start", kInt64, {1});
  const Value one = g.Ints({1});
  const Value two = g.Ints({2});
  const auto step = [&](Value /*index*/, const Values& carried) {
    const Value n = carried[0];
    const Value next = g.If(
        g.Op("Equal", {g.Op("Mod", {n, two}), one}),
        [&] { return Values{g.Add(g.Mul(n, g.Ints({3})), one)}; },
        [&] { return Values{g.Div(n, two)}; })[0];
    return Iteration{.carried = {next, g.Concat({carried[1], next}, 0)},
                     .go_on = g.Op("Greater", {next, one})};
  };
  const auto round = [&](Value /*index*/, const Values& carried) {
    return Iteration{.carried = {g.Loop({}, {}, {start, carried[0]}, step)[1]}};
  };
  g.Output("y", g.Loop(two, {}, {start}, round)[0]);
  const Graph graph = Must(g.Build());
  EXPECT_EQ(graph.outputs()[0].ShapeText(), "[?]");
  EXPECT_THAT(Must(Open(graph).Run({{"start", Int64s({1}, {3})}}))["y"].values<int64_t>(),
              ElementsAre(3, 10, 5, 16, 8, 4, 2, 1, 10, 5, 16, 8, 4, 2, 1));
}

TEST_P(FlowTest, CarriedValuesMayTradePlacesAndChangeRank) {
  GraphBuilder g;
  const Values out = g.Loop(
      g.Ints({3}), {}, {g.Input("a", kFloat32, {1}), g.Input("b", kFloat32, {2})},
      [&](Value /*index*/, const Values& carried) {
        return Iteration{.carried = {g.Op("Unsqueeze", {carried[1], g.Ints({0})}), carried[0]}};
      });
  g.Output("p", out[0]);
  g.Output("q", out[1]);
  const TensorMap outputs =
      Must(Open(Must(g.Build())).Run({{"a", Floats({1}, {1})}, {"b", Floats({2}, {2, 3})}}));
  EXPECT_TRUE(SameBits(outputs, {{"p", Floats({1, 1, 2}, {2, 3})}, {"q", Floats({1, 1}, {1})}}));
}

TEST_P(FlowTest, AStackedOutputMustKeepItsShape) {
  GraphBuilder g;
  g.Output("y", g.Loop(g.Ints({2}), {}, {g.Input("x", kFloat32, {1})},
                       [&](Value /*index*/, const Values& carried) {
                         return Iteration{{g.Concat({carried[0], carried[0]}, 0)}, carried};
                       })[1]);
  EXPECT_TRUE(Fails(Open(Must(g.Build())).Run({{"x", Floats({1}, {1})}}),
                    StatusCode::kInvalidArgument, "a stacked output was [1], and is now [2]"));
}

TEST_P(FlowTest, DataMaySettleASize) {
  const Session session = Open(Prefix());
  const TensorMap inputs = {{"x", Floats({4}, {1, -2, 3, -4})}};
  EXPECT_THAT(ToVector(Must(session.Run(inputs))["y"]), ElementsAre(2, -4));
  EXPECT_THAT(Must(session.Run({{"x", Floats({4}, {0, 0, 0, 0})}}))["y"].shape(), ElementsAre(0));

  const int64_t plans = session.plans_built();
  const TensorMap outputs = {{"y", Floats({2}, {0, 0})}};
  EXPECT_TRUE(Succeeds(session.RunInto({{"x", Floats({4}, {5, 6, 0, 0})}}, outputs)));
  EXPECT_THAT(ToVector(outputs["y"]), ElementsAre(10, 12));
  EXPECT_EQ(session.plans_built(), plans) << "other data with the same count";
  EXPECT_TRUE(Fails(session.RunInto({{"x", Floats({4}, {1, 1, 1, 0})}}, outputs),
                    StatusCode::kInvalidArgument, "is float32 [3], but its buffer is float32 [2]"));
  EXPECT_TRUE(Fails(session.Run({{"x", Floats({1, 1}, {1})}}), StatusCode::kInvalidArgument,
                    "input \"x\" has shape [1, 1]"));
}

TEST_P(FlowTest, ThePlanAndTheTraceHoldEverySegment) {
  const Session session = Open(Prefix(), {.streams = 2, .fuse = false});
  const TensorMap inputs = {{"x", Floats({4}, {1, -2, 3, -4})}};
  EXPECT_TRUE(Fails(session.PlanForShapes({{"x", {4}}}), StatusCode::kFailedPrecondition, "data"));
  const Plan plan = Must(session.PlanFor(inputs));
  EXPECT_EQ(plan.outputs()[0].ShapeText(), "[2]");
  EXPECT_TRUE(Succeeds(VerifyPlan(plan.ToJson())));
  EXPECT_THAT(plan.ToText(), testing::ContainsRegex("ReduceSum.*Mul"));

  std::string trace;
  ASSERT_TRUE(Succeeds(session.Run(inputs, {.trace = &trace})));
  const nlohmann::json document = nlohmann::json::parse(trace);
  std::vector<std::string> steps;
  for (const auto& event : document["traceEvents"]) steps.push_back(event["name"]);
  EXPECT_THAT(steps, testing::IsSupersetOf({"ReduceSum", "Mul"}));
}

TEST_P(FlowTest, StateChangesOnlyWhenEverySegmentSucceeds) {
  GraphBuilder g;
  const Value total = g.State("total", Floats({1}, {1}));
  const Value table = g.Input("table", kFloat32, {2});
  const Value next =
      g.Loop(g.Input("trips", kInt64, {}), {}, {total}, [&](Value index, const Values& carried) {
        return Iteration{.carried = {g.Add(carried[0], g.Gather(table, index))}};
      })[0];
  g.Assign(total, next);
  g.Output("before", total);
  const Session session = Open(Must(g.Build()));
  const auto inputs = [](int64_t trips) {
    return TensorMap{{"table", Floats({2}, {10, 100})}, {"trips", Count(trips)}};
  };
  EXPECT_THAT(ToVector(Must(session.Run(inputs(2)))["before"]), ElementsAre(1));
  EXPECT_TRUE(Fails(session.Run(inputs(3)), StatusCode::kOutOfRange, "iteration 2"));
  EXPECT_TRUE(Succeeds(session.PlanFor(inputs(1))));
  EXPECT_THAT(ToVector(Must(session.Run(inputs(0)))["before"]), ElementsAre(111));
}

TEST_P(FlowTest, StateMaySettleAShapeButNoBodyAssignsIt) {
  GraphBuilder g;
  const Value extents = g.State("extents", Int64s({1}, {1}));
  g.Output("y", g.Op("Expand", {g.Scalar(7), extents}));
  g.Assign(extents, g.Add(extents, extents));
  const Session session = Open(Must(g.Build()));
  EXPECT_THAT(ToVector(Must(session.Run({}))["y"]), ElementsAre(7));
  EXPECT_THAT(ToVector(Must(session.Run({}))["y"]), ElementsAre(7, 7));

  const Value other = g.State("other", Int64s({1}, {1}));
  const auto branch = [&] {
    g.Assign(other, extents);
    return Values{extents};
  };
  g.If(g.Input("c", kBool, {}), branch, branch);
  EXPECT_TRUE(Fails(g.Build(), StatusCode::kInvalidArgument, "a body cannot assign state"));
}

TEST_P(FlowTest, AnEmptyStackHasTheShapeThatOuterValuesGiveIt) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"n"});
  const Value extents = g.Op("Shape", {x});
  const Value stack =
      g.Loop(g.Input("trips", kInt64, {}), {}, {}, [&](Value index, const Values& /*carried*/) {
        return Iteration{.stacked = {g.Op("Expand", {g.Cast(index, kFloat32), extents})}};
      })[0];
  g.Output("y", g.Add(stack, x));
  const TensorMap inputs = {{"x", Floats({3}, {1, 2, 3})}, {"trips", Count(0)}};
  EXPECT_THAT(Must(Open(Must(g.Build())).Run(inputs))["y"].shape(), ElementsAre(0, 3));
}

TEST_P(FlowTest, ManyCallersShareOneSession) {
  GraphBuilder g;
  const Value limit = g.Input("limit", kFloat32, {});
  g.Output(
      "y",
      g.Loop({}, {}, {g.Input("x", kFloat32, {2})}, [&](Value /*index*/, const Values& carried) {
        const Value next = g.Add(carried[0], g.Scalar(1));
        return Iteration{.carried = {next}, .go_on = g.Op("Less", {Sum(g, next), limit})};
      })[0]);
  const Session session = Open(Must(g.Build()), {.max_concurrent_runs = 2});
  std::vector<std::jthread> callers;
  for (const float goal : {5.0F, 10.0F, 15.0F, 20.0F}) {
    callers.emplace_back([&session, goal] {
      const TensorMap inputs = {{"x", Floats({2}, {0, 0})}, {"limit", Floats({}, {2 * goal})}};
      for (int run = 0; run < 5; ++run) {
        EXPECT_THAT(ToVector(Must(session.RunAsync(inputs).Wait())["y"]), ElementsAre(goal, goal));
        EXPECT_THAT(ToVector(Must(session.Run(inputs))["y"]), ElementsAre(goal, goal));
      }
    });
  }
}

TEST_P(FlowTest, AnEndlessLoopEndsAtATimeoutADeadlineOrARequest) {
  const auto inputs = [](bool go) { return TensorMap{{"x", Floats({1}, {7})}, {"go", Flag(go)}}; };
  EXPECT_TRUE(Fails(Open(Endless(), {.timeout = milliseconds(20)}).Run(inputs(true)),
                    StatusCode::kDeadlineExceeded, "timeout"));
  const Session session = Open(Endless());
  EXPECT_TRUE(Fails(session.Run(inputs(true), {.deadline = steady_clock::now() + milliseconds(20)}),
                    StatusCode::kDeadlineExceeded, "timeout"));

  const std::stop_source source;
  const PendingRun endless = session.RunAsync(inputs(true), {.stop = source.get_token()});
  EXPECT_THAT(ToVector(Must(session.Run(inputs(false)))["y"]), ElementsAre(7));
  EXPECT_FALSE(endless.done());
  source.request_stop();
  EXPECT_TRUE(Fails(endless.Wait(), StatusCode::kCancelled, "cancelled"));
  EXPECT_TRUE(Succeeds(session.Run(inputs(false), {.deadline = steady_clock::time_point::max()})));
}

TEST_P(FlowTest, ALoopWithNoStepsCanBeEndedToo) {
  GraphBuilder g;
  g.Output("y",
           g.Loop({}, {}, {g.Input("x", kFloat32, {1})},
                  [](Value /*index*/, const Values& carried) { return Iteration{carried}; })[0]);
  EXPECT_TRUE(
      Fails(Open(Must(g.Build()), {.timeout = milliseconds(5)}).Run({{"x", Floats({1}, {1})}}),
            StatusCode::kDeadlineExceeded, "timeout"));
}

TEST_P(FlowTest, TheMemoryLimitEndsALoopThatKeepsGrowing) {
  for (const bool stacks : {false, true}) {
    GraphBuilder g;
    const Values out =
        g.Loop({}, {}, {g.Input("x", kFloat32, {256})}, [&](Value /*index*/, const Values& x) {
          return stacks ? Iteration{x, x} : Iteration{{g.Concat({x[0], x[0]}, 0)}};
        });
    g.Output("y", out.back());
    const Session session = Open(Must(g.Build()), {.memory_limit = 1 << 16});
    EXPECT_TRUE(Fails(session.Run({{"x", RandomFloats({256}, 1)}}), StatusCode::kResourceExhausted,
                      "memory limit"));
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, FlowTest, testing::Values("cpu", "cuda"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace braid::test
