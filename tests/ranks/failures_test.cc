// What goes wrong between ranks, and runs that overlap or overstay.

#include <atomic>
#include <latch>
#include <thread>

#include "engine/api/access.h"
#include "engine/distributed/session.h"
#include "gmock/gmock.h"
#include "tests/ranks/sessions.h"

namespace braid::test {
namespace {

using ::testing::HasSubstr;
using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)
using List = std::vector<float>;

// Adds the entry at each rank's index to a total that it keeps.
Graph Lookup() {
  return GraphOf(
      {"n"},
      [](GraphBuilder& g, Value x) {
        const Value total = g.State("total", Floats({}, {0}));
        const Value found =
            g.Op("ReduceSum", {g.Gather(g.Constant(Floats({2}, {1, 10})), x)}, {{"keepdims", 0}});
        const Value next = g.Add(total, g.AllReduce(found));
        g.Assign(total, next);
        return next;
      },
      kInt64);
}

TEST(RankFailureTest, AStepThatFailsOnOneRankFailsTheRunOnAllAndNothingElse) {
  const Session session = Must(Session::Create(Lookup(), OnCpus(3)));
  const auto run = [&](int64_t last) {
    return session.RunEach(AsInputs({Int64s({1}, {0}), Int64s({1}, {0}), Int64s({1}, {last})}));
  };
  const Status status = run(7).status();
  EXPECT_TRUE(Fails(status, StatusCode::kOutOfRange, "rank 2 failed before node \"AllReduce_2\""));
  EXPECT_THAT(status.message(), HasSubstr("(Gather) on [2], [1]: an index is out of range"));
  for (const TensorMap& outputs : Must(run(1))) EXPECT_EQ(ToVector(outputs["y"]), List{12});
}

TEST(RankFailureTest, BadOrDifferentInputsStopTheRunBeforeItCommunicates) {
  const Session session = Must(Session::Create(Lookup(), OnCpus(2)));
  const Tensor one = Int64s({1}, {1});
  EXPECT_TRUE(Fails(session.RunEach(AsInputs({one, Int64s({2}, {0, 0})})),
                    StatusCode::kFailedPrecondition,
                    "ranks 0 and 1 were given inputs of different shapes"));
  EXPECT_TRUE(Fails(session.RunEach(AsInputs({one, Floats({1}, {0})})),
                    StatusCode::kInvalidArgument, "rank 1 failed: input \"x\" is float32"));
  EXPECT_TRUE(Fails(session.RunEach(AsInputs({one})), StatusCode::kInvalidArgument, "has 2 ranks"));
  EXPECT_EQ(ToVector(Must(session.Run({{"x", one}}))["y"]), List{20});
}

TEST(RankFailureTest, PlansThatDifferAreCaughtByTheVerifier) {
  // The input's elements settle how much each rank would reduce.
  const Graph graph = GraphOf(
      {1}, [](GraphBuilder& g, Value x) { return g.AllReduce(g.Op("Expand", {g.Scalar(1), x})); },
      kInt64);
  const Session session = Must(Session::Create(graph, OnCpus(2)));
  const Status status = session.RunEach(AsInputs({Int64s({1}, {3}), Int64s({1}, {4})})).status();
  EXPECT_TRUE(
      Fails(status, StatusCode::kFailedPrecondition, "of 3 float32 [3], sum) on rank 0 meets"));
  EXPECT_EQ(ToVector(Must(session.Run({{"x", Int64s({1}, {2})}}))["y"]), (List{2, 2}));
}

TEST(RankFailureTest, SoAreEqualCountsInDifferentShapes) {
  const Graph graph = GraphOf({6}, [](GraphBuilder& g, Value x) {
    const Value shape = g.Gather(g.Constant(Int64s({2, 2}, {2, 3, 3, 2})), g.Rank());
    return g.AllReduce(g.Op("Reshape", {x, shape}));
  });
  EXPECT_TRUE(Fails(Must(Session::Create(graph, OnCpus(2))).Run({{"x", RandomFloats({6}, 1)}}),
                    StatusCode::kFailedPrecondition, "[3, 2]"));
}

TEST(RankFailureTest, TheFirstCauseIsNamedThoughItsGarbageWasSentOn) {
  const Graph graph = GraphOf(
      {1},
      [](GraphBuilder& g, Value x) {
        const Value back = g.Recv(g.Send(g.Recv(g.Send(x, 0, 1)), 1, 0));
        const Value found = g.Gather(g.Ints({1, 2}), back);
        const Value sent = g.Recv(g.Send(found, 0, 2));
        return g.Div(x, g.Sub(sent, sent));
      },
      kInt64);
  EXPECT_TRUE(Fails(Must(Session::Create(graph, OnCpus(3))).Run({{"x", Int64s({1}, {9})}}),
                    StatusCode::kOutOfRange, "(Gather)"));
}

// Arrives at its collectives only once `other` has given up on one.
class Late final : public engine::Communicator {
 public:
  Late(std::unique_ptr<Communicator> inner, std::latch& other)
      : inner_(std::move(inner)), other_(other) {}

  engine::Share share() const override { return inner_->share(); }
  bool on_host() const override { return true; }
  void Abort(const absl::Status& why) override { inner_->Abort(why); }

  absl::Status Launch(engine::Context& context, const engine::Collective& collective,
                      const std::byte* in, std::byte* out, std::string_view label) override {
    if (share().rank == 1) other_.wait();
    absl::Status status = inner_->Launch(context, collective, in, out, label);
    if (share().rank == 0) other_.count_down();
    return status;
  }

 private:
  const std::unique_ptr<Communicator> inner_;
  std::latch& other_;
};

TEST(RankFailureTest, AStalledRankEndsTheSessionWithTheCollectivesName) {
  std::latch gave_up(1);
  engine::Transports transports = engine::LinkedTransports();
  transports.local = [&, local = transports.local](int ranks, engine::Timeout timeout) {
    engine::Communicators ends = Must(local(ranks, timeout));
    for (auto& end : ends) end = std::make_unique<Late>(std::move(end), gave_up);
    return absl::StatusOr<engine::Communicators>(std::move(ends));
  };
  const Graph graph = Lookup();
  const auto session =
      Must(engine::Session::Create(engine::Access::Source(graph), OnCpus(2, {.timeout = 50ms}),
                                   engine::LinkedBackends(), transports));
  const TensorMap inputs = {{"x", Int64s({1}, {0})}};
  EXPECT_TRUE(Fails(session->Run(inputs), StatusCode::kDeadlineExceeded,
                    "node \"AllReduce_2\" (AllReduce)"));
  EXPECT_TRUE(Fails(session->Run(inputs), StatusCode::kUnavailable, "the session ended"));
}

TEST(RankConcurrencyTest, ConcurrentRunsCannotMixTheirCollectives) {
  const Graph graph = GraphOf({"n"}, [](GraphBuilder& g, Value x) {
    return g.Sub(g.AllReduce(x), g.Broadcast(g.Op("Neg", {x}), 2));
  });
  const Session session = Must(Session::Create(graph, OnCpus(3, {.threads = 2, .streams = 2})));
  std::atomic<int> right = 0;
  const auto call = [&](int caller) {
    for (int run = 0; run < 50; ++run) {
      const auto value = static_cast<float>(100 * caller + run);
      const int64_t n = 1 + (caller + run) % 3;
      const TensorMap inputs = {{"x", Floats({n}, List(n, value))}};
      const auto outputs = run % 2 == 0 ? session.Run(inputs) : session.RunAsync(inputs).Wait();
      if (outputs.ok() && ToVector((*outputs)["y"]) == List(n, 4 * value)) ++right;
    }
  };
  {
    std::vector<std::jthread> callers;
    callers.reserve(4);
    for (int caller = 0; caller < 4; ++caller) callers.emplace_back(call, caller);
  }
  EXPECT_EQ(right, 200);
}

TEST(RankConcurrencyTest, OneThreadsRunsKeepTheirOrderWhateverTheCall) {
  // Each run returns the inputs of the one before.
  const Graph graph = GraphOf({}, [](GraphBuilder& g, Value x) {
    const Value last = g.State("last", Floats({}, {-1}));
    g.Assign(last, g.Broadcast(x));
    return last;
  });
  const Session session = Must(Session::Create(graph, OnCpus(2)));
  const auto inputs = [](int run) {
    return TensorMap{{"x", Floats({}, {static_cast<float>(run)})}};
  };
  for (int run = 0; run < 300; run += 3) {
    const PendingRun first = session.RunAsync(inputs(run));
    const PendingRun second = session.RunAsync(inputs(run + 1));
    ASSERT_EQ(ToVector(Must(session.Run(inputs(run + 2)))["y"])[0], run + 1);
    ASSERT_EQ(ToVector(Must(second.Wait())["y"])[0], run);
    ASSERT_EQ(ToVector(Must(first.Wait())["y"])[0], run - 1);
  }
}

TEST(TimeoutTest, ARunThatOverstaysFailsAndLeavesItsStateAlone) {
  // With many rows it would take many seconds.
  GraphBuilder g;
  Value x = g.Input("x", kFloat32, {"n", 1});
  x = g.Add(x, g.Transpose(x, {1, 0}));
  for (int i = 0; i < 3000; ++i) x = g.Softmax(x);
  const Value runs = g.State("runs", Floats({}, {0}));
  g.Assign(runs, g.Add(runs, g.Scalar(1)));
  g.Output("y", g.Op("ReduceMax", {x}));
  g.Output("runs", runs);
  const Session session =
      Must(Session::Create(Must(g.Build()), OnCpus(1, {.threads = 1, .timeout = 1s})));
  EXPECT_TRUE(Fails(session.Run({{"x", RandomFloats({2000, 1}, 1)}}), StatusCode::kDeadlineExceeded,
                    "longer than its timeout"));
  EXPECT_EQ(ToVector(Must(session.Run({{"x", RandomFloats({1, 1}, 1)}}))["runs"]), List{0});
  EXPECT_TRUE(
      Fails(Session::Create(Lookup(), {.timeout = 0s}), StatusCode::kInvalidArgument, "timeout"));
}

}  // namespace
}  // namespace braid::test
