#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/strings/match.h"
#include "engine/api/access.h"
#include "engine/passes/partition/localize.h"
#include "engine/session/rank_session.h"
#include "tests/session/graphs.h"
#include "tests/support/helpers.h"
#include "tests/support/hostile_device.h"
#include "tests/support/random_graph.h"

namespace braid::test {
namespace {

constexpr int kGraphsPerStreamCount = 500;

struct Outcome {
  TensorMap outputs;
  int64_t arena_bytes = 0;
  int streams = 0;
};

Outcome RunOnHostileDevice(const RandomGraph& random, uint64_t seed, int streams,
                           std::optional<int64_t> limit) {
  const auto session = Must(engine::RankSession::Create(
      engine::Access::Source(random.graph), {.streams = streams, .memory_limit = limit},
      engine::LinkedBackends(), CreateHostileDevice(seed)));
  const engine::Plan plan = Must(session->Compile(random.inputs))->Describe(session->device());
  Outcome outcome{Must(session->Run(random.inputs)), plan.ArenaBytes(), plan.ComputeStreams()};
  // Each run has an order of its own.
  EXPECT_TRUE(SameBits(Must(session->Run(random.inputs)), outcome.outputs));
  return outcome;
}

class HostileDeviceTest : public testing::TestWithParam<int> {};

TEST_P(HostileDeviceTest, RandomGraphsMatchASerialReference) {
  const int streams = GetParam();
  int used_all_streams = 0;
  int squeezed = 0;
  for (int i = 0; i < kGraphsPerStreamCount && !HasFailure(); ++i) {
    const uint64_t seed = 1000 * streams + i;
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const RandomGraph random = RandomGraph::Make(seed);
    const Outcome free = RunOnHostileDevice(random, seed, streams, std::nullopt);
    EXPECT_TRUE(random.IsMatchedBy(free.outputs));

    const int64_t serial = RunOnHostileDevice(random, seed, 1, std::nullopt).arena_bytes;
    const int64_t limit = serial + std::max<int64_t>(free.arena_bytes - serial, 0) * (i % 3) / 3;
    const Outcome limited = RunOnHostileDevice(random, seed, streams, limit);
    EXPECT_LE(limited.arena_bytes, limit);
    EXPECT_TRUE(SameBits(limited.outputs, free.outputs));
    used_all_streams += free.streams == streams ? 1 : 0;
    squeezed += limited.arena_bytes < free.arena_bytes && limited.streams > 1 ? 1 : 0;
  }
  // The graphs must be wide enough, and the limits tight enough, for the test to mean something.
  EXPECT_GT(used_all_streams, kGraphsPerStreamCount / 2);
  EXPECT_GE(squeezed, streams > 1 ? kGraphsPerStreamCount / 10 : 0);
}

INSTANTIATE_TEST_SUITE_P(Streams, HostileDeviceTest, testing::Values(1, 2, 3, 4),
                         testing::PrintToStringParamName());

TEST(CpuStreamsTest, RandomGraphsMatchASerialReference) {
  for (int seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const RandomGraph random = RandomGraph::Make(seed, {.wide_concats = seed % 2 == 1});
    const Session session =
        CpuSession(random.graph, {.threads = 1 + seed % 3, .streams = seed % 5});
    const TensorMap outputs = Must(session.Run(random.inputs));
    EXPECT_TRUE(random.IsMatchedBy(outputs));
    EXPECT_TRUE(SameBits(Must(session.RunAsync(random.inputs).Wait()), outputs));
    EXPECT_TRUE(Succeeds(VerifyPlan(Must(session.PlanFor(random.inputs)).ToJson())));
  }
}

// Runs the graph on 2 or 3 ranks of this process. Returns whether its plan communicates.
bool MatchesOnRanks(const RandomGraph& random, int ranks, Parallel parallel, int streams) {
  const Session session = Must(
      Session::Create(random.graph, {.devices = ranks == 2 ? "cpu:0,cpu:1" : "cpu:0,cpu:1,cpu:2",
                                     .threads = 1,
                                     .streams = streams,
                                     .parallel = parallel}));
  EXPECT_TRUE(random.IsMatchedBy(Must(session.Run(random.inputs))));
  const std::string plan = Must(session.PlanFor(random.inputs)).ToJson();
  EXPECT_TRUE(Succeeds(VerifyPlan(plan)));
  return absl::StrContains(plan, "\"All") || absl::StrContains(plan, "\"Broadcast\"");
}

TEST(RandomRanksTest, SplitModelsMatchASerialReference) {
  for (int seed = 0; seed < 150 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const RandomGraph random =
        RandomGraph::Make(seed, {.wide_concats = true, .keeps_rows_apart = true});
    EXPECT_TRUE(MatchesOnRanks(random, 2 + seed % 2, Parallel::kData, 1 + seed / 2 % 4));
    MatchesOnRanks(random, 2 + seed % 2, Parallel::kTensor, 1 + seed / 2 % 4);
  }
}

TEST(RandomRanksTest, CollectivesMatchASerialReference) {
  constexpr int kGraphs = 200;
  int communicated = 0;
  for (int seed = 0; seed < kGraphs && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const int ranks = 2 + seed % 2;
    const RandomGraph random = RandomGraph::Make(seed, {.wide_concats = true, .ranks = ranks});
    // Several devices are refused for a graph that has no use for them.
    if (engine::FindRankedNode(engine::Access::Source(random.graph)) == nullptr) continue;
    communicated += MatchesOnRanks(random, ranks, Parallel::kNone, 1 + seed / 2 % 4) ? 1 : 0;
  }
  EXPECT_GT(communicated, kGraphs / 2);
}

TEST(RandomRanksTest, OneSessionGathersAConcatAtEveryBatchSize) {
  GraphBuilder g;
  const Tensor w = RandomFloats({4, 32}, 0);
  const Value product = g.MatMul(g.Input("x", kFloat32, {"batch", 4}), g.Constant(w));
  g.Output("y", g.Concat({product, g.Input("z", kFloat32, {"batch", 16})}, 1));
  const Session session = Must(
      Session::Create(Must(g.Build()), {.devices = "cpu:0,cpu:1", .parallel = Parallel::kData}));
  for (int64_t batch : {3, 2, 4, 1, 7, 8, 5, 3}) {
    using reference::Array;
    const Tensor x = RandomFloats({batch, 4}, 1);
    const Tensor z = RandomFloats({batch, 16}, 2);
    EXPECT_TRUE(Near(Must(session.Run({{"x", x}, {"z", z}}))["y"],
                     Concat(MatMul(Array::Of(x), Array::Of(w)), Array::Of(z), 1), 1e-5));
  }
}

}  // namespace
}  // namespace braid::test
