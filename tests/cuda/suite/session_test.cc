// Whole graphs on cuda:0, through the public API.

#include <gmock/gmock.h>

#include <filesystem>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "braid/braid.h"
#include "tests/cuda/fixture.h"
#include "tests/cuda/graphs.h"
#include "tests/support/has_kernel.h"
#include "tools/cli/builtin_graphs.h"
#include "tools/cli/check.h"
#include "tools/cli/compare.h"
#include "tools/cli/elements.h"
#include "tools/cli/inputs.h"

namespace braid::cuda::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class SessionTest : public CudaTest {
 protected:
  int64_t Below(int64_t limit) { return random_.Int(0, limit - 1); }

  // Every value is a batch of 8 by 8 matrices that broadcasts with any other, and stays near 1.
  Graph RandomGraph(int nodes) {
    GraphBuilder g;
    std::vector<Value> values = {g.Input("a", kFloat32, {"batch", 1, 8, 8}),
                                 g.Input("b", kFloat32, {1, 3, 8, 8}),
                                 g.Constant(Floats({1, 1, 8, 8}, Below(100)))};
    std::vector<bool> read(values.size() + nodes);
    const auto pick = [&] {
      const int64_t index = Below(std::ssize(values));
      read[index] = true;
      return values[index];
    };
    for (int node = 0; node < nodes; ++node) {
      const Value x = pick();
      values.push_back(RandomNode(g, x, pick()));
    }
    for (size_t i = 3; i < values.size(); ++i) {
      if (!read[i] || Below(10) == 0) g.Output(absl::StrCat("y", i), values[i]);
    }
    return g.Build().value();
  }

  Value RandomNode(GraphBuilder& g, Value x, Value y) {
    switch (Below(8)) {
      case 0:
        return g.Tanh(g.Add(x, y));
      case 1:
        return g.Op("Max", {x, y});
      case 2:
        return g.Softmax(g.Mul(x, y), 2 + Below(2));
      case 3:
        return g.Transpose(x, {0, 1, 3, 2});
      case 4:
        return g.LayerNorm(x, g.Constant(Floats({8}, 1)), g.Constant(Floats({8}, 2)), 1);
      case 5: {
        const int64_t start = Below(8);
        return g.Op("Slice", {g.Concat({x, g.Relu(x)}, 3), g.Ints({start}), g.Ints({start + 8}),
                              g.Ints({3})});
      }
      default:
        return g.Mul(g.MatMul(x, y), g.Scalar(0.25F));
    }
  }

  TensorMap RandomInputs(int64_t batch) {
    return {{"a", Floats({batch, 1, 8, 8}, Below(1000))}, {"b", Floats({1, 3, 8, 8}, Below(1000))}};
  }
};

TEST_F(SessionTest, BuiltinGraphsMatchTheCpuOnOneStreamAndOnFour) {
  for (const cli::BuiltinGraph& builtin : cli::BuiltinGraphs()) {
    SCOPED_TRACE(builtin.name);
    const Graph graph = builtin.build().value();
    const TensorMap inputs = cli::MakeInputs(graph, {}).value();
    const StatusOr<TensorMap> serial = OnCuda(graph, 1).Run(inputs);
    ASSERT_TRUE(Agree(serial, OnCpu(graph, inputs), kClose));
    const Session parallel = OnCuda(graph, 4);
    const Plan plan = parallel.PlanFor(inputs).value();
    // Fusion leaves the encoder block as one chain.
    EXPECT_EQ(plan.compute_streams() > 1, builtin.name != "attention");
    EXPECT_EQ(VerifyPlan(plan.ToJson()).message(), "");
    EXPECT_TRUE(Agree(parallel.Run(inputs), *serial, kSame));
  }
}

TEST_F(SessionTest, RandomGraphsMatchTheCpuOnAnyStreamsAndUnderALimit) {
  for (int round = 0; round < 100; ++round) {
    SCOPED_TRACE(round);
    const Graph graph = RandomGraph(1 + static_cast<int>(Below(24)));
    const TensorMap inputs = RandomInputs(1 + Below(3));
    const Session one = OnCuda(graph, 1);
    const StatusOr<TensorMap> serial = one.Run(inputs);
    ASSERT_TRUE(Agree(serial, OnCpu(graph, inputs), kClose));
    const int streams = 2 + round % 3;
    ASSERT_TRUE(Agree(OnCuda(graph, streams).Run(inputs), *serial, kSame));
    const int64_t limit = one.PlanFor(inputs)->arena_bytes();
    ASSERT_TRUE(Agree(OnCuda(graph, streams, limit).Run(inputs), *serial, kSame));
  }
}

TEST_F(SessionTest, PassesEveryCaseThatItHasKernelsFor) {
  int passed = 0;
  for (const auto& entry : std::filesystem::directory_iterator("tests/cases")) {
    if (!exists(entry.path() / "model.onnx")) continue;
    for (int streams : {1, 4}) {
      const auto [name, status] = cli::CheckFolder(
          entry.path(), {.devices = "cuda:0", .streams = streams, .fallback = false}, {});
      EXPECT_TRUE(status.ok() || status.code() == StatusCode::kUnimplemented)
          << name << ": " << status;
      passed += status.ok() ? 1 : 0;
    }
  }
  // Some need cuDNN, or control flow.
  EXPECT_GE(passed, 2 * 15);
}

TEST_F(SessionTest, NewShapesGiveTheBitsOfFreshSessions) {
  const Graph graph = RandomGraph(30);
  const Session session = OnCuda(graph, 3);
  for (int64_t batch : {2, 5, 0, 1, 2}) {
    const TensorMap inputs = RandomInputs(batch);
    const StatusOr<TensorMap> outputs = session.Run(inputs);
    EXPECT_TRUE(Agree(outputs, OnCuda(graph, 3).Run(inputs).value(), kSame)) << batch;
    EXPECT_TRUE(Agree(outputs, OnCpu(graph, inputs), kClose)) << batch;
  }
}

TEST_F(SessionTest, ManyThreadsShareOneSession) {
  const Graph graph = RandomGraph(30);
  const Session session = OnCuda(graph, 3);
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 6; ++caller) {
    const TensorMap inputs = RandomInputs(1 + caller % 3);
    callers.emplace_back([&session, inputs, expected = OnCpu(graph, inputs)] {
      for (int run = 0; run < 5; ++run) {
        const PendingRun pending = session.RunAsync(inputs);
        EXPECT_TRUE(Agree(session.Run(inputs), expected, kClose));
        EXPECT_TRUE(Agree(pending.Wait(), expected, kClose));
      }
    });
  }
}

TEST_F(SessionTest, ReadsAndWritesTheCallersViews) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {2, 2});
  g.Output("y", g.Add(x, g.Scalar(10)));
  const float given[] = {1, 2, 3, 4};
  float written[7] = {};
  const Status status =
      OnCuda(g.Build().value(), 1)
          .RunInto({{"x", Tensor::Borrow(kFloat32, {2, 2}, given, {1, 2}).value()}},
                   {{"y", Tensor::Borrow(kFloat32, {2, 2}, written, {4, 2}).value()}});
  ASSERT_TRUE(status.ok()) << status;
  EXPECT_THAT(written, testing::ElementsAre(11, 0, 13, 0, 12, 0, 14));
}

TEST_F(SessionTest, StateStaysOnTheDeviceAndAFailedRunLeavesIt) {
  GraphBuilder g;
  const Value total = g.State("total", Tensor::FromValues<int32_t>({1}, {1000}).value());
  const Value next = g.Div(total, g.Input("by", kInt32, {1}));
  g.Assign(total, next);
  g.Output("y", next);
  const Session session = OnCuda(g.Build().value(), 2);
  const auto divide = [&](int32_t by) {
    return session.Run({{"by", Tensor::FromValues<int32_t>({1}, {by}).value()}});
  };
  EXPECT_EQ(divide(2).value()["y"].values<int32_t>()[0], 500);
  EXPECT_THAT(divide(0).status().message(), AllOf(HasSubstr("(Div)"), HasSubstr("by zero")));
  EXPECT_EQ(divide(5).value()["y"].values<int32_t>()[0], 100);
}

TEST_F(SessionTest, TracesCopiesAndKernels) {
  GraphBuilder g;
  g.Output("y", g.Tanh(g.Input("x", kFloat32, {4})));
  std::string trace;
  ASSERT_TRUE(OnCuda(g.Build().value(), 1).Run({{"x", Floats({4}, 0)}}, {.trace = &trace}).ok());
  EXPECT_THAT(trace, AllOf(HasSubstr("Upload"), HasSubstr("Tanh"), HasSubstr("Download")));
}

TEST_F(SessionTest, EpiloguesFuseInEveryFloatType) {
  for (DType dtype : conformance::kFloatTypes) {
    SCOPED_TRACE(DTypeName(dtype));
    const auto random = [&](const std::vector<int64_t>& shape) {
      return cli::RandomTensor(dtype, shape, std::to_string(Below(1000))).value();
    };
    GraphBuilder g;
    const Value sum = g.Op("Gemm", {g.Input("x", dtype, {4, 2}), g.Constant(random({2, 8})),
                                    g.Constant(random({1, 8}))});
    g.Output("y", g.Op("Gelu", {sum}, {{"approximate", "tanh"}}));
    TensorMap inputs = {{"x", random({4, 2})}};
    const bool convolves = braid::test::HasKernel(device(), "Conv");
    if (convolves) {
      const Value image = g.Input("image", dtype, {1, 2, 3, 3});
      const Value conv =
          g.Op("Conv", {image, g.Constant(random({2, 2, 1, 1})), g.Constant(random({2}))});
      g.Output("z", g.Relu(g.Add(conv, image)));
      inputs.Set("image", random({1, 2, 3, 3}));
    }
    const Graph graph = g.Build().value();
    const Session session = OnCuda(graph, 1);
    const std::string plan = session.PlanFor(inputs)->ToJson();
    EXPECT_THAT(plan, HasSubstr(R"("FusedMatMul")"));
    EXPECT_EQ(plan.find(R"("FusedConv")") != std::string::npos, convolves);
    EXPECT_THAT(plan,
                testing::Not(testing::ContainsRegex(R"re("(Add|Gelu|Relu|FusedPointwise)")re")));
    // The CPU rounds after each operator.
    const auto rounding = static_cast<double>(8 * conformance::Epsilon(dtype));
    EXPECT_TRUE(Agree(session.Run(inputs), OnCpu(graph, inputs),
                      {.relative = rounding, .absolute = rounding}));
  }
}

TEST_F(SessionTest, IsTheDefault) {
  EXPECT_EQ(Session::Create(RandomGraph(10)).value().devices(), "cuda:0");
}

}  // namespace
}  // namespace braid::cuda::test
