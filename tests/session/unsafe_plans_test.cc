// The checks can fail: each test spoils a good plan, and both the verifier and the hostile device
// must notice.

#include <algorithm>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "braid/graph_builder.h"
#include "engine/api/access.h"
#include "engine/execute/executor.h"
#include "engine/lower/lower.h"
#include "engine/ops/infer.h"
#include "engine/plan/planner.h"
#include "engine/plan/verifier.h"
#include "tests/support/helpers.h"
#include "tests/support/hostile_device.h"

namespace braid::test {
namespace {

using engine::Arrangement;

// A graph with fixed shapes, lowered as it is: task `i` is its i-th node that is not a view.
class Rig {
 public:
  Rig(const GraphBuilder& builder, TensorMap inputs)
      : graph_(Inferred(builder)),
        inputs_(std::move(inputs)),
        workload_(Lower().workload),
        expected_(Run({Lower(), std::make_shared<Arrangement>(Planned(1))})) {}

  const engine::Workload& workload() const { return workload_; }
  int OutputOf(int task) const { return workload_.tasks[task].writes[0].storage; }

  Arrangement Planned(int streams) const {
    return Must(engine::Arrange(workload_, {.streams = streams}));
  }

  // The tasks on the given streams, with no waits, and every temporary in bytes of its own.
  Arrangement Spread(const std::vector<int>& stream_of) const {
    Arrangement result = Planned(1);
    result.schedule.streams.assign(std::ranges::max(stream_of) + 1, engine::Role::kCompute);
    result.schedule.stream_of = stream_of;
    auto& [offsets, arena_bytes, host_arena_bytes] = result.placement;
    arena_bytes = 0;
    const int64_t largest = std::ranges::max(workload_.storages, {}, &engine::Storage::bytes).bytes;
    const int64_t slot = (largest / engine::kScratchAlignment + 1) * engine::kScratchAlignment;
    for (size_t i = 0; i < offsets.size(); ++i) {
      if (workload_.storages[i].kind != engine::BufferKind::kTemporary) continue;
      offsets[i] = std::exchange(arena_bytes, arena_bytes + slot);
    }
    return result;
  }

  void ExpectSafe(const Arrangement& arrangement) {
    const engine::Executable executable(Lower(), std::make_shared<Arrangement>(arrangement));
    EXPECT_TRUE(Succeeds(engine::Verify(executable.Describe(*device_))));
    EXPECT_FALSE(EverCorrupts(executable));
  }

  void ExpectUnsafe(const Arrangement& arrangement, std::string_view complaint) {
    const auto shared = std::make_shared<Arrangement>(arrangement);
    const engine::Executable executable(Lower(), shared);
    EXPECT_TRUE(Fails(engine::Verify(executable.Describe(*device_)),
                      StatusCode::kFailedPrecondition, complaint));
    EXPECT_TRUE(
        Fails(engine::MakeVerified(Lower(), shared, *device_), StatusCode::kInternal, complaint));
    EXPECT_TRUE(EverCorrupts(executable));
  }

 private:
  static engine::Graph Inferred(const GraphBuilder& builder) {
    engine::Graph graph = engine::Access::Source(Must(builder.Build()));
    EXPECT_TRUE(Succeeds(engine::InferGraph(graph)));
    return graph;
  }

  engine::Program Lower() { return Must(engine::Lower(graph_, *device_, constants_, {})); }

  TensorMap Run(const engine::Executable& executable) {
    const engine::Signature signature(graph_, *device_);
    const engine::FramePool::Lease frame = executor_.Lease();
    TensorMap outputs = Must(engine::AllocateOutputs(executable.program));
    EXPECT_TRUE(Succeeds(frame->binding.SetInputs(signature, inputs_)));
    EXPECT_TRUE(Succeeds(frame->binding.StageInputs(signature)));
    EXPECT_TRUE(Succeeds(frame->binding.SetOutputs(signature, executable.program, outputs)));
    EXPECT_TRUE(Succeeds(executor_.Run(executable, *frame)));
    return outputs;
  }

  bool EverCorrupts(const engine::Executable& executable) {
    for (int order = 0; order < 200; ++order) {
      if (!SameBits(Run(executable), expected_)) return true;
    }
    return false;
  }

  const std::unique_ptr<engine::Device> device_ = CreateHostileDevice(7);
  engine::ConstantStore constants_{*device_};
  engine::Executor executor_{*device_, 1, std::nullopt};
  const engine::Graph graph_;
  const TensorMap inputs_;
  const engine::Workload workload_;
  const TensorMap expected_;
};

TEST(UnsafePlanTest, EveryWaitThatThePlannerMakesIsNeeded) {
  GraphBuilder g;
  const Value shared = g.Tanh(g.Input("x", kFloat32, {8, 8}));
  const Value left = g.Softmax(g.Sigmoid(shared));
  const Value middle = g.MatMul(shared, shared);
  const Value right = g.Gelu(g.Op("Neg", {shared}));
  g.Output("y", g.Mul(g.Add(left, middle), right));
  Rig rig(g, {{"x", RandomFloats({8, 8}, 1)}});
  const Arrangement good = rig.Planned(3);
  rig.ExpectSafe(good);
  int removed = 0;
  for (size_t task = 0; task < good.waits.size(); ++task) {
    for (int awaited : good.waits[task]) {
      SCOPED_TRACE(testing::Message() << "task " << task << " no longer waits for " << awaited);
      Arrangement spoiled = good;
      std::erase(spoiled.waits[task], awaited);
      rig.ExpectUnsafe(spoiled, "and nothing orders them");
      ++removed;
    }
  }
  EXPECT_GE(removed, 4);
}

TEST(UnsafePlanTest, ScratchOfABroadcastMatMulIsReleasedWhenItsLaunchReturns) {
  GraphBuilder g;
  const Value a = g.Input("a", kFloat32, {3, 1, 40, 32});
  const Value b = g.Input("b", kFloat32, {1, 2, 24, 32});
  g.Output("product", g.MatMul(a, g.Transpose(b, {0, 1, 3, 2})));
  g.Output("other", g.Softmax(g.Tanh(b)));
  Rig rig(g, {{"a", RandomFloats({3, 1, 40, 32}, 1)}, {"b", RandomFloats({1, 2, 24, 32}, 2)}});
  rig.ExpectSafe(rig.Planned(2));
  const engine::Task& matmul = rig.workload().tasks.at(0);
  ASSERT_EQ(matmul.op, "MatMul");
  ASSERT_EQ(matmul.writes.size(), 2U) << "the matmul has no scratch";

  // The next launch, which is on another stream, takes the bytes.
  Arrangement plan = rig.Spread({0, 1, 1});
  plan.placement.offsets[rig.OutputOf(1)] = plan.placement.offsets[matmul.writes[1].storage];
  rig.ExpectUnsafe(plan, ":scratch\" and step 1 (Tanh) writes");
  plan.waits[1] = {0};
  rig.ExpectSafe(plan);
}

TEST(UnsafePlanTest, AValueReadOnTwoStreamsIsReusedOnAThird) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {64});
  const Value shared = g.Tanh(x);
  g.Output("first", g.Sigmoid(shared));
  g.Output("second", g.Gelu(shared));
  g.Output("third", g.Softmax(g.Op("Neg", {x})));
  Rig rig(g, {{"x", RandomFloats({64}, 1)}});
  rig.ExpectSafe(rig.Planned(3));

  Arrangement plan = rig.Spread({0, 0, 1, 2, 2});
  plan.placement.offsets[rig.OutputOf(3)] = plan.placement.offsets[rig.OutputOf(0)];
  plan.waits[2] = {0};
  plan.waits[3] = {1, 2};
  rig.ExpectSafe(plan);
  plan.waits[3] = {2};
  rig.ExpectUnsafe(plan, "step 1 (Sigmoid) reads");
  plan.waits[3] = {1};
  rig.ExpectUnsafe(plan, "step 2 (Gelu) reads");
}

// Counting each read as a reader would release the value one step early.
TEST(UnsafePlanTest, AValueThatOneNodeReadsTwiceIsReleasedTwice) {
  GraphBuilder g;
  const Value shared = g.Tanh(g.Input("x", kFloat32, {64}));
  const Value square = g.Mul(shared, shared);
  g.Output("y", g.Add(g.Sigmoid(square), shared));
  Rig rig(g, {{"x", RandomFloats({64}, 1)}});
  rig.ExpectSafe(rig.Planned(2));

  Arrangement plan = rig.Spread({0, 0, 0, 0});
  plan.placement.offsets[rig.OutputOf(2)] = plan.placement.offsets[rig.OutputOf(0)];
  rig.ExpectUnsafe(plan, "where step 2 (Sigmoid) has written");
}

TEST(UnsafePlanTest, ANodeThatReadsAValueInTwoLayoutsDoesNotOverwriteIt) {
  GraphBuilder g;
  const Value shared = g.Tanh(g.Input("x", kFloat32, {8, 8}));
  g.Output("y", g.Tanh(g.Sub(shared, g.Transpose(shared, {1, 0}))));
  Rig rig(g, {{"x", RandomFloats({8, 8}, 1)}});
  const Arrangement plan = rig.Planned(1);
  const auto& tasks = rig.workload().tasks;
  const auto sub = std::ranges::find(tasks, "Sub", &engine::Task::op);
  ASSERT_NE(sub, tasks.end());
  ASSERT_EQ(sub->reads[0].storage, sub->reads[1].storage);
  EXPECT_NE(plan.placement.offsets[sub->writes[0].storage],
            plan.placement.offsets[sub->reads[0].storage]);
}

}  // namespace
}  // namespace braid::test
