// The engine's random graphs on cuda:0, against their serial reference: captured and not, and with
// some operators left to the CPU.

#include <cuda_runtime_api.h>
#include <gmock/gmock.h>

#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "engine/api/access.h"
#include "engine/core/host_tensor.h"
#include "engine/device/cuda/cuda_device.h"
#include "engine/plan/plan_text.h"
#include "engine/session/rank_session.h"
#include "kernels/cuda/backend.h"
#include "tests/cuda/fixture.h"
#include "tests/cuda/graphs.h"
#include "tests/cuda/knobs.h"
#include "tests/support/random_graph.h"

namespace braid::cuda::test {
namespace {

using braid::test::RandomGraph;
using testing::HasSubstr;
using Operators = std::set<std::string, std::less<>>;

// cuda:0 without some of its kernels.
class LackingDevice final : public braid::test::ForwardingDevice {
 public:
  LackingDevice(std::unique_ptr<engine::Device> gpu, Operators lacking)
      : ForwardingDevice(*gpu), gpu_(std::move(gpu)), lacking_(std::move(lacking)) {}

  bool Supports(const engine::Graph& graph, const engine::Node& node) const override {
    return !lacking_.contains(node.op) && gpu_->Supports(graph, node);
  }

  engine::KernelOr Prepare(engine::PrepareContext& context) override {
    if (lacking_.contains(context.node().op)) return engine::Unsupported("no kernel");
    return gpu_->Prepare(context);
  }

 private:
  const std::unique_ptr<engine::Device> gpu_;
  const Operators lacking_;
};

absl::StatusOr<std::unique_ptr<engine::RankSession>> Lacking(Operators lacking, const Graph& graph,
                                                             const SessionOptions& options) {
  return engine::RankSession::Create(
      engine::Access::Source(graph), options, engine::LinkedBackends(),
      std::make_unique<LackingDevice>(Must(CudaBackend().open(0, {.fuse = false})),
                                      std::move(lacking)));
}

using WholeGraphsTest = CudaTest;

TEST_F(WholeGraphsTest, MatchASerialReferenceOnAnyStreamsCapturedOrNot) {
  for (int seed = 0; seed < 400 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "graph " << seed);
    const RandomGraph random = RandomGraph::Make(seed);
    SessionOptions options = {.devices = "cuda:0", .streams = 1, .fallback = false, .fuse = false};
    const Session serial = Session::Create(random.graph, options).value();
    const StatusOr<TensorMap> first = serial.Run(random.inputs);
    ASSERT_TRUE(first.ok()) << first.status();
    EXPECT_TRUE(random.IsMatchedBy(*first));

    options.streams = 1 + seed % 4;
    if (seed % 8 >= 4) options.memory_limit = serial.PlanFor(random.inputs)->arena_bytes();
    const Session session = Session::Create(random.graph, options).value();
    // Step by step, then captured, then replayed.
    for (int run = 0; run < 3; ++run) EXPECT_TRUE(Agree(session.Run(random.inputs), *first, kSame));
  }
}

TEST_F(WholeGraphsTest, GiveTheSameBitsOnTensorsInTheGpusMemory) {
  const auto copy = [&](const Tensor& to, const Tensor& from) {
    if (from.size() == 0) return;
    EXPECT_EQ(cudaMemcpyAsync(to.data(), from.data(), from.bytes(), cudaMemcpyDefault,
                              CudaContext::Of(context()).stream()),
              cudaSuccess);
    EXPECT_EQ(Drain({&context()}), absl::OkStatus());
  };
  for (int seed = 0; seed < 120 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "graph " << seed);
    const RandomGraph random = RandomGraph::Make(seed);
    std::vector<engine::Memory> memory;
    // One in four is not aligned, and so is copied.
    const auto on_gpu = [&](const TensorMap& likes) {
      TensorMap placed;
      for (const auto& [name, like] : likes) {
        std::byte* data = memory.emplace_back(Zeros(like.bytes() + 8)).get();
        placed.Set(name, Tensor::BorrowOn("cuda:0", like.dtype(),
                                          {like.shape().begin(), like.shape().end()},
                                          data + (random_.OneIn(4) ? 8 : 0))
                             .value());
      }
      return placed;
    };
    const auto fetched = [&](const TensorMap& tensors) {
      TensorMap copies;
      for (const auto& [name, tensor] : tensors) {
        copies.Set(name, Must(engine::AllocateTensor(tensor.dtype(), tensor.shape())));
        copy(copies[name], tensor);
      }
      return copies;
    };
    const Session session = Session::Create(random.graph, {.devices = "cuda:0",
                                                           .streams = 1 + seed % 4,
                                                           .fallback = false,
                                                           .capture = seed % 3 != 0,
                                                           .fuse = false})
                                .value();
    const TensorMap expected = session.Run(random.inputs).value();
    const TensorMap inputs = on_gpu(random.inputs);
    for (const auto& [name, tensor] : random.inputs) copy(inputs[name], tensor);
    const TensorMap outputs = on_gpu(expected);
    // Through the staged recording, then a direct one, and its replay.
    for (int run = 0; run < 3; ++run) {
      for (const auto& [name, tensor] : outputs) {
        const std::vector<std::byte> stale(tensor.bytes(), std::byte{0x55});
        ASSERT_OK(device().Write(static_cast<std::byte*>(tensor.data()), stale));
      }
      ASSERT_EQ(session.RunInto(inputs, outputs).message(), "");
      EXPECT_TRUE(Agree(fetched(outputs), expected, kSame));
    }
    EXPECT_TRUE(Agree(fetched(inputs), random.inputs, kSame));
  }
}

TEST_F(WholeGraphsTest, MatchASerialReferenceWithAnyOperatorsOnTheCpu) {
  int fell_back = 0;
  for (int seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "graph " << seed);
    const RandomGraph random = RandomGraph::Make(seed);
    Operators lacking = {"FusedMatMul"};
    for (const char* op :
         {"Add", "Gather", "LayerNormalization", "MatMul", "Mul", "Softmax", "Tanh"}) {
      if (random_.Int(0, 1) == 0) lacking.insert(op);
    }
    const auto session = Must(
        Lacking(lacking, random.graph,
                {.threads = 2, .streams = 1 + seed % 4, .log = [](LogLevel, std::string_view) {}}));
    for (int run = 0; run < 2; ++run)
      EXPECT_TRUE(random.IsMatchedBy(Must(session->Run(random.inputs))));
    fell_back +=
        Must(session->Compile(random.inputs))->arrangement->placement.host_arena_bytes > 0 ? 1 : 0;
  }
  EXPECT_GT(fell_back, 150);
}

TEST_F(WholeGraphsTest, ThePlanShowsAFallbackWhichAnOptionForbids) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {100});
  g.Output("y", g.Relu(g.Softmax(g.Tanh(g.Sigmoid(x)))));
  const Graph graph = g.Build().value();
  const auto session = Must(Lacking({"Tanh", "Softmax"}, graph, {}));
  const engine::Plan plan = Must(session->CompileForShapes({}))->Describe(session->device());
  std::string steps;
  for (const engine::Plan::Step& step : plan.steps) {
    absl::StrAppend(&steps, step.op, "@", plan.streams[step.stream].device, " ");
  }
  EXPECT_EQ(steps,
            "Upload@cuda:0 Sigmoid@cuda:0 Download@cuda:0 Tanh@cpu:0 Softmax@cpu:0 Upload@cuda:0 "
            "Relu@cuda:0 Download@cuda:0 ");
  EXPECT_THAT(engine::PlanToText(plan), HasSubstr("cpu:0 compute, 2 steps"));
  EXPECT_EQ(Lacking({"Tanh", "Softmax"}, graph, {.fallback = false}).status().message(),
            R"(device cuda:0: no kernel for Softmax (node "Softmax_2"), Tanh (node "Tanh_1"))");
}

TEST_F(WholeGraphsTest, BadDataInAFallbackStepNamesItsNode) {
  GraphBuilder g;
  g.Output("y", g.Gather(g.Input("x", kFloat32, {3}), g.Input("i", kInt64, {1})));
  const auto session = Must(Lacking({"Gather"}, g.Build().value(), {}));
  const auto pick = [&](int64_t index) {
    return session->Run(
        {{"x", Floats({3}, 0)}, {"i", Tensor::FromValues<int64_t>({1}, {index}).value()}});
  };
  EXPECT_THAT(pick(3).status().message(),
              HasSubstr("(Gather) on [3], [1]: an index is out of range"));
  EXPECT_EQ(Must(pick(2))["y"].values<float>()[0], Floats({3}, 0).values<float>()[2]);
}

}  // namespace
}  // namespace braid::cuda::test
