// Whole graphs on several GPUs, real or modelled, through the public API.

#include <gmock/gmock.h>

#include <algorithm>
#include <thread>

#include "tests/comm/nccl/gpus.h"
#include "tests/comm/nccl/sessions.h"
#include "tests/ranks/models.h"

namespace braid::test {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;

// A plan's second run is the one that could be captured, and its third the one replayed.
constexpr int kRuns = 3;

class NcclSessionTest : public testing::TestWithParam<int> {
 protected:
  const int ranks_ = std::max(GetParam(), 2);
  const Gpus gpus_ = OpenGpus(ranks_);
};

TEST_P(NcclSessionTest, EveryCollectiveBetweenKernels) {
  const int n = ranks_;
  GraphBuilder g;
  const Value x = g.Op("Neg", {g.Input("x", kFloat32, {n, n})});
  const auto output = [&](const char* name, Value y) { g.Output(name, g.Op("Neg", {y})); };
  output("sum", g.AllReduce(x));
  output("least", g.AllReduce(x, Reduction::kMax));
  output("gathered", g.AllGather(x));
  output("columns", g.ReduceScatter(x, Reduction::kSum, 1));
  output("last", g.Broadcast(x, n - 1));
  output("dealt", g.AllToAll(x));
  output("sent", g.Recv(g.Send(x, 0, n - 1)));
  const Session session = Must(Session::Create(Must(g.Build()), OnGpus(n)));

  for (int run = 0; run < kRuns; ++run) {
    const auto at = [&](int rank, int index) { return 1000.0F * run + 100.0F * rank + index; };
    const auto sum_at = [&](int index) { return (at(0, index) + at(n - 1, index)) * n / 2; };
    const auto list = [](int count, const auto& element) {
      std::vector<float> values(count);
      for (int i = 0; i < count; ++i) values[i] = element(i);
      return values;
    };
    const auto of = [&](int rank) { return list(n * n, [&](int i) { return at(rank, i); }); };
    std::vector<TensorMap> inputs(n);
    for (int rank = 0; rank < n; ++rank) inputs[rank].Set("x", Floats({n, n}, of(rank)));
    const std::vector<TensorMap> outputs = Must(session.RunEach(inputs));
    for (int rank = 0; rank < n; ++rank) {
      const auto got = [&](const char* name) { return ToVector(outputs[rank][name]); };
      EXPECT_EQ(got("sum"), list(n * n, sum_at));
      EXPECT_EQ(got("least"), of(0));
      EXPECT_EQ(got("gathered"),
                list(n * n * n, [&](int i) { return at(i / n / n, i % (n * n)); }));
      EXPECT_EQ(got("columns"), list(n, [&](int row) { return sum_at(row * n + rank); }));
      EXPECT_EQ(got("last"), of(n - 1));
      EXPECT_EQ(got("dealt"), list(n * n, [&](int i) { return at(i / n, rank * n + i % n); }));
    }
    EXPECT_EQ(ToVector(outputs[n - 1]["sent"]), of(0));
  }
}

TEST_P(NcclSessionTest, ASplitMlpMatchesTheCpu) {
  const Graph graph = Mlp(128, 48);
  const Session whole = Must(Session::Create(graph, {.devices = "cpu"}));
  for (const Parallel parallel : kEverySplit) {
    const Session split = Must(Session::Create(graph, OnGpus(ranks_, parallel)));
    // Fewer rows than ranks, uneven shares, and enough to be cut into chunks.
    for (const int64_t batch : {1, 3, 7, 7, 7, 600}) {
      const TensorMap inputs = {{"x", RandomFloats({batch, 128}, batch)}};
      EXPECT_THAT(ToVector(Must(split.Run(inputs))["y"]),
                  Pointwise(FloatNear(1e-4), ToVector(Must(whole.Run(inputs))["y"])))
          << "batch " << batch;
    }
  }
}

TEST_P(NcclSessionTest, EverySplitOfALoopAndOfNmsMatchesTheCpu) {
  ExpectSplitsMatchOneDevice(OnGpus(ranks_));
}

TEST_P(NcclSessionTest, BadDataOnOneRankFailsOnlyThatRun) {
  GraphBuilder g;
  const Value table = g.Constant(Floats({2}, {10, 20}));
  g.Output("y", g.AllReduce(g.Gather(table, g.Input("i", kInt64, {1}))));
  const Session session = Must(Session::Create(Must(g.Build()), OnGpus(ranks_)));
  std::vector<TensorMap> inputs(ranks_, {{"i", Int64s({1}, {1})}});
  inputs.back().Set("i", Int64s({1}, {2}));
  EXPECT_TRUE(Fails(session.RunEach(inputs), StatusCode::kOutOfRange, "an index is out of range"));
  EXPECT_THAT(ToVector(Must(session.Run(inputs[0]))["y"]), ElementsAre(20 * ranks_));
}

TEST_P(NcclSessionTest, ConcurrentRunsKeepTheirOwnSums) {
  GraphBuilder g;
  g.Output("y", g.AllReduce(g.Input("x", kFloat32, {"n"})));
  const Session session = Must(Session::Create(Must(g.Build()), OnGpus(ranks_)));
  std::vector<std::jthread> callers;
  for (int size = 1; size <= 3; ++size) {
    callers.emplace_back([&, size] {
      const TensorMap inputs = {{"x", Floats({size}, std::vector<float>(size, size))}};
      for (int run = 0; run < kRuns; ++run) {
        EXPECT_EQ(ToVector(Must(session.Run(inputs))["y"]),
                  std::vector<float>(size, size * ranks_));
      }
    });
  }
}

TEST_P(NcclSessionTest, SessionsOnTheSameGpusMayRace) {
  GraphBuilder g;
  const Value sum = g.AllReduce(g.Input("x", kFloat32, {"n"}));
  g.Output("y", g.AllReduce(g.Relu(sum)));
  const Graph graph = Must(g.Build());
  std::vector<std::jthread> callers;
  for (int caller = 1; caller <= 3; ++caller) {
    callers.emplace_back([&, caller] {
      const Session session = Must(Session::Create(graph, OnGpus(ranks_)));
      // Growing shapes plan, allocate and free while the others run.
      for (int size = 1; size < 5000; size *= 2) {
        const TensorMap inputs = {{"x", Floats({size}, std::vector<float>(size, caller))}};
        EXPECT_EQ(ToVector(Must(session.Run(inputs))["y"]),
                  std::vector<float>(size, caller * ranks_ * ranks_));
      }
    });
  }
}

std::vector<int> SeveralRanks() {
  std::vector<int> sizes = TransportUnderTest().sizes;
  if (sizes.size() > 1) std::erase(sizes, 1);
  return sizes;
}

INSTANTIATE_TEST_SUITE_P(, NcclSessionTest, testing::ValuesIn(SeveralRanks()),
                         testing::PrintToStringParamName());

// Values cross in both directions.
void ExpectPinnedNodesToWork(const std::string& first, const std::string& second, bool fallback) {
  GraphBuilder g;
  const Value a = g.Pin(g.Relu(g.Input("x", kFloat32, {3})), first);
  const Value b = g.Pin(g.Mul(a, a), second);
  g.Output("y", g.Pin(g.Sub(b, a), first));
  const Session session = Must(
      Session::Create(Must(g.Build()), {.devices = first + "," + second, .fallback = fallback}));
  for (int run = 0; run < kRuns; ++run) {
    const TensorMap outputs = Must(session.Run({{"x", Floats({3}, {-1, 3, 4.0F + run})}}));
    EXPECT_THAT(ToVector(outputs["y"]), ElementsAre(0, 6, (4 + run) * (3 + run)));
  }
}

TEST(NcclPinTest, OnTwoGpus) {
  const Gpus gpus = OpenGpus(2);
  if (!IsSkipped()) ExpectPinnedNodesToWork("cuda:0", "cuda:1", false);
}

TEST(NcclPinTest, OnACpuAndAGpuThroughTheHost) {
  const Gpus gpus = OpenGpus(1);
  if (IsSkipped()) return;
  ExpectPinnedNodesToWork("cpu:0", "cuda:0", true);
  ExpectPinnedNodesToWork("cuda:0", "cpu:0", true);
}

}  // namespace
}  // namespace braid::test
