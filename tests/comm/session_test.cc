// Sessions whose ranks are processes. Each test runs as every rank of a job.

#include <csignal>
#include <latch>
#include <thread>

#include "braid/braid.h"
#include "tests/comm/job.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

// Long enough for a healthy rank on a busy machine.
constexpr std::chrono::seconds kTimeout(3);

// y = the sum over ranks of scale * x.
Graph ScaledSum(float scale = 1) {
  GraphBuilder g;
  g.Output("y", g.AllReduce(g.Mul(g.Input("x", kFloat32, {"n"}), g.Scalar(scale))));
  return Must(g.Build());
}

Graph Mlp() {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"rows", 256});
  const Value hidden = g.Relu(g.MatMul(x, g.Constant(RandomFloats({256, 384}, 1))));
  g.Output("y", g.Tanh(g.MatMul(hidden, g.Constant(RandomFloats({384, 256}, 2)))));
  return Must(g.Build());
}

TensorMap Filled(int64_t count, float value) {
  return {{"x", Floats({count}, std::vector(count, value))}};
}

StatusOr<Session> OnCpu(const Graph& graph, SessionOptions options = {}) {
  options.devices = "cpu";
  options.threads = 1;
  return Session::Create(graph, options);
}

void ExpectWorks(const Session& session) {
  EXPECT_EQ(ToVector(Must(session.Run(Filled(2, 1)))["y"]), std::vector<float>(2, session.ranks()));
}

TEST(SessionJobTest, AGraphThatNeverCommunicatesStaysAlone) {
  if (RanInJob(2)) return;
  // Loading MPI would fail.
  setenv("BRAID_MPI_MODULE", "/absent/module.so", 1);
  const Session session = Must(OnCpu(Mlp()));
  EXPECT_EQ(session.ranks(), 1);
  EXPECT_TRUE(Succeeds(session.Run({{"x", RandomFloats({2, 256}, 3)}})));
  EXPECT_TRUE(Fails(OnCpu(ScaledSum()), StatusCode::kUnavailable, "/absent/module.so"));
}

// The victim gets the signal in the midst of runs, and the others must end by themselves.
void Lose(int signal) {
  if (RanInJob(3, /*victim=*/1)) return;
  // Brings the processes together, however unevenly they started.
  Must(OnCpu(ScaledSum()));
  const Session session = Must(OnCpu(Mlp(), {.parallel = Parallel::kTensor, .timeout = kTimeout}));
  const TensorMap inputs = {{"x", RandomFloats({512, 256}, 3)}};
  ASSERT_TRUE(Succeeds(session.Run(inputs)));
  std::jthread assassin;
  Status status;
  for (int done = 0; status.ok(); ++done) {
    if (done == 2 && session.rank() == 1) assassin = std::jthread([=] { std::raise(signal); });
    status = session.Run(inputs).status();
  }
  // MPI may notice a death, but never a stop.
  const bool noticed = signal == SIGKILL && status.code() == StatusCode::kUnavailable;
  EXPECT_TRUE(noticed || Fails(status, StatusCode::kDeadlineExceeded, "timed out after 3 s"));
  EXPECT_TRUE(Fails(status, status.code(), "AllReduce"));
  EXPECT_TRUE(Fails(session.Run(inputs), StatusCode::kUnavailable, "AllReduce"));
}

TEST(SessionJobTest, AKilledRankFailsTheOthersNamingTheCollective) { Lose(SIGKILL); }
TEST(SessionJobTest, AStoppedRankFailsTheOthersNamingTheCollective) { Lose(SIGSTOP); }

TEST(SessionJobTest, AStepThatFailsOnOneRankFailsThatRunOnAll) {
  if (RanInJob(3)) return;
  GraphBuilder g;
  const Value table = g.Constant(Floats({3}, {1, 10, 100}));
  g.Output("y", g.AllReduce(g.Gather(table, g.Input("i", kInt64, {1}))));
  const Session session = Must(OnCpu(Must(g.Build())));
  const auto run = [&](int64_t index) { return session.Run({{"i", Int64s({1}, {index})}}); };
  const StatusOr<TensorMap> failed = run(session.rank() == 2 ? 7 : 0);
  for (const char* text : {"rank 2", "Gather", "AllReduce"}) {
    EXPECT_TRUE(Fails(failed, StatusCode::kOutOfRange, text));
  }
  EXPECT_EQ(ToVector(Must(run(session.rank()))["y"]), std::vector<float>{111});
}

TEST(SessionJobTest, EveryRankReportsDifferentModelsOrOptions) {
  if (RanInJob(3)) return;
  const bool odd = RankInJob() == 2;
  EXPECT_TRUE(
      Fails(OnCpu(ScaledSum(odd ? 2 : 3)), StatusCode::kFailedPrecondition, "different models"));
  EXPECT_TRUE(Fails(OnCpu(Mlp(), {.parallel = odd ? Parallel::kData : Parallel::kTensor}),
                    StatusCode::kFailedPrecondition, "different options"));
  ExpectWorks(Must(OnCpu(ScaledSum())));
}

TEST(SessionJobTest, EveryRankReportsDifferentShapesOrOneRanksBadInput) {
  if (RanInJob(3)) return;
  const Session session = Must(OnCpu(ScaledSum()));
  const bool odd = session.rank() == 1;
  EXPECT_TRUE(Fails(session.Run(Filled(odd ? 5 : 4, 1)), StatusCode::kFailedPrecondition,
                    "different shapes"));
  ExpectWorks(session);
  EXPECT_TRUE(
      Fails(session.Run(odd ? TensorMap() : Filled(4, 1)), StatusCode::kInvalidArgument, "\"x\""));
  ExpectWorks(session);
}

// The processes' threads may win in any order, but no run may return another request's data.
TEST(SessionJobTest, ConcurrentRunsAreRightOrSayThatTheyRaced) {
  if (RanInJob(2)) return;
  constexpr int kThreads = 4;
  constexpr int kRuns = 25;
  const Session session = Must(OnCpu(ScaledSum()));
  std::latch queued(kThreads);
  const auto call = [&](int thread) {
    for (int run = 0; run < kRuns; ++run) {
      // A run of each thread has the same number, until all are known to overlap.
      const float request = run == 0 ? 0 : thread * kRuns + run;
      const PendingRun pending = session.RunAsync(Filled(4096, request));
      if (run == 0) queued.arrive_and_wait();
      const StatusOr<TensorMap> outputs = pending.Wait();
      if (outputs.ok()) {
        EXPECT_EQ(ToVector((*outputs)["y"]), std::vector(4096, 2 * request));
      } else {
        EXPECT_TRUE(Fails(outputs, StatusCode::kFailedPrecondition, "raced"));
      }
    }
  };
  std::vector<std::jthread> threads(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) threads[thread] = std::jthread(call, thread);
  threads.clear();
  ExpectWorks(session);
}

TEST(SessionJobTest, TwoSessionsRunAtOnce) {
  if (RanInJob(2)) return;
  const Session sessions[] = {Must(OnCpu(ScaledSum())), Must(OnCpu(ScaledSum(5)))};
  const auto call = [](const Session& session, float expected) {
    for (int run = 0; run < 50; ++run) {
      EXPECT_EQ(ToVector(Must(session.Run(Filled(1, 1)))["y"])[0], expected);
    }
  };
  const std::jthread other(call, std::cref(sessions[0]), 2);
  call(sessions[1], 10);
}

}  // namespace
}  // namespace braid::test
