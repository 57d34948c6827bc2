// Graphs that communicate, through the public API, between CPU places.

#include <algorithm>
#include <map>
#include <random>
#include <set>

#include "engine/plan/plan_json.h"
#include "gmock/gmock.h"
#include "tests/ranks/sessions.h"

namespace braid::test {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using List = std::vector<float>;

// Each rank's output, given each rank's input.
std::vector<List> Results(const Body& body, const std::vector<Tensor>& inputs) {
  const std::vector<Dimension> shape(inputs[0].shape().begin(), inputs[0].shape().end());
  const Session session =
      Must(Session::Create(GraphOf(shape, body), OnCpus(static_cast<int>(inputs.size()))));
  std::vector<List> results;
  for (const TensorMap& outputs : Must(session.RunEach(AsInputs(inputs)))) {
    results.push_back(ToVector(outputs["y"]));
  }
  return results;
}

std::vector<Tensor> Squares() {
  return {Floats({2, 2}, {1, 2, 3, 4}), Floats({2, 2}, {50, -6, 7, 8})};
}

engine::Plan PlanOf(const Session& session, const ShapeMap& shapes = {}) {
  return Must(engine::PlanFromJson(Must(session.PlanForShapes(shapes)).ToJson()));
}

std::vector<std::string> OpsOn(const engine::Plan& plan, int rank) {
  std::vector<std::string> ops;
  for (const engine::Plan::Step& step : plan.steps) {
    if (plan.streams[step.stream].rank == rank) ops.push_back(step.op);
  }
  return ops;
}

TEST(CollectivesTest, AllReduce) {
  const std::map<Reduction, List> expected = {{Reduction::kSum, {51, -4, 10, 12}},
                                              {Reduction::kMean, {25.5, -2, 5, 6}},
                                              {Reduction::kMin, {1, -6, 3, 4}},
                                              {Reduction::kMax, {50, 2, 7, 8}}};
  for (const auto& entry : expected) {
    const Body body = [&](GraphBuilder& g, Value x) { return g.AllReduce(x, entry.first); };
    EXPECT_THAT(Results(body, Squares()), Each(entry.second));
  }
}

TEST(CollectivesTest, AlongEitherAxis) {
  const auto along = [](int axis, Value (GraphBuilder::*op)(Value, int64_t)) {
    return Results([&](GraphBuilder& g, Value x) { return (g.*op)(x, axis); }, Squares());
  };
  EXPECT_THAT(along(0, &GraphBuilder::AllGather), Each(List{1, 2, 3, 4, 50, -6, 7, 8}));
  EXPECT_THAT(along(-1, &GraphBuilder::AllGather), Each(List{1, 2, 50, -6, 3, 4, 7, 8}));
  EXPECT_THAT(along(0, &GraphBuilder::AllToAll), ElementsAre(List{1, 2, 50, -6}, List{3, 4, 7, 8}));
  EXPECT_THAT(along(1, &GraphBuilder::AllToAll), ElementsAre(List{1, 50, 3, 7}, List{2, -6, 4, 8}));
  const auto scatter = [](int axis) {
    return Results(
        [&](GraphBuilder& g, Value x) { return g.ReduceScatter(x, Reduction::kSum, axis); },
        Squares());
  };
  EXPECT_THAT(scatter(0), ElementsAre(List{51, -4}, List{10, 12}));
  EXPECT_THAT(scatter(1), ElementsAre(List{51, 10}, List{-4, 12}));
}

TEST(CollectivesTest, ViewsConstantsAndTheRankTravelToo) {
  EXPECT_THAT(
      Results([](GraphBuilder& g, Value x) { return g.Broadcast(g.Transpose(x, {1, 0}), 1); },
              Squares()),
      Each(List{50, 7, -6, 8}));
  EXPECT_THAT(Results([](GraphBuilder& g, Value) { return g.AllReduce(g.Scalar(2)); }, Squares()),
              Each(List{4}));
  EXPECT_THAT(Results([](GraphBuilder& g, Value x) { return g.AllGather(g.Gather(x, g.Rank())); },
                      Squares()),
              Each(List{1, 2, 7, 8}));
}

TEST(CollectivesTest, NarrowIntegersAndBoolsReduceExactly) {
  const auto reduce = [](DType dtype, Reduction reduction, float a, float b) {
    return Results(
        [&](GraphBuilder& g, Value x) {
          return g.Cast(g.AllReduce(g.Cast(x, dtype), reduction), kFloat32);
        },
        {Floats({}, {a}), Floats({}, {b})});
  };
  EXPECT_THAT(reduce(kInt8, Reduction::kMean, -100, -111), Each(List{-105}));
  EXPECT_THAT(reduce(kInt32, Reduction::kMean, 0x1.8p30, 0x1.8p30), Each(List{0x1.8p30}));
  EXPECT_THAT(reduce(kUInt16, Reduction::kSum, 40000, 20000), Each(List{60000}));
  EXPECT_THAT(reduce(kBool, Reduction::kMax, 0, 1), Each(List{1}));
  EXPECT_THAT(reduce(kBool, Reduction::kMin, 0, 1), Each(List{0}));
}

TEST(CollectivesTest, SendsThatCrossDoNotWaitForEachOther) {
  const Body swap = [](GraphBuilder& g, Value x) {
    const Value there = g.Send(x, 0, 1);
    const Value back = g.Send(x, 1, 0);
    const Value on_first = g.Recv(back);
    return g.Concat({on_first, g.Recv(there)}, 0);
  };
  EXPECT_THAT(Results(swap, {Floats({1}, {1}), Floats({1}, {2}), Floats({1}, {3})}),
              Each(List{2, 1}));
}

TEST(CollectivesTest, ShapesAreInferredBeforeAndAfterTheRanksAreKnown) {
  const Graph graph = GraphOf({"n", 6}, [](GraphBuilder& g, Value x) {
    return g.ReduceScatter(g.AllGather(x), Reduction::kSum, 1);
  });
  EXPECT_THAT(graph.outputs()[0].ShapeText(), HasSubstr("$ranks"));
  const Session session = Must(Session::Create(graph, OnCpus(3)));
  EXPECT_EQ(session.ranks(), 3);
  EXPECT_EQ(session.devices(), "cpu:0,cpu:1,cpu:2");
  EXPECT_EQ(session.outputs()[0].ShapeText(), "[3*n, 2]");
  for (int64_t n : {1, 0, 5, 1}) {
    EXPECT_THAT(Must(session.Run({{"x", RandomFloats({n, 6}, 1)}}))["y"].shape(),
                ElementsAre(3 * n, 2));
  }
  const Tensor x = RandomFloats({2, 6}, 1);
  EXPECT_TRUE(SameBits(Must(Must(Session::Create(graph, OnCpus(1))).Run({{"x", x}})), {{"y", x}}));
  EXPECT_TRUE(Fails(Session::Create(graph, OnCpus(4)), StatusCode::kInvalidArgument,
                    "does not divide among 4 ranks"));
}

TEST(CollectivesTest, TheyHaveAStreamOfTheirOwnThatComputeDoesNotWaitFor) {
  const Graph graph = GraphOf({256, 256}, [](GraphBuilder& g, Value x) {
    const Value reduced = g.Tanh(g.AllReduce(g.MatMul(x, x)));
    return g.Sub(reduced, g.MatMul(x, g.Transpose(x, {1, 0})));
  });
  const engine::Plan plan = PlanOf(Must(Session::Create(graph, OnCpus(2, {.threads = 1}))));
  std::vector<std::string> compute;
  for (const engine::Plan::Step& step : plan.steps) {
    const engine::Plan::Stream& stream = plan.streams[step.stream];
    EXPECT_EQ(stream.role == engine::Role::kCommunication, step.op == "AllReduce");
    if (stream.rank == 1 && !step.collective && step.op != "Copy") compute.push_back(step.op);
  }
  EXPECT_THAT(compute, ElementsAre("MatMul", "MatMul", "FusedPointwise"));
}

TEST(PinTest, NodesRunWhereTheyArePinnedAndOthersFollowTheirInputs) {
  const Graph graph = GraphOf({"n"}, [](GraphBuilder& g, Value x) {
    const Value first = g.Pin(g.Op("Neg", {x}), "cpu:0");
    const Value second = g.Pin(g.Mul(first, first), "rank:2");
    return g.Op("Reshape", {g.Sub(second, first), g.Op("Shape", {first})});
  });
  const Session session = Must(Session::Create(graph, OnCpus(3)));
  const engine::Plan plan = PlanOf(session, {{"x", {4}}});
  EXPECT_THAT(OpsOn(plan, 0), ElementsAre("Neg", "Send", "Broadcast"));
  EXPECT_THAT(OpsOn(plan, 1), ElementsAre("Broadcast"));
  EXPECT_THAT(OpsOn(plan, 2), ElementsAre("Recv", "FusedPointwise", "Broadcast"));
  EXPECT_EQ(ToVector(Must(session.Run({{"x", Floats({2}, {2, 3})}}))["y"]), (List{6, 12}));
}

TEST(PinTest, RandomPlacesAndLimitsLeaveTheBitsAlone) {
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    const auto build = [&](bool pinned) {
      return GraphOf({"n", 8}, [&](GraphBuilder& g, Value x) {
        std::mt19937 random(seed);
        std::vector<Value> values = {x};
        for (int i = 0; i < 14; ++i) {
          const Value a = values[random() % values.size()];
          const Value b = values[random() % values.size()];
          const auto kind = random() % 4;
          const Value made = kind == 0   ? g.Sub(a, b)
                             : kind == 1 ? g.Softmax(a)
                             : kind == 2 ? g.Mul(a, b)
                                         : g.Gather(a, g.Ints({7, 0, 1, 2, 3, 4, 5, 5}), 1);
          const auto place = random() % 5;
          values.push_back(pinned && place < 3 ? g.Pin(made, "cpu:" + std::to_string(place))
                                               : made);
        }
        return g.Concat({values.end() - 5, values.end()}, 1);
      });
    };
    const Session one = Must(Session::Create(build(false), OnCpus(1)));
    SessionOptions options = {.threads = 2, .streams = 1 + seed % 3};
    if (seed % 2 == 0) options.memory_limit = 12 * 512;
    const Session three = Must(Session::Create(build(true), OnCpus(3, options)));
    for (int64_t n : {3, 16, 11}) {
      const TensorMap inputs = {{"x", RandomFloats({n, 8}, seed)}};
      EXPECT_TRUE(SameBits(Must(three.Run(inputs)), Must(one.Run(inputs))));
    }
  }
}

TEST(PinTest, MistakesAreNamed) {
  const auto refused = [](const Body& body, std::string_view text,
                          const SessionOptions& options = {}) {
    GraphBuilder g;
    g.Output("y", body(g, g.Input("x", kFloat32, {2})));
    const StatusOr<Graph> graph = g.Build();
    return Fails(graph.ok() ? Session::Create(*graph, OnCpus(2, options)).status() : graph.status(),
                 StatusCode::kInvalidArgument, text);
  };
  using G = GraphBuilder;
  EXPECT_TRUE(
      refused([](G& g, Value x) { return g.Pin(g.Relu(x), "cuda:0"); }, "not among the session's"));
  EXPECT_TRUE(
      refused([](G& g, Value x) { return g.Pin(g.Relu(x), "rank:2"); }, "there is no rank 2"));
  EXPECT_TRUE(refused([](G& g, Value x) { return g.Pin(g.Relu(x), "moon"); }, "moon"));
  EXPECT_TRUE(refused([](G& g, Value x) { return g.Pin(x, "cpu:0"); }, "no node computes"));
  EXPECT_TRUE(
      refused([](G& g, Value x) { return g.Pin(g.AllReduce(x), "cpu:0"); }, "cannot be pinned"));
  EXPECT_TRUE(refused([](G& g, Value x) { return g.Broadcast(x, 5); }, "there is no rank 5"));
  EXPECT_TRUE(refused([](G& g, Value x) { return g.Broadcast(x, -1); }, "ranks count from 0"));
  EXPECT_TRUE(refused([](G& g, Value x) { return g.AllGather(x, 1); }, "axis"));
  EXPECT_TRUE(refused([](G& g, Value x) { return g.AllReduce(g.Cast(x, kBool)); }, "bool"));
  EXPECT_TRUE(
      refused([](G& g, Value x) { return g.Recv(g.Send(x, 1, 1)); }, "cannot send to itself"));
  EXPECT_TRUE(refused([](G& g, Value x) { return g.Recv(x); }, "not the message of a Send"));
  EXPECT_TRUE(refused([](G& g, Value x) { return g.Relu(g.Send(x, 0, 1)); }, "only Recv can read"));
  EXPECT_TRUE(refused(
      [](G& g, Value x) {
        g.Send(x, 0, 1);
        return x;
      },
      "no Recv takes"));
  EXPECT_TRUE(refused(
      [](G& g, Value x) {
        const Value m = g.Send(x, 0, 1);
        return g.Add(g.Recv(m), g.Recv(m));
      },
      "another Recv"));
  EXPECT_TRUE(refused([](G& g, Value x) { return g.AllReduce(x); }, "cannot be split",
                      {.parallel = Parallel::kData}));
}

Graph Mlp() {
  return GraphOf({"n", 256}, [](GraphBuilder& g, Value x) {
    const Value hidden = g.Tanh(g.MatMul(x, g.Constant(RandomFloats({256, 1024}, 1))));
    return g.Add(g.MatMul(hidden, g.Constant(RandomFloats({1024, 256}, 2))),
                 g.Constant(RandomFloats({256}, 3)));
  });
}

TEST(ParallelTest, BothWaysMatchOneDeviceOnUnevenShares) {
  const Graph graph = Mlp();
  const Session one = Must(Session::Create(graph, OnCpus(1)));
  for (Parallel parallel : {Parallel::kData, Parallel::kTensor}) {
    const Session split = Must(Session::Create(graph, OnCpus(3, {.parallel = parallel})));
    for (int64_t n : {7, 1, 2, 0}) {
      const TensorMap inputs = {{"x", RandomFloats({n, 256}, n)}};
      EXPECT_THAT(
          ToVector(Must(split.Run(inputs))["y"]),
          testing::Pointwise(testing::FloatNear(1e-4), ToVector(Must(one.Run(inputs))["y"])));
    }
    std::string trace;
    ASSERT_TRUE(Succeeds(split.Run({{"x", RandomFloats({7, 256}, 1)}}, {.trace = &trace})));
    EXPECT_THAT(trace, HasSubstr("rank 2, cpu:2"));
    EXPECT_THAT(trace, HasSubstr("communication stream"));
  }
}

TEST(ParallelTest, AClusterIsPlannedVerifiedAndPredicted) {
  const Graph graph = Mlp();
  const auto predict = [&](Cluster cluster) {
    return PredictPlan(graph, {{"x", {8, 256}}},
                       {.devices = "cpu", .threads = 1, .parallel = Parallel::kTensor}, cluster);
  };
  const auto predicted_ms = [](const Plan& plan) {
    const std::string json = plan.ToJson();
    return std::stod(json.substr(json.find(':', json.find("predicted_ms")) + 1));
  };
  const Plan plan = Must(predict({.ranks = 64}));
  EXPECT_TRUE(Succeeds(VerifyPlan(plan.ToJson())));
  EXPECT_THAT(plan.ToText(), HasSubstr("predicted time on 64 ranks"));
  std::set<int> ranks;
  for (const auto& stream : Must(engine::PlanFromJson(plan.ToJson())).streams)
    ranks.insert(stream.rank);
  EXPECT_EQ(ranks.size(), 64);
  // Two ranks each send the 8 KiB result once.
  EXPECT_NEAR(predicted_ms(Must(predict({2, 1e6}))) - predicted_ms(Must(predict({2, 1e15}))), 8.192,
              0.01);
  EXPECT_TRUE(Fails(predict({65}), StatusCode::kInvalidArgument, "from 1 to 64"));
  EXPECT_TRUE(Fails(predict({2, 0}), StatusCode::kInvalidArgument, "link"));
}

}  // namespace
}  // namespace braid::test
