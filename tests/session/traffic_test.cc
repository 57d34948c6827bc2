// Many requests on one device: priorities, and runs that are merged.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <functional>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "braid/braid.h"
#include "gmock/gmock.h"
#include "tests/processes/gate.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;

RunOptions Urgently() { return {.priority = Priority::kUrgent}; }

// A chain of steps, each of which calls `on_step` and copies one float.
Graph Steps(int count, const std::function<void()>& on_step) {
  GraphBuilder g;
  const auto prepare = [on_step](const std::vector<ValueInfo>&,
                                 const Attributes&) -> StatusOr<PreparedKernel> {
    return PreparedKernel{[on_step](const KernelCall& call) {
      on_step();
      *static_cast<float*>(call.outputs[0]) = *static_cast<const float*>(call.inputs[0]);
      return Status();
    }};
  };
  g.Register({.name = "test.Step",
              .infer = [](const std::vector<ValueInfo>& inputs,
                          const Attributes&) -> StatusOr<std::vector<ValueInfo>> { return inputs; },
              .cpu = prepare});
  Value x = g.Input("x", kFloat32, {1});
  for (int i = 0; i < count; ++i) x = g.Op("test.Step", {x});
  g.Output("y", x);
  return Must(g.Build());
}

TEST(PriorityTest, AnUrgentRunGoesAheadAtAStepOfASessionThatHasTheOnlyFrameAndWorker) {
  std::atomic<bool> is_served = false;
  std::atomic<int64_t> steps = 0;
  // Without an urgent run, it would take a minute.
  const auto dawdle = [&] {
    ++steps;
    steps.notify_all();
    if (!is_served) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  };
  constexpr int kSteps = 3000;
  const Session slow = Must(Session::Create(
      Steps(kSteps, dawdle), {.devices = "cpu", .threads = 1, .max_concurrent_runs = 1}));
  const Session quick = Must(Session::Create(Steps(3, [] {}), {.share_with = &slow}));
  const PendingRun normal = slow.RunAsync(Repeated(1, 1));
  steps.wait(0);
  EXPECT_THAT(ToVector(Must(quick.Run(Repeated(1, 2), Urgently()))["y"]), ElementsAre(2));
  EXPECT_TRUE(Succeeds(quick.RunAsync(Repeated(1, 3), {.priority = Priority::kUrgent}).Wait()));
  EXPECT_LT(steps, kSteps);
  is_served = true;
  EXPECT_THAT(ToVector(Must(normal.Wait())["y"]), ElementsAre(1));
  EXPECT_EQ(steps, kSteps);
}

TEST(PriorityTest, AFloodOfUrgentRunsStarvesNoOther) {
  const Session session = Must(Session::Create(Steps(50, [] { std::this_thread::yield(); }),
                                               {.devices = "cpu", .threads = 1}));
  std::atomic<int> served = 0;
  std::vector<std::jthread> flood;
  flood.reserve(4);
  for (int i = 0; i < 4; ++i) {
    flood.emplace_back([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) served += session.Run(Repeated(1, 1), Urgently()).ok();
    });
  }
  while (served < 20) std::this_thread::yield();
  for (int i = 0; i < 5; ++i) {
    EXPECT_THAT(ToVector(Must(session.Run(Repeated(1, 7)))["y"]), ElementsAre(7));
  }
}

// Embeds "ids", shifts by "bias", which has no rows, and multiplies.
Graph Scorer() {
  GraphBuilder g;
  const Value rows =
      g.Gather(g.Constant(RandomFloats({50, 32}, 1)), g.Input("ids", kInt64, {"batch", "length"}));
  const Value shifted = g.Add(rows, g.Input("bias", kFloat32, {32}));
  g.Output("y", g.Softmax(g.MatMul(shifted, g.Constant(RandomFloats({32, 512}, 2)))));
  return Must(g.Build());
}

TensorMap ScorerInputs(int64_t rows, int64_t length, int64_t first_id, uint64_t bias = 0) {
  std::vector<int64_t> ids(rows * length);
  for (int64_t& id : ids) id = first_id++;
  return {{"ids", Int64s({rows, length}, ids)}, {"bias", RandomFloats({32}, bias)}};
}

TEST(MergingTest, EachCallerGetsItsOwnRowsAndABadRequestFailsAlone) {
  const Session alone = Must(Session::Create(Scorer(), {.devices = "cpu"}));
  const Session merged = Must(Session::Create(Scorer(), {.devices = "cpu", .max_batch = 4}));
  std::vector<std::jthread> callers;
  callers.reserve(10);
  for (int caller = 0; caller < 10; ++caller) {
    callers.emplace_back([&, caller] {
      for (int i = 0; i < 40; ++i) {
        const bool is_bad = (caller + i) % 13 == 0;
        const TensorMap inputs = ScorerInputs(1 + caller % 3, 2 + caller % 2,
                                              is_bad ? 49 : (caller + i) % 40, caller / 8);
        StatusOr<TensorMap> actual = alone.Run(inputs);
        if (is_bad) {
          EXPECT_TRUE(Fails(merged.Run(inputs), StatusCode::kOutOfRange, "out of range"));
          continue;
        }
        const std::vector<float> expected = ToVector(Must(actual)["y"]);
        std::ranges::fill((*actual)["y"].values<float>(), 0);
        if (i % 2 == 0) {
          actual = merged.Run(inputs);
        } else {
          EXPECT_TRUE(Succeeds(merged.RunInto(inputs, *actual)));
          EXPECT_FALSE(merged.RunInto(inputs, {{"y", RandomFloats({1, 1, 512}, 0)}}).ok());
        }
        EXPECT_THAT(ToVector(Must(actual)["y"]), Pointwise(FloatNear(1e-5), expected));
      }
    });
  }
}

TEST(MergingTest, RunsThatWaitBecomeOneAndMayLeaveBefore) {
  // The first run is held up as it plans.
  std::atomic<bool> is_held = false;
  std::atomic<bool> is_released = false;
  const auto hold = [&](LogLevel, std::string_view) {
    is_held = true;
    is_held.notify_all();
    is_released.wait(false);
  };
  const Session session =
      Must(Session::Create(Scorer(), {.devices = "cpu", .log = hold, .max_batch = 3}));
  const TensorMap inputs = ScorerInputs(1, 2, 0);
  std::vector<PendingRun> runs = {session.RunAsync(inputs)};
  is_held.wait(false);
  const auto soon = std::chrono::steady_clock::now() + std::chrono::milliseconds(5);
  EXPECT_TRUE(Fails(session.Run(inputs, {.deadline = soon}), StatusCode::kDeadlineExceeded, ""));
  is_released = true;
  is_released.notify_all();
  // Only a merged run has more rows than one, and so needs another plan.
  while (session.plans_built() < 2) {
    for (int i = 0; i < 6; ++i) runs.push_back(session.RunAsync(inputs));
    for (const PendingRun& run : runs)
      EXPECT_THAT(Must(run.Wait())["y"].shape(), ElementsAre(1, 2, 512));
    runs.clear();
  }
}

TEST(MergingTest, IsRefusedUnlessRowsAreIndependent) {
  using Body = std::function<Value(GraphBuilder&, Value)>;
  const auto rows = [](GraphBuilder& g, Value x) {
    return g.Gather(g.Op("Shape", {x}), g.Constant(Int64s({}, {0})));
  };
  const auto create = [](const Body& body) {
    GraphBuilder g;
    g.Output("y", body(g, g.Input("x", kFloat32, {"batch", 4})));
    return Session::Create(Must(g.Build()), {.devices = "cpu", .max_batch = 2});
  };
  const Body dependent[] = {
      [](GraphBuilder& g, Value x) { return g.Softmax(x, 0); },
      [](GraphBuilder& g, Value x) { return g.Transpose(x, {1, 0}); },
      [](GraphBuilder& g, Value x) { return g.Reshape(x, {-1, 2}); },
      [](GraphBuilder& g, Value x) { return g.MatMul(x, g.Transpose(x, {1, 0})); },
      [](GraphBuilder& g, Value x) { return g.Add(x, g.Op("RandomUniformLike", {x})); },
      [](GraphBuilder& g, Value x) { return g.Cast(g.Op("DynamicQuantizeLinear", {x}), kFloat32); },
      [](GraphBuilder& g, Value x) { return g.Gather(x, g.Cast(x, kInt64)); },
      [&](GraphBuilder& g, Value x) { return g.Div(x, g.Cast(rows(g, x), kFloat32)); },
      [&](GraphBuilder& g, Value x) {
        const Value positions =
            g.Op("Range", {g.Constant(Int64s({}, {0})), rows(g, x), g.Constant(Int64s({}, {1}))});
        return g.Add(x, g.Reshape(g.Cast(positions, kFloat32), {-1, 1}));
      },
      [&](GraphBuilder& g, Value x) {
        const Value roi = g.Div(g.Constant(Floats({2}, {0, 1})), g.Cast(rows(g, x), kFloat32));
        return g.Op("Resize", {x, roi, {}, g.Ints({4})},
                    {{"axes", std::vector<int64_t>{1}},
                     {"coordinate_transformation_mode", "tf_crop_and_resize"}});
      },
      [](GraphBuilder& g, Value x) {
        const Value ones = g.Op("Expand", {g.Scalar(1), g.Op("Shape", {x})});
        return g.Add(x, g.Op("CumSum", {ones, g.Constant(Int64s({}, {0}))}));
      },
  };
  for (size_t i = 0; i < std::size(dependent); ++i) {
    EXPECT_TRUE(Fails(create(dependent[i]), StatusCode::kInvalidArgument, "cannot merge")) << i;
  }
  EXPECT_TRUE(Succeeds(create([](GraphBuilder& g, Value x) {
    return g.Concat({g.Op("Expand", {g.Scalar(1), g.Op("Shape", {x})}), g.Softmax(x)}, 1);
  })));
}

}  // namespace
}  // namespace braid::test
