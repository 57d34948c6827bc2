#include <atomic>
#include <latch>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "engine/execute/frame.h"
#include "engine/session/devices.h"
#include "engine/session/run_queue.h"
#include "tests/session/graphs.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

// Calls `work(i)` on `count` threads at once.
template <class Work>
void OnThreads(int count, const Work& work) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.emplace_back(work, i);
}

class ConcurrentRunsTest : public testing::TestWithParam<bool> {};

TEST_P(ConcurrentRunsTest, ManyThreadsWithManyShapesGetTheBitsOfASerialSession) {
  const Graph graph = Heads();
  const Session serial = CpuSession(graph, {.streams = 1});
  SessionOptions options{.streams = 3, .max_concurrent_runs = 3};
  if (GetParam()) options.memory_limit = Must(serial.PlanFor(HeadsInput(2, 32))).arena_bytes();
  std::vector<TensorMap> inputs;
  std::vector<TensorMap> expected;
  for (int i = 0; i < 8; ++i) {
    inputs.push_back(HeadsInput(1 + i % 2, 4 + 4 * i, i));
    expected.push_back(Must(serial.Run(inputs.back())));
  }
  const Session session = CpuSession(graph, options);
  OnThreads(6, [&](int caller) {
    for (int i = 0; i < 40; ++i) {
      const size_t which = (caller + 3 * i) % inputs.size();
      const StatusOr<TensorMap> outputs =
          i % 2 == 0 ? session.Run(inputs[which]) : session.RunAsync(inputs[which]).Wait();
      ASSERT_TRUE(Succeeds(outputs));
      EXPECT_TRUE(SameBits(*outputs, expected[which]));
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Limited, ConcurrentRunsTest, testing::Bool(),
                         testing::PrintToStringParamName());

TEST(ConcurrencyTest, AFaultFailsItsOwnRunOnly) {
  GraphBuilder g;
  g.Output("y", g.Gather(g.Constant(Floats({2}, {5, 6})), g.Input("i", kInt64, {1})));
  const Session session = CpuSession(Must(g.Build()));
  OnThreads(4, [&](int caller) {
    for (int i = 0; i < 200; ++i) {
      EXPECT_EQ(session.Run({{"i", Int64s({1}, {caller})}}).ok(), caller < 2);
    }
  });
}

TEST(FramePoolTest, TheLimitCoversAllFramesTogether) {
  constexpr int64_t kLimit = 4096;
  const auto device = Must(engine::OpenDevice(engine::LinkedBackends(), {}, {.threads = 1}));
  engine::FramePool pool(*device, 4, kLimit);
  std::atomic<int64_t> held = 0;
  std::atomic<int> leases = 0;
  OnThreads(6, [&](int caller) {
    for (int i = 0; i < 300; ++i) {
      const int64_t bytes = int64_t{512} * (1 + (caller + i) % 8);
      const engine::FramePool::Lease frame = pool.Acquire();
      EXPECT_LE(++leases, 4);
      ASSERT_TRUE(Succeeds(pool.Reserve(*frame, bytes)));
      EXPECT_GE(frame->arena_bytes, bytes);
      EXPECT_LE(held += frame->arena_bytes, kLimit);
      std::this_thread::yield();
      held -= frame->arena_bytes;
      --leases;
    }
  });
}

TEST(RunQueueTest, AnUrgentJobRunsWhileAllThreadsWaitForIt) {
  std::latch started(1);
  std::latch released(1);
  std::vector<int> order;
  {
    engine::RunQueue queue(1);
    EXPECT_TRUE(Succeeds(queue.Add([&] {
      started.count_down();
      released.wait();
      order.push_back(2);
    })));
    started.wait();
    const auto release = [&] {
      order.push_back(1);
      released.count_down();
    };
    EXPECT_TRUE(Succeeds(queue.Add(release, /*urgent=*/true)));
  }
  EXPECT_EQ(order, (std::vector{1, 2}));
}

TEST(RunAsyncTest, CallsBackOnceWithoutItsCallerAndFillsTheCallersBuffers) {
  const Session session = CpuSession(Heads());
  const TensorMap outputs = {{"y", RandomFloats({6, 32}, 1)}};
  std::latch called(1);
  std::latch released(1);
  const PendingRun run = session.RunAsync(
      HeadsInput(2, 3), {.outputs = outputs, .on_done = [&](const StatusOr<TensorMap>& result) {
                           EXPECT_EQ(Must(result)["y"].data(), outputs["y"].data());
                           called.count_down();
                           released.wait();
                         }});
  called.wait();
  EXPECT_FALSE(run.done());
  released.count_down();
  EXPECT_TRUE(SameBits(Must(run.Wait()), Must(session.Run(HeadsInput(2, 3)))));
  EXPECT_TRUE(run.done());
}

TEST(RunAsyncTest, ReportsAFailureBothWays) {
  const Session session = CpuSession(Heads());
  Status seen;
  const PendingRun run = session.RunAsync(
      {}, {.on_done = [&](const StatusOr<TensorMap>& result) { seen = result.status(); }});
  EXPECT_TRUE(Fails(run.Wait(), StatusCode::kInvalidArgument, "\"x\" is missing"));
  EXPECT_TRUE(Fails(seen, StatusCode::kInvalidArgument, "\"x\" is missing"));
}

TEST(RunAsyncTest, DestructionWaitsForRunsAndForThoseThatCallbacksAdd) {
  std::atomic<int> finished = 0;
  {
    const Session session = CpuSession(Heads(), {.max_concurrent_runs = 2});
    const auto count = [&](const StatusOr<TensorMap>& result) { finished += result.ok() ? 1 : 0; };
    const auto chain = [&session, count](const StatusOr<TensorMap>& /*result*/) {
      count(session.Run(HeadsInput(1, 2)));
      session.RunAsync(HeadsInput(1, 3), {.on_done = count});
    };
    for (int i = 0; i < 10; ++i) session.RunAsync(HeadsInput(1, 4), {.on_done = chain});
  }
  EXPECT_EQ(finished, 20);
}

TEST(RunAsyncTest, ACallbackMayHoldTheLastReferenceToItsSession) {
  auto session = std::make_shared<Session>(CpuSession(Heads(), {.max_concurrent_runs = 1}));
  const std::weak_ptr<Session> watched = session;
  std::latch dropped(1);
  const PendingRun first = session->RunAsync(
      HeadsInput(1, 4),
      {.on_done = [session, &dropped](const auto& /*result*/) { dropped.wait(); }});
  const PendingRun second = session->RunAsync(HeadsInput(1, 5));
  session = nullptr;
  dropped.count_down();
  EXPECT_TRUE(Succeeds(first.Wait()));
  EXPECT_TRUE(Succeeds(second.Wait()));
  EXPECT_TRUE(watched.expired());
}

}  // namespace
}  // namespace braid::test
