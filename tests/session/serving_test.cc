#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "engine/execute/profile.h"
#include "gmock/gmock.h"
#include "tests/session/graphs.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::Pair;

TEST(WarmupTest, NoRequestInTheRangeNeedsAPlanOrMoreMemory) {
  const Graph graph = Heads();
  const Session session = CpuSession(graph, {.streams = 2});
  // These are 35 buckets, which is more than a session keeps otherwise.
  ASSERT_TRUE(Succeeds(session.Warmup({{"x", {1, 1, 16}}}, {{"x", {9, 40, 16}}})));
  const int64_t plans = session.plans_built();
  const int64_t temporaries = session.memory().temporaries;
  EXPECT_GT(temporaries, 0);
  const Session cold = CpuSession(graph, {.streams = 2});
  for (int batch : {1, 3, 7, 9}) {
    for (int seq = 1; seq <= 40; seq += 3) {
      const TensorMap inputs = HeadsInput(batch, seq);
      EXPECT_TRUE(SameBits(Must(session.Run(inputs)), Must(cold.Run(inputs))));
    }
  }
  EXPECT_GT(cold.plans_built(), 10);
  EXPECT_EQ(session.plans_built(), plans);
  EXPECT_EQ(session.memory().temporaries, temporaries);
}

TEST(WarmupTest, ALaterRangeDoesNotDisplaceAnEarlierOne) {
  const Session session = CpuSession(Heads());
  const int batches[] = {1, 2, 4, 8, 16, 32, 64, 128};
  for (int batch : batches) {
    ASSERT_TRUE(Succeeds(session.Warmup({{"x", {batch, 1, 16}}}, {{"x", {batch, 40, 16}}})));
  }
  const int64_t plans = session.plans_built();
  EXPECT_GT(plans, 50);
  for (int batch : batches) {
    for (int seq : {1, 2, 3, 7, 12, 20}) ASSERT_TRUE(session.Run(HeadsInput(batch, seq)).ok());
  }
  EXPECT_EQ(session.plans_built(), plans);
}

TEST(WarmupTest, SkipsCombinationsThatTheModelRefuses) {
  GraphBuilder g;
  g.Output("y", g.MatMul(g.Input("a", kFloat32, {2, "k"}), g.Input("b", kFloat32, {"n", 2})));
  const Session session = CpuSession(Must(g.Build()));
  const ShapeMap smallest = {{"a", {2, 1}}, {"b", {1, 2}}};
  EXPECT_TRUE(Succeeds(session.Warmup(smallest, {{"a", {2, 8}}, {"b", {8, 2}}})));
  EXPECT_TRUE(Fails(session.Warmup(smallest, {{"a", {2, 8}}, {"b", {9, 2}}}),
                    StatusCode::kInvalidArgument, "9"));
}

TEST(WarmupTest, BadRangesNameTheCause) {
  const Session session = CpuSession(Heads());
  const ShapeMap one = {{"x", {1, 4, 16}}};
  EXPECT_TRUE(Fails(session.Warmup(one, {}), StatusCode::kInvalidArgument,
                    "both a smallest and a largest"));
  EXPECT_TRUE(Fails(session.Warmup({}, {}), StatusCode::kInvalidArgument, "no fixed shape"));
  EXPECT_TRUE(Fails(session.Warmup(one, {{"x", {1, 3, 16}}}), StatusCode::kInvalidArgument,
                    "no shapes from"));
  EXPECT_TRUE(
      Fails(session.Warmup(one, {{"x", {1, 4, 17}}}), StatusCode::kInvalidArgument, "must be"));
  EXPECT_TRUE(Fails(session.Warmup(one, {{"X", {1, 4, 16}}}), StatusCode::kInvalidArgument,
                    R"(did you mean "x"?)"));
  EXPECT_TRUE(Fails(session.Warmup(one, {{"x", {99999, 99999, 16}}}), StatusCode::kInvalidArgument,
                    "narrow it"));
  EXPECT_TRUE(Succeeds(session.Warmup(one, one)));
  EXPECT_EQ(session.plans_built(), 1);
}

int64_t ThreadCount() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

TEST(SharingTest, SessionsUseOneSetOfThreadsAndArenasAndMayGoInAnyOrder) {
  const Graph small = Must(SmallGraph().Build());
  const TensorMap row = {{"x", RandomFloats({30, 4}, 2)}};
  const TensorMap expected = Must(CpuSession(small).Run(row));
  std::optional<Session> host = CpuSession(Heads(), {.streams = 2, .max_concurrent_runs = 1});
  const TensorMap heads = Must(host->Run(HeadsInput(4, 64)));
  const int64_t threads = ThreadCount();
  const int64_t arena = host->memory().temporaries;

  const Session guest = Must(Session::Create(small, {.streams = 2, .share_with = &*host}));
  EXPECT_EQ(guest.devices(), "cpu:0");
  EXPECT_TRUE(SameBits(Must(guest.Run(row)), expected));
  EXPECT_LE(ThreadCount(), threads);
  {
    const std::jthread other([&] {
      for (int i = 0; i < 20; ++i) EXPECT_TRUE(SameBits(Must(host->Run(HeadsInput(4, 64))), heads));
    });
    for (int i = 0; i < 200; ++i) EXPECT_TRUE(SameBits(Must(guest.RunAsync(row).Wait()), expected));
  }
  EXPECT_EQ(guest.memory().temporaries, arena);
  host.reset();
  EXPECT_TRUE(SameBits(Must(guest.Run(row)), expected));
}

TEST(SharingTest, WhatCannotBeSharedIsNamed) {
  const Graph graph = Heads();
  const Session host = CpuSession(graph, {.memory_limit = 100});
  const auto beside = [&](SessionOptions options) {
    options.share_with = &host;
    return Session::Create(graph, options);
  };
  EXPECT_TRUE(Fails(Must(beside({.devices = "cpu", .threads = 3})).Run(HeadsInput(2, 8)),
                    StatusCode::kResourceExhausted, "memory limit"));
  EXPECT_TRUE(
      Fails(beside({.devices = "cpu:1"}), StatusCode::kInvalidArgument, "`devices` differs"));
  EXPECT_TRUE(Fails(beside({.threads = 2}), StatusCode::kInvalidArgument, "`threads` differs"));
  EXPECT_TRUE(Fails(beside({.precision = Precision::kBFloat16}), StatusCode::kInvalidArgument,
                    "`precision` differs"));
  EXPECT_TRUE(Fails(beside({.streams = -1}), StatusCode::kInvalidArgument, "streams is -1"));
  EXPECT_TRUE(
      Fails(beside({.parallel = Parallel::kData}), StatusCode::kInvalidArgument, "one rank"));
  EXPECT_TRUE(Fails(PredictPlan(graph, {}, {.share_with = &host}, {}), StatusCode::kInvalidArgument,
                    "only Session::Create takes share_with"));
}

TEST(MemoryTest, CountsEachWeightOnceWithStateAndTheArena) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"n", 256});
  const Value total = g.State("total", RandomFloats({256}, 1));
  g.Assign(total, g.Tanh(total));
  const Value weights = g.Constant(RandomFloats({256, 256}, 2));
  g.Output("y", g.Softmax(g.MatMul(g.Softmax(g.Add(x, total)), weights)));
  const Session session = CpuSession(Must(g.Build()));
  EXPECT_THAT(session.memory(), FieldsAre(0, 1024, 0, 0));
  for (int64_t rows : {50, 60, 64}) Must(session.Run({{"x", RandomFloats({rows, 256}, 3)}}));
  const MemoryUsage usage = session.memory();
  // Packing may pad.
  EXPECT_GE(usage.constants, 256 * 1024);
  EXPECT_LT(usage.constants, 320 * 1024);
  EXPECT_EQ(usage.temporaries, Must(session.PlanForShapes({{"x", {64, 256}}})).arena_bytes());
  EXPECT_GT(usage.caches, 0);
  EXPECT_EQ(usage.total(), usage.constants + 1024 + usage.temporaries + usage.caches);
}

TEST(LogTest, TheSinkGetsEverythingAndStandardErrorNothing) {
  std::multimap<LogLevel, std::string> messages;
  const auto log = [&](LogLevel level, std::string_view text) { messages.emplace(level, text); };
  testing::internal::CaptureStderr();
  Must(CpuSession(Heads(), {.tuning_file = "absent.json", .log = log}).Run(HeadsInput(1, 4)));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_THAT(messages, ElementsAre(Pair(LogLevel::kInfo, HasSubstr("built a plan for cpu:0")),
                                    Pair(LogLevel::kWarning, HasSubstr("absent.json"))));
}

TEST(ProfileTest, AddsUpOperatorsStreamsAndOverlap) {
  using engine::Role;
  const std::vector<engine::TimedStep> steps = {
      {"MatMul", 0, 0, {}, Role::kCompute, 10, 50},
      {"Add", 0, 1, {}, Role::kCompute, 30, 60},
      {"AllReduce", 0, 2, {}, Role::kCommunication, 40, 90},
      {"MatMul", 0, 0, {}, Role::kCompute, 80, 110},
      // Another rank's work hides nothing of this one's, nor does a copy.
      {"Add", 1, 0, {}, Role::kCompute, 60, 61},
      {"Upload", 0, 3, {}, Role::kCopy, 60, 80}};
  Profile profile;
  for (int run = 0; run < 2; ++run) engine::AddRun(steps, profile);
  EXPECT_EQ(profile.runs, 2);
  EXPECT_EQ(profile.microseconds, 200);
  EXPECT_THAT(profile.operators,
              ElementsAre(FieldsAre("MatMul", 4, 140), FieldsAre("AllReduce", 2, 100),
                          FieldsAre("Add", 4, 62), FieldsAre("Upload", 2, 40)));
  ASSERT_EQ(profile.streams.size(), 5);
  EXPECT_THAT(profile.streams[2], FieldsAre(0, 2, "cpu:0", "communication", 100));
  EXPECT_DOUBLE_EQ(profile.busy_share(profile.streams[0]), 0.7);
  EXPECT_DOUBLE_EQ(profile.hidden_share(), 0.6);
}

TEST(ProfileTest, AddsUpNodesOverStepsAndRuns) {
  engine::NodeTimes times;
  times.Add({"a", "Conv", "", "first", 1, 10});
  times.Add({"b", "FusedPointwise", "Neg + Exp", "", 1, 15});
  times.Add({"a", "Conv", "", "second", 1, 20});
  times.Add({"b", "FusedPointwise", "Mul + Add", "", 1, 40});
  Profile profile;
  for (int run = 0; run < 2; ++run) times.AddTo(profile);
  EXPECT_THAT(profile.nodes, ElementsAre(FieldsAre("b", "FusedPointwise", "Mul + Add", "", 2, 80),
                                         FieldsAre("a", "Conv", "", "first", 4, 60),
                                         FieldsAre("b", "FusedPointwise", "Neg + Exp", "", 2, 30)));
}

TEST(ProfileTest, CoversEveryRankAndLeavesOutFailedRuns) {
  const Session session =
      Must(Session::Create(Heads(), {.devices = "cpu:0,cpu:1", .parallel = Parallel::kData}));
  Profile profile;
  Must(session.Run(HeadsInput(4, 8), {.profile = &profile}));
  EXPECT_FALSE(session.Run({}, {.profile = &profile}).ok());
  EXPECT_EQ(profile.runs, 1);
  EXPECT_EQ(profile.streams.front().rank, 0);
  EXPECT_EQ(profile.streams.back().device, "cpu:1");
  EXPECT_GT(profile.communication_microseconds, 0);
  for (const Profile::Stream& stream : profile.streams) EXPECT_LE(profile.busy_share(stream), 1);
}

}  // namespace
}  // namespace braid::test
