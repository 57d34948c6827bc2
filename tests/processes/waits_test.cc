// Every wait of a run ends with the run, while whatever it waits for still goes on.

#include <chrono>
#include <latch>
#include <memory>
#include <stop_token>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

#include "braid/braid.h"
#include "tests/processes/gate.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

constexpr std::chrono::milliseconds kBrief(30);

std::chrono::steady_clock::time_point Soon() { return std::chrono::steady_clock::now() + kBrief; }

enum Obstacle { kFrame, kWorker, kMemory, kPlanning, kState, kRanks, kSegments, kObstacles };
enum Limit { kDeadline, kStop, kTimeout, kLimits };

// Gives the negated input. With kState it also counts its runs.
Graph Gated(Gate& gate, Obstacle obstacle) {
  GraphBuilder g;
  Value x = g.Input("x", kFloat32, {"n"});
  if (obstacle == kSegments) x = g.Op("Compress", {x, g.Op("Equal", {x, x})}, {{"axis", 0}});
  x = g.Op("Neg", {gate.Apply(g, x)});
  g.Output("y", obstacle == kRanks ? g.AllReduce(x, Reduction::kMax) : x);
  if (obstacle == kMemory) g.Output("z", g.Softmax(g.Softmax(g.Softmax(x))));
  if (obstacle == kState) {
    const Value runs = g.State("runs", Floats({}, {0}));
    g.Assign(runs, g.Add(runs, g.Scalar(1)));
    g.Output("runs", runs);
  }
  return Must(g.Build());
}

Session OpenWith(const Graph& graph, Obstacle obstacle, Limit limit = kDeadline) {
  SessionOptions options{.devices = obstacle == kRanks ? "cpu:0,cpu:1" : "cpu",
                         .threads = obstacle == kWorker ? 1 : 2,
                         .streams = 1};
  if (obstacle == kFrame || obstacle == kSegments) options.max_concurrent_runs = 1;
  if (obstacle == kMemory) {
    options.memory_limit =
        Must(Must(Session::Create(graph, options)).PlanFor(Repeated(1024, 1))).arena_bytes();
    EXPECT_GT(options.memory_limit, 0);
  }
  if (limit == kTimeout) options.timeout = kBrief;
  return Must(Session::Create(graph, options));
}

class WaitTest : public testing::TestWithParam<std::tuple<int, int, bool>> {};

TEST_P(WaitTest, EndsWhileTheRunAheadGoesOn) {
  const auto obstacle = static_cast<Obstacle>(std::get<0>(GetParam()));
  const auto limit = static_cast<Limit>(std::get<1>(GetParam()));
  const bool async = std::get<2>(GetParam());
  Gate gate;
  const Session session = OpenWith(Gated(gate, obstacle), obstacle, limit);
  const TensorMap held =
      obstacle == kPlanning ? Repeated(Gate::kHeldExtent, 1) : Repeated(1024, -1);
  Status ahead;
  std::jthread first([&] {
    // On a busy machine the timeout may end it before the gate.
    while (!gate.reached()) ahead = session.Run(held).status();
  });
  gate.AwaitArrival();

  const std::stop_source source;
  RunOptions options;
  if (limit == kDeadline) options.deadline = Soon();
  if (limit == kStop) options.stop = source.get_token();
  // The outcome is the same whenever the request comes, but a later one finds the run waiting.
  const std::jthread stopper([&] {
    std::this_thread::sleep_for(kBrief);
    source.request_stop();
  });
  const TensorMap inputs = Repeated(1024, 5);
  Status called_with;
  const auto note = [&](const StatusOr<TensorMap>& result) { called_with = result.status(); };
  const StatusOr<TensorMap> result =
      async ? session
                  .RunAsync(inputs,
                            {.on_done = note, .stop = options.stop, .deadline = options.deadline})
                  .Wait()
            : session.Run(inputs, options);
  const StatusCode code = limit == kStop ? StatusCode::kCancelled : StatusCode::kDeadlineExceeded;
  EXPECT_TRUE(Fails(result, code, "the run"));
  EXPECT_EQ(called_with.code(), async ? code : StatusCode::kOk);

  gate.Open();
  first.join();
  if (limit == kTimeout) return;
  EXPECT_TRUE(Succeeds(ahead));
  const TensorMap after = Must(session.Run(inputs));
  EXPECT_EQ(ToVector(after["y"]), std::vector<float>(1024, -5));
  if (obstacle == kState) {
    EXPECT_EQ(ToVector(after["runs"]), std::vector<float>{1});
  }
}

std::string NameOf(const testing::TestParamInfo<WaitTest::ParamType>& info) {
  constexpr const char* kObstacleNames[] = {"Frame", "Worker", "Memory",  "Planning",
                                            "State", "Ranks",  "Segments"};
  constexpr const char* kLimitNames[] = {"Deadline", "Stop", "Timeout"};
  return std::string(kObstacleNames[std::get<0>(info.param)]) +
         kLimitNames[std::get<1>(info.param)] + (std::get<2>(info.param) ? "Async" : "");
}

INSTANTIATE_TEST_SUITE_P(All, WaitTest,
                         testing::Combine(testing::Range<int>(0, kObstacles),
                                          testing::Range<int>(0, kLimits), testing::Bool()),
                         NameOf);

TEST(QueueTest, RunsLeaveFromItsMiddleAndTheRestKeepTheirOrder) {
  for (const Obstacle obstacle : {kFrame, kState, kRanks}) {
    Gate gate;
    const Session session = OpenWith(Gated(gate, obstacle), obstacle);
    const PendingRun ahead = session.RunAsync(Repeated(2, -1));
    gate.AwaitArrival();
    const std::stop_source source;
    std::vector<PendingRun> runs;
    std::vector<int> order;
    for (int i = 0; i < 30; ++i) {
      AsyncOptions options{.deadline = std::chrono::steady_clock::time_point::max()};
      if (i % 3 == 0) options.on_done = [&, i](const auto& /*result*/) { order.push_back(i); };
      if (i % 3 == 1) options.deadline = Soon();
      if (i % 3 == 2) options.stop = source.get_token();
      runs.push_back(session.RunAsync(Repeated(2, static_cast<float>(i)), options));
    }
    for (int i = 1; i < 30; i += 3) {
      EXPECT_TRUE(Fails(runs[i].Wait(), StatusCode::kDeadlineExceeded, "timeout"));
    }
    source.request_stop();
    for (int i = 2; i < 30; i += 3) {
      EXPECT_TRUE(Fails(runs[i].Wait(), StatusCode::kCancelled, "cancelled"));
    }
    // A call that blocks does not have to do those before it.
    EXPECT_TRUE(Fails(session.Run(Repeated(2, 1), {.deadline = Soon()}),
                      StatusCode::kDeadlineExceeded, "timeout"));
    EXPECT_FALSE(ahead.done() || runs[0].done());
    gate.Open();
    for (int i = 0; i < 10; ++i) {
      const TensorMap outputs = Must(runs[3 * static_cast<size_t>(i)].Wait());
      EXPECT_EQ(ToVector(outputs["y"])[0], -3 * i);
      if (obstacle == kState) {
        EXPECT_EQ(ToVector(outputs["runs"])[0], i + 1);
      }
    }
    EXPECT_EQ(order, (std::vector{0, 3, 6, 9, 12, 15, 18, 21, 24, 27}));
  }
}

TEST(QueueTest, ARunEndsBehindACallbackThatBlocks) {
  Gate gate;
  std::latch called(1);
  std::latch released(1);
  const Session session = OpenWith(Gated(gate, kFrame), kFrame);
  session.RunAsync(Repeated(2, 1), {.on_done = [&](const auto& /*result*/) {
                     called.count_down();
                     released.wait();
                   }});
  called.wait();
  EXPECT_TRUE(Fails(session.RunAsync(Repeated(2, 1), {.deadline = Soon()}).Wait(),
                    StatusCode::kDeadlineExceeded, "timeout"));
  released.count_down();
}

TEST(QueueTest, NorDoesThatOfARunWhichEndedHoldUpAnother) {
  Gate gate;
  std::latch called(1);
  std::latch released(1);
  const Session session = OpenWith(Gated(gate, kFrame), kFrame);
  session.RunAsync(Repeated(2, -1));
  gate.AwaitArrival();
  const auto block = [&](const auto& /*result*/) {
    called.count_down();
    released.wait();
  };
  session.RunAsync(Repeated(2, 1), {.on_done = block, .deadline = Soon()});
  called.wait();
  EXPECT_TRUE(Fails(session.RunAsync(Repeated(2, 1), {.deadline = Soon()}).Wait(),
                    StatusCode::kDeadlineExceeded, "timeout"));
  released.count_down();
  gate.Open();
}

TEST(QueueTest, TheCallbackOfARunThatEndedMayDestroyItsSession) {
  for (const Obstacle obstacle : {kFrame, kState}) {
    Gate gate;
    auto session = std::make_shared<Session>(OpenWith(Gated(gate, obstacle), obstacle));
    const std::weak_ptr<Session> watched = session;
    const PendingRun ahead = session->RunAsync(Repeated(2, -1));
    gate.AwaitArrival();
    const std::stop_source source;
    const PendingRun ended = session->RunAsync(
        Repeated(2, 1), {.on_done = [session, &gate](const auto& /*result*/) { gate.Open(); },
                         .stop = source.get_token()});
    const PendingRun behind = session->RunAsync(Repeated(2, 1));
    session = nullptr;
    source.request_stop();
    EXPECT_TRUE(Fails(ended.Wait(), StatusCode::kCancelled, "cancelled"));
    EXPECT_TRUE(watched.expired());
    EXPECT_TRUE(Succeeds(ahead.Wait()));
    EXPECT_TRUE(Succeeds(behind.Wait()));
  }
}

}  // namespace
}  // namespace braid::test
