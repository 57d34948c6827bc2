// What a child of fork() can do with what it inherits, and on its own.

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "braid/braid.h"
#include "tests/onnx/fixtures.h"
#include "tests/processes/child.h"
#include "tests/processes/gate.h"
#include "tests/support/helpers.h"
#include "tests/training/models.h"

namespace braid::test {
namespace {

template <class Result>
testing::AssertionResult BlamesFork(const Result& result) {
  return Fails(result, StatusCode::kFailedPrecondition, "fork()");
}

Graph NegatesBehind(Gate& gate, bool communicates) {
  GraphBuilder g;
  const Value y = g.Op("Neg", {gate.Apply(g, g.Input("x", kFloat32, {"n"}))});
  g.Output("y", communicates ? g.AllReduce(y, Reduction::kMax) : y);
  return Must(g.Build());
}

void ExpectNegates(const Session& session) {
  EXPECT_EQ(ToVector(Must(session.Run(Repeated(2, 3)))["y"])[0], -3);
  EXPECT_EQ(ToVector(Must(session.RunAsync(Repeated(2, 4)).Wait())["y"])[0], -4);
}

void ExpectEveryCallReturns(const Session& session, const Graph& graph) {
  const TensorMap inputs = Repeated(2, 1);
  const ShapeMap shapes = {{"x", {2}}};
  EXPECT_TRUE(BlamesFork(session.Run(inputs)));
  EXPECT_TRUE(BlamesFork(session.RunEach({inputs})));
  EXPECT_TRUE(BlamesFork(session.RunInto(inputs, {{"y", Floats({2}, {0, 0})}})));
  EXPECT_TRUE(BlamesFork(session.PlanFor(inputs)));
  EXPECT_TRUE(BlamesFork(session.PlanForShapes(shapes)));
  EXPECT_TRUE(BlamesFork(session.Warmup(shapes, shapes)));
  EXPECT_TRUE(BlamesFork(session.Allocate(kFloat32, {2})));
  EXPECT_TRUE(BlamesFork(session.AllocatePinned(kFloat32, {2})));
  EXPECT_TRUE(BlamesFork(Session::Create(graph, {.share_with = &session})));
  Status called_with;
  const auto note = [&](const StatusOr<TensorMap>& result) { called_with = result.status(); };
  EXPECT_TRUE(BlamesFork(session.RunAsync(inputs, {.on_done = note}).Wait()));
  EXPECT_TRUE(BlamesFork(called_with));
  EXPECT_EQ(session.inputs().size(), 1);
  EXPECT_GE(session.plans_built(), 1);
  EXPECT_GT(session.memory().total(), 0);
}

TEST(ForkTest, AnInheritedSessionRefusesEveryCallWhateverItWasDoing) {
  for (const bool several : {false, true}) {
    for (const TensorMap& held : {Repeated(2, -1), Repeated(Gate::kHeldExtent, -1)}) {
      Gate gate;
      const Graph graph = NegatesBehind(gate, several);
      const SessionOptions options{.devices = several ? "cpu:0,cpu:1" : "cpu",
                                   .threads = 2,
                                   .timeout = std::chrono::hours(1)};
      std::optional<Session> session = Must(Session::Create(graph, options));
      const PendingRun finished = session->RunAsync(Repeated(2, 7));
      ASSERT_TRUE(Succeeds(finished.Wait()));
      std::optional<PendingRun> pending = session->RunAsync(held);
      gate.AwaitArrival();
      const std::jthread waiter([&] { EXPECT_EQ(ToVector(Must(pending->Wait())["y"])[0], 1); });

      EXPECT_TRUE(PassesInChild([&] {
        ExpectEveryCallReturns(*session, graph);
        EXPECT_EQ(session->ranks(), several ? 2 : 1);
        EXPECT_EQ(ToVector(Must(finished.Wait())["y"])[0], -7);
        EXPECT_TRUE(pending->done());
        EXPECT_TRUE(BlamesFork(pending->Wait()));
        pending.reset();
        *session = Must(Session::Create(graph, options));
        ExpectNegates(*session);
        EXPECT_TRUE(PassesInChild([&] { EXPECT_TRUE(BlamesFork(session->Run(Repeated(2, 1)))); }));
        session.reset();
      }));
      // The destructor of a static runs within exit().
      EXPECT_TRUE(PassesInChild([&] { static const Session kept = *std::move(session); }));
      gate.Open();
      ExpectNegates(*session);
    }
  }
}

TEST(ForkTest, AnInheritedTrainerRefusesEveryCallAndANewOneTrainsAlike) {
  const TrainOptions options{.session = {.devices = "cpu:0,cpu:1", .threads = 1}};
  const Graph graph = Classifier();
  Trainer trainer = Must(Trainer::Create(graph, options));
  const double loss = Must(trainer.Step(Batch(4, 0))).loss;
  const std::string path = fixtures::NewFolder() / "run.ckpt";
  EXPECT_TRUE(PassesInChild([&] {
    EXPECT_TRUE(BlamesFork(trainer.Step(Batch(4, 1))));
    EXPECT_TRUE(BlamesFork(trainer.StepEach({Batch(2, 1), Batch(2, 2)})));
    EXPECT_TRUE(BlamesFork(trainer.PlanFor(Batch(4, 1))));
    EXPECT_TRUE(BlamesFork(trainer.SetLearningRate(1)));
    EXPECT_TRUE(BlamesFork(trainer.Save(path)));
    EXPECT_TRUE(BlamesFork(trainer.Trained()));
    EXPECT_EQ(trainer.steps(), 1);
    trainer = Must(Trainer::Create(graph, options));
    EXPECT_EQ(Must(trainer.Step(Batch(4, 0))).loss, loss);
  }));
  EXPECT_FALSE(std::filesystem::exists(path));
  EXPECT_TRUE(Succeeds(trainer.Step(Batch(4, 1))));
}

// As a server does that loads its model and then starts workers. Another thread is forever reading
// the same weights and preparing kernels for them.
TEST(ForkTest, ChildrenServeAGraphThatWasLoadedBefore) {
  constexpr int kChannels = 64;
  constexpr int kWeights = kChannels * kChannels * 9;
  std::string text = "(float[1, 64, h, 3] x) => (y) <float[64, 64, 3, 3] w = {1";
  for (int i = 1; i < kWeights; ++i) text += ", 1";
  const std::filesystem::path folder = fixtures::NewFolder();
  const Graph graph = Must(LoadOnnx(
      fixtures::Put(folder / "m.onnx", fixtures::ModelBytes(text + "}> { y = Conv(x, w) }"))));
  const auto ones = [](int64_t height) -> TensorMap {
    return {
        {"x", Floats({1, kChannels, height, 3}, std::vector<float>(kChannels * height * 3, 1))}};
  };
  const auto serve = [&](int64_t height) {
    const Session session = Must(Session::Create(graph, {.devices = "cpu", .threads = 2}));
    EXPECT_NEAR(ToVector(Must(session.Run(ones(height)))["y"])[0], kChannels * 9, 1e-2);
  };
  const std::jthread busy([&](const std::stop_token& stop) {
    for (int64_t i = 0; !stop.stop_requested(); ++i) serve(3 + i % 50);
  });
  for (int child = 0; child < 40; ++child) ASSERT_TRUE(PassesInChild([&] { serve(4); }));
  EXPECT_TRUE(PassesInChild([&] {
    EXPECT_TRUE(Succeeds(Tune(graph, ones(4), {.devices = "cpu", .tuning_file = folder / "tuning"},
                              {.budget = std::chrono::milliseconds(10)})));
  }));
}

}  // namespace
}  // namespace braid::test
