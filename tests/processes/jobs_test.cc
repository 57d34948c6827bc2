// Forks, deadlines and racing threads in ranks that are processes. Each test runs as every rank.

#include <chrono>
#include <latch>
#include <optional>
#include <stop_token>
#include <thread>
#include <utility>

#include "braid/braid.h"
#include "tests/comm/job.h"
#include "tests/processes/child.h"
#include "tests/processes/gate.h"
#include "tests/support/helpers.h"
#include "tests/training/models.h"

namespace braid::test {
namespace {

constexpr StatusCode kOutOfStep = StatusCode::kFailedPrecondition;

Graph Total(Gate* gate = nullptr) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"n"});
  g.Output("y", g.AllReduce(gate != nullptr ? gate->Apply(g, x) : x));
  return Must(g.Build());
}

Session OpenOnCpu(const Graph& graph) {
  return Must(Session::Create(graph, {.devices = "cpu", .threads = 1}));
}

float FirstOf(const StatusOr<TensorMap>& outputs) { return ToVector(Must(outputs)["y"])[0]; }

// Every rank must give the same number.
void ExpectMeets(const Session& session, float request) {
  EXPECT_EQ(FirstOf(session.Run(Repeated(2, request))),
            request * static_cast<float>(session.ranks()));
}

TEST(DevicesJobTest, ALoneProcessHasARankForEachListedDevice) {
  if (RanInJob(1)) return;
  const Session session = Must(Session::Create(Total(), {.devices = "cpu:0,cpu:1,cpu:2"}));
  EXPECT_EQ(session.devices(), "cpu:0,cpu:1,cpu:2");
  EXPECT_EQ(FirstOf(session.Run(Repeated(2, 1))), 3);
  const TrainOptions options{.session = {.devices = "cpu:0,cpu:1"}};
  EXPECT_EQ(Must(Trainer::Create(Classifier(), options)).ranks(), 2);
  EXPECT_TRUE(PassesInChild([] { ExpectMeets(OpenOnCpu(Total()), 1); }));
}

TEST(DevicesJobTest, ADeviceThatNoProcessWouldTakeIsAnError) {
  if (RanInJob(2)) return;
  EXPECT_TRUE(Fails(Session::Create(Total(), {.devices = "cpu:0,cpu:1,cpu:2"}),
                    StatusCode::kInvalidArgument, "names 3 devices, but this machine has 2"));
  ExpectMeets(Must(Session::Create(Total(), {.devices = "cpu:0,cpu:1"})), 1);
}

TEST(ForkJobTest, AChildOfARankWorksAloneAndExitsWithoutHarmingIt) {
  if (RanInJob(2)) return;
  Session session = OpenOnCpu(Total());
  ExpectMeets(session, 1);
  // Only one rank forks, so the child would wait in vain for the other.
  if (session.rank() == 0) {
    EXPECT_TRUE(PassesInChild([&] {
      EXPECT_TRUE(Fails(session.Run(Repeated(2, 1)), kOutOfStep, "fork()"));
      EXPECT_TRUE(Fails(Session::Create(Total(), {.devices = "cpu"}), kOutOfStep, "fork()"));
      session = OpenOnCpu(Classifier());
      EXPECT_TRUE(Succeeds(session.Run(Batch(2, 0))));
    }));
  }
  ExpectMeets(session, 2);
  ExpectMeets(OpenOnCpu(Total()), 3);
}

TEST(DeadlineJobTest, RunsThatEndBeforeAnotherRankComesFailThereTooAndLaterOnesMeet) {
  if (RanInJob(3)) return;
  const Session session = OpenOnCpu(Total());
  const Session barrier = OpenOnCpu(Total());
  const auto soon = [] { return std::chrono::steady_clock::now() + std::chrono::milliseconds(30); };
  if (session.rank() == 1) {
    const std::stop_source source;
    // The first waits for the other ranks, and the next two for their turns.
    const PendingRun first = session.RunAsync(Repeated(2, 1), {.stop = source.get_token()});
    const PendingRun second = session.RunAsync(Repeated(2, 2), {.deadline = soon()});
    EXPECT_TRUE(Fails(session.Run(Repeated(2, 3), {.deadline = soon()}),
                      StatusCode::kDeadlineExceeded, "timeout"));
    EXPECT_TRUE(Fails(second.Wait(), StatusCode::kDeadlineExceeded, "timeout"));
    source.request_stop();
    EXPECT_TRUE(Fails(first.Wait(), StatusCode::kCancelled, "cancelled"));
    // This one waits behind their refusals.
    EXPECT_TRUE(Fails(session.Run(Repeated(2, 4), {.deadline = soon()}),
                      StatusCode::kDeadlineExceeded, "timeout"));
  }
  ExpectMeets(barrier, 0);
  for (int request = 1; request <= 4 && session.rank() != 1; ++request) {
    const std::stop_source unused;
    const RunOptions options{.stop = session.rank() == 2 ? unused.get_token() : std::stop_token()};
    const Status status = session.Run(Repeated(2, static_cast<float>(request)), options).status();
    EXPECT_TRUE(Fails(status, status.code(), "rank 1 failed: the run"));
  }
  ExpectMeets(session, 5);
  const auto late = std::chrono::steady_clock::now() + std::chrono::hours(1);
  EXPECT_EQ(FirstOf(session.Run(Repeated(2, 6), {.deadline = late})), 18);
}

TEST(DeadlineJobTest, DestructionDoesNotWaitForARankThatNeverComes) {
  if (RanInJob(2)) return;
  const Session barrier = OpenOnCpu(Total());
  Session session = OpenOnCpu(Total());
  if (barrier.rank() == 0) {
    const Session dropped = std::move(session);
    const auto soon = std::chrono::steady_clock::now() + std::chrono::milliseconds(30);
    EXPECT_TRUE(Fails(dropped.Run(Repeated(2, 1), {.deadline = soon}),
                      StatusCode::kDeadlineExceeded, "timeout"));
  }
  ExpectMeets(barrier, 0);
}

TEST(RaceJobTest, RequestsThatCrossFailOnEveryRank) {
  if (RanInJob(2)) return;
  Gate gate;
  const Session session = OpenOnCpu(Total(&gate));
  const float own = session.rank() == 0 ? -1 : -2;
  // Each rank starts another request first, and the second thread comes while that is computing.
  std::jthread first(
      [&] { EXPECT_TRUE(Fails(session.Run(Repeated(2, own)), kOutOfStep, "raced")); });
  gate.AwaitArrival();
  std::jthread([&] {
    const PendingRun second = session.RunAsync(Repeated(2, -3 - own));
    gate.Open();
    EXPECT_TRUE(Fails(second.Wait(), kOutOfStep, "raced"));
  }).join();
  first.join();
  // The threads that are left may be different ones in each process. The main thread is the same.
  std::jthread([&] {
    EXPECT_TRUE(Fails(session.Run(Repeated(2, 1)), kOutOfStep, "raced"));
  }).join();
  ExpectMeets(session, 7);
}

TEST(RaceJobTest, CallsInAFixedOrderMeetFromAnyThread) {
  if (RanInJob(2)) return;
  const Session session = OpenOnCpu(Total());
  for (int request = 0; request < 12; ++request) {
    const auto call = [&] { ExpectMeets(session, static_cast<float>(request)); };
    (request + session.rank()) % 3 == 0 ? call() : std::jthread(call).join();
  }
  std::jthread([&] {
    const PendingRun first = session.RunAsync(Repeated(2, 1));
    const PendingRun second = session.RunAsync(Repeated(2, 2));
    ExpectMeets(session, 3);
    EXPECT_EQ(FirstOf(first.Wait()) + 10 * FirstOf(second.Wait()), 42);
  }).join();
}

TEST(RaceJobTest, CallbacksMayAddRunsBehindThoseOfTheMainThread) {
  if (RanInJob(2)) return;
  Gate gate;
  const Session session = OpenOnCpu(Total(&gate));
  std::latch queued(1);
  std::optional<PendingRun> third;
  const PendingRun first =
      session.RunAsync(Repeated(2, 1), {.on_done = [&](const auto& /*result*/) {
                         queued.wait();
                         third = session.RunAsync(Repeated(2, 3));
                         gate.Open();
                       }});
  const PendingRun second = session.RunAsync(Repeated(2, -2));
  queued.count_down();
  EXPECT_EQ(FirstOf(first.Wait()), 2);
  EXPECT_EQ(FirstOf(second.Wait()), -4);
  EXPECT_EQ(FirstOf(third->Wait()), 6);
}

TEST(RaceJobTest, StepsOfDifferentBatchesDoNotMix) {
  if (RanInJob(2)) return;
  const TrainOptions options{.session = {.devices = "cpu", .threads = 1}};
  Trainer trainer = Must(Trainer::Create(Classifier(), options));
  Trainer expected = Must(Trainer::Create(Classifier(), options));
  const double loss = Must(expected.Step(Batch(4, 7))).loss;
  // As when threads take a lock of their own in different orders.
  std::jthread([&] {
    EXPECT_TRUE(Fails(trainer.Step(Batch(4, trainer.rank())), kOutOfStep, "different inputs"));
    EXPECT_EQ(Must(trainer.Step(Batch(4, 7))).loss, loss);
  }).join();
  EXPECT_EQ(trainer.steps(), 1);
}

// The first session starts MPI, so the two calls all but surely overlap.
TEST(RaceJobTest, SessionsThatThreadsCreateAtOnceAreRefusedOrTheirOwn) {
  if (RanInJob(2)) return;
  std::latch ready(2);
  const auto create = [&](float request) {
    ready.arrive_and_wait();
    const StatusOr<Session> session = Session::Create(Total(), {.devices = "cpu", .threads = 1});
    if (session.ok()) return ExpectMeets(*session, request);
    EXPECT_TRUE(Fails(session, kOutOfStep, "raced to create"));
  };
  const std::jthread other(create, 1);
  create(2);
}

}  // namespace
}  // namespace braid::test
