// Sessions whose ranks each have a host of their own, in the network that hosts.sh makes.

#include <sys/utsname.h>

#include <array>
#include <cstdlib>
#include <thread>

#include "absl/strings/str_cat.h"
#include "braid/braid.h"
#include "tests/comm/job.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kHosts = 3;
// Long enough for a healthy rank on a busy machine.
constexpr std::chrono::seconds kTimeout(3);

// Of rank 1's host.
void SetPort(const char* setting) {
  const std::string line = absl::StrCat("\"$TEST_HOSTS_SHELL\" --port 1 ", setting);
  ASSERT_EQ(std::system(line.c_str()), 0);  // NOLINT(bugprone-command-processor)
}

Session SumOverRanks(SessionOptions options = {}) {
  GraphBuilder g;
  g.Output("y", g.AllReduce(g.Input("x", kFloat32, {"n"})));
  options.devices = "cpu";
  options.threads = 1;
  return Must(Session::Create(Must(g.Build()), options));
}

TEST(HostsTest, ASplitModelGivesWhatOneDeviceDoes) {
  ASSERT_TRUE(UsesHosts());
  if (RanInJob(kHosts)) return;
  utsname host = {};
  uname(&host);
  EXPECT_EQ(host.nodename, absl::StrCat("host", RankInJob()));
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"rows", 256});
  const Value hidden = g.Relu(g.MatMul(x, g.Constant(RandomFloats({256, 384}, 1))));
  g.Output("y", g.MatMul(hidden, g.Constant(RandomFloats({384, 256}, 2))));
  const Graph graph = Must(g.Build());
  const TensorMap inputs = {{"x", RandomFloats({100, 256}, 3)}};
  const auto expected =
      ToVector(Must(Must(Session::Create(graph, {.devices = "cpu"})).Run(inputs))["y"]);
  for (const Parallel parallel : {Parallel::kTensor, Parallel::kData}) {
    const Session session = Must(Session::Create(graph, {.devices = "cpu", .parallel = parallel}));
    EXPECT_EQ(session.ranks(), kHosts);
    const auto y = ToVector(Must(session.Run(inputs))["y"]);
    ASSERT_EQ(y.size(), expected.size());
    // Sums of 384 terms of up to some 20, in another order.
    for (size_t i = 0; i < y.size(); ++i) ASSERT_NEAR(y[i], expected[i], 1e-3) << i;
  }
}

// Rank 1 loses its link while every rank has several runs in flight. The ranks must also exit
// without it.
void CutInMidRun(const char* setting) {
  ASSERT_TRUE(UsesHosts());
  if (RanInJob(kHosts, /*victim=*/-1, [] { SetPort("master switch up"); })) return;
  // Brings the processes together, however unevenly they started.
  SumOverRanks();
  const Session session = SumOverRanks({.timeout = kTimeout});
  constexpr int64_t kCount = 1 << 20;
  const TensorMap inputs = {{"x", Floats({kCount}, std::vector(kCount, 1.0F))}};
  const std::vector<float> sums(kCount, kHosts);
  std::array<PendingRun, 3> runs = {session.RunAsync(inputs), session.RunAsync(inputs),
                                    session.RunAsync(inputs)};
  std::jthread cutter;
  Clock::time_point last_success;
  Status status;
  size_t done = 0;
  for (; status.ok(); ++done) {
    if (done == 2 && session.rank() == 1) cutter = std::jthread(SetPort, setting);
    PendingRun& run = runs[done % runs.size()];
    const StatusOr<TensorMap> outputs = run.Wait();
    status = outputs.status();
    if (!status.ok()) continue;
    last_success = Clock::now();
    ASSERT_TRUE(ToVector((*outputs)["y"]) == sums);
    run = session.RunAsync(inputs);
  }
  EXPECT_EQ(cutter.joinable(), session.rank() == 1) << "a run failed before the cut";
  // MPI may notice, or a peer may say why it gave up.
  EXPECT_TRUE(status.code() == StatusCode::kUnavailable ||
              Fails(status, StatusCode::kDeadlineExceeded, "timed out after 3 s"))
      << status.message();
  for (size_t i = 0; i + 1 < runs.size(); ++i)
    EXPECT_FALSE(runs[(done + i) % runs.size()].Wait().ok());
  EXPECT_TRUE(Fails(session.Run(inputs), StatusCode::kUnavailable, ""));
  // They share one timeout, and do not each wait for another.
  EXPECT_LT(Clock::now() - last_success, 2 * kTimeout);
}

TEST(HostsTest, ALinkThatLosesItsCarrierFailsTheRunsInFlight) { CutInMidRun("down"); }
TEST(HostsTest, ALinkThatSilentlyDropsPacketsFailsTheRunsInFlight) { CutInMidRun("nomaster"); }

}  // namespace
}  // namespace braid::test
