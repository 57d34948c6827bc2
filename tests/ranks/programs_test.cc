// Control flow, pipelines and overlapping runs on the ranks of one process.

#include <algorithm>
#include <atomic>
#include <numeric>
#include <thread>
#include <vector>

#include "tests/processes/gate.h"
#include "tests/ranks/models.h"
#include "tests/ranks/sessions.h"

namespace braid::test {
namespace {

using testing::ElementsAre;

Graph Layers(int blocks) {
  return GraphOf({"batch", kModelWidth},
                 [&](GraphBuilder& g, Value x) { return Blocks(g, x, blocks); });
}

TEST(HostProgramTest, EverySplitMatchesOneDevice) {
  for (const int ranks : {2, 3}) ExpectSplitsMatchOneDevice(OnCpus(ranks, {.threads = 1}));
}

TEST(HostProgramTest, EachRankLoopsAndSizesByItsOwnData) {
  const Graph graph = GraphOf({"n"}, [](GraphBuilder& g, Value x) {
    const Value count = g.Op("Size", {g.Op("NonZero", {x})});
    const auto twice = [&](Value /*index*/, const std::vector<Value>& carried) {
      return GraphBuilder::Iteration{.carried = {g.Add(carried[0], carried[0])}};
    };
    return g.AllReduce(g.Loop(count, {}, {g.AllReduce(x)}, twice)[0]);
  });
  const Session session = Must(Session::Create(graph, OnCpus(2)));
  const auto outputs = Must(session.RunEach(AsInputs({Floats({2}, {1, 0}), Floats({2}, {2, 5})})));
  for (const TensorMap& each : outputs) EXPECT_THAT(ToVector(each["y"]), ElementsAre(18, 30));
}

TEST(HostProgramTest, AFailureInOneRanksLoopFailsThatRunAlone) {
  const Graph graph = GraphOf({"n"}, [](GraphBuilder& g, Value x) {
    const Value trips = g.Cast(g.Op("ReduceSum", {x}, {{"keepdims", 0}}), kInt64);
    const auto add = [&](Value index, const std::vector<Value>& carried) {
      return GraphBuilder::Iteration{.carried = {g.Add(carried[0], g.Gather(x, index))}};
    };
    return g.AllReduce(g.Loop(trips, {}, {x}, add)[0]);
  });
  const Session session = Must(Session::Create(graph, OnCpus(2)));
  const Tensor good = Floats({2}, {1, 1});
  const auto failed = session.RunEach(AsInputs({good, Floats({2}, {2, 1})}));
  EXPECT_TRUE(Fails(failed, StatusCode::kOutOfRange, "rank 1 failed"));
  EXPECT_TRUE(Fails(failed, StatusCode::kOutOfRange, "iteration 2"));
  EXPECT_THAT(ToVector(Must(session.Run({{"x", good}}))["y"]), ElementsAre(6, 6));
}

TEST(HostProgramTest, AModelThatCannotBeSplitRunsWholeWithAWarning) {
  const Graph graph = GraphOf(
      {"n"}, [](GraphBuilder& g, Value x) { return g.Cast(g.Op("NonZero", {x}), kFloat32); });
  std::atomic<int> warnings = 0;
  const auto log = [&](LogLevel level, std::string_view) {
    warnings += level == LogLevel::kWarning;
  };
  const Session session =
      Must(Session::Create(graph, OnCpus(2, {.parallel = Parallel::kData, .log = log})));
  EXPECT_THAT(ToVector(Must(session.Run({{"x", Floats({3}, {1, 0, 1})}}))["y"]), ElementsAre(0, 2));
  EXPECT_EQ(warnings, 1);
}

TEST(PipelineTest, EachRankHoldsItsOwnLayersAndOneValueCrossesEachCut) {
  const Graph graph = Layers(8);
  const TensorMap inputs = RowsOfModel(3, 1);
  const Session whole = Must(Session::Create(graph, {.devices = "cpu"}));
  const TensorMap expected = Must(whole.Run(inputs));
  for (const int ranks : {2, 4}) {
    const Session split =
        Must(Session::Create(graph, OnCpus(ranks, {.parallel = Parallel::kPipeline})));
    ExpectNearOutputs(Must(split.Run(inputs)), expected);
    EXPECT_LT(split.memory().constants, whole.memory().constants * 1.02);
    Profile profile;
    ASSERT_TRUE(Succeeds(split.Run(inputs, {.profile = &profile})));
    const auto sends = std::ranges::find(profile.operators, "Send", &Profile::Operator::op);
    ASSERT_NE(sends, profile.operators.end());
    EXPECT_EQ(sends->steps, ranks - 1);
  }
}

TEST(PipelineTest, HasMoreRanksThanLayers) {
  const Graph graph = Layers(1);
  const Session split = Must(Session::Create(graph, OnCpus(9, {.parallel = Parallel::kPipeline})));
  ExpectNearOutputs(Must(split.Run(RowsOfModel(2, 1))),
                    Must(Must(Session::Create(graph, {.devices = "cpu"})).Run(RowsOfModel(2, 1))));
}

TEST(OverlapTest, ALaterRunStartsWhileAnEarlierOneIsOnTheNextRank) {
  Gate first("test.First");
  Gate second("test.Second");
  GraphBuilder g;
  const Value early = g.Pin(first.Apply(g, g.Input("a", kFloat32, {"n"})), "rank:0");
  const Value sum = g.Pin(g.Add(early, g.Input("b", kFloat32, {"n"})), "rank:1");
  g.Output("y", second.Apply(g, sum));
  const Session session = Must(Session::Create(Must(g.Build()), OnCpus(2, {.threads = 1})));
  const PendingRun held = session.RunAsync({{"a", Floats({1}, {1})}, {"b", Floats({1}, {-3})}});
  second.AwaitArrival();
  const PendingRun next = session.RunAsync({{"a", Floats({1}, {-1})}, {"b", Floats({1}, {5})}});
  first.AwaitArrival();
  EXPECT_FALSE(held.done());
  first.Open();
  second.Open();
  EXPECT_THAT(ToVector(Must(held.Wait())["y"]), ElementsAre(-2));
  EXPECT_THAT(ToVector(Must(next.Wait())["y"]), ElementsAre(4));
}

TEST(OverlapTest, ConcurrentRunsKeepTheirOwnRowsAndBadOnesFailAlone) {
  for (const Graph& graph : {Layers(4), ModelWithNms(), ModelWithALoop()}) {
    const Session whole = Must(Session::Create(graph, {.devices = "cpu", .threads = 1}));
    for (const Parallel parallel : kEverySplit) {
      const Session split =
          Must(Session::Create(graph, OnCpus(3, {.threads = 1, .parallel = parallel})));
      std::vector<std::jthread> callers;
      callers.reserve(5);
      for (int caller = 0; caller < 5; ++caller) {
        callers.emplace_back([&, caller] {
          for (int i = 0; i < 6; ++i) {
            const TensorMap inputs = RowsOfModel(1 + (caller + i) % 3, 10 * caller + i);
            if (i == caller) {
              EXPECT_FALSE(split.Run({{"x", RandomFloats({2, 3}, 0)}}).ok());
            }
            ExpectNearOutputs(Must(split.Run(inputs)), Must(whole.Run(inputs)));
          }
        });
      }
    }
  }
}

TEST(OverlapTest, CallbacksComeInTheOrderOfTheCalls) {
  std::vector<int> order;
  {
    const Session split =
        Must(Session::Create(Layers(4), OnCpus(2, {.parallel = Parallel::kPipeline})));
    for (int i = 0; i < 40; ++i) {
      const TensorMap inputs = i % 7 == 3 ? TensorMap() : RowsOfModel(i % 2 == 0 ? 64 : 1, i);
      split.RunAsync(inputs,
                     {.on_done = [&, i](const StatusOr<TensorMap>&) { order.push_back(i); }});
    }
  }
  std::vector<int> expected(40);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(order, expected);
}

}  // namespace
}  // namespace braid::test
