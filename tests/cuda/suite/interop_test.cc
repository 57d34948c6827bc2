// A caller's own device memory, pinned memory and stream.

#include <cuda_runtime_api.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <vector>

#include "engine/device/cuda/cuda_device.h"
#include "tests/cuda/fixture.h"
#include "tests/cuda/graphs.h"

namespace braid::cuda::test {
namespace {

using testing::Each;
using testing::HasSubstr;

constexpr int64_t kCount = 1000;
constexpr int64_t kBytes = kCount * sizeof(float);

// y = 2 * x + |x|, in two branches.
Graph Branches() {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {kCount});
  g.Output("y", g.Add(g.Mul(x, g.Scalar(2)), g.Op("Abs", {x})));
  return g.Build().value();
}

std::vector<float> ValuesOf(const Tensor& tensor) {
  return {tensor.values<float>().begin(), tensor.values<float>().end()};
}

class InteropTest : public CudaTest {
 protected:
  static Session Open(const Graph& graph) {
    return Session::Create(graph, {.devices = "cuda:0", .streams = 2, .fuse = false}).value();
  }

  static Tensor OnGpu(const engine::Memory& memory) {
    return Tensor::BorrowOn("cuda:0", kFloat32, {kCount}, memory.get()).value();
  }

  static Tensor Pinned(const Session& session, float value) {
    Tensor tensor = session.AllocatePinned(kFloat32, {kCount}).value();
    std::ranges::fill(tensor.values<float>(), value);
    return tensor;
  }

  cudaStream_t stream() { return CudaContext::Of(context()).stream(); }

  void QueueCopy(void* to, const void* from) {
    ASSERT_EQ(cudaMemcpyAsync(to, from, kBytes, cudaMemcpyDefault, stream()), cudaSuccess);
  }
};

TEST_F(InteropTest, RunsBetweenTheCallersOwnWorkWithNoSynchronization) {
  const Session session = Open(Branches());
  const engine::Memory x = Zeros(kBytes);
  const engine::Memory y = Zeros(kBytes);
  std::vector<Tensor> sources;
  std::vector<Tensor> results;
  for (int i = 0; i < 20; ++i) {
    sources.push_back(Pinned(session, static_cast<float>(i)));
    results.push_back(Pinned(session, -1));
  }
  std::vector<PendingRun> runs;
  for (int i = 0; i < 20; ++i) {
    QueueCopy(x.get(), sources[i].data());
    runs.push_back(
        session.RunAsync({{"x", OnGpu(x)}}, {.outputs = {{"y", OnGpu(y)}}, .stream = stream()}));
    QueueCopy(results[i].data(), y.get());
  }
  ASSERT_OK(Drain({&context()}));
  for (int i = 0; i < 20; ++i) {
    EXPECT_THAT(ValuesOf(results[i]), Each(3.0F * static_cast<float>(i)));
    EXPECT_EQ(runs[i].Wait().status().message(), "");
  }
}

TEST_F(InteropTest, RunWaitsForTheCallersStream) {
  const Session session = Open(Branches());
  const engine::Memory x = Zeros(kBytes);
  for (float value : {1.0F, 2.0F, 3.0F, 4.0F}) {
    const Tensor source = Pinned(session, value);
    QueueCopy(x.get(), source.data());
    EXPECT_THAT(ValuesOf(session.Run({{"x", OnGpu(x)}}, {.stream = stream()}).value()["y"]),
                Each(3 * value));
  }
}

// In the arena, each of these steps would overwrite the value before it.
TEST_F(InteropTest, TensorsOnTheGpuAreUsedWhereTheyLieAndInputsStayIntact) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {kCount});
  const Value y = g.Op("Neg", {g.Op("Abs", {g.Op("Neg", {x})})});
  g.Output("y", y);
  g.Output("again", y);
  g.Output("same", g.Input("other", kFloat32, {kCount}));
  const Graph graph = g.Build().value();
  const engine::Memory memory[] = {Zeros(2 * kBytes), Zeros(2 * kBytes), Zeros(2 * kBytes),
                                   Zeros(2 * kBytes), Zeros(2 * kBytes)};
  for (bool capture : {false, true}) {
    const Session session =
        Session::Create(graph, {.devices = "cuda:0", .capture = capture, .fuse = false}).value();
    float value = 0;
    // Buffers that stay, move, are not aligned, and come back.
    for (int64_t offset : {0, 0, 0, 256, 512, 4, 4, 0, 0}) {
      const auto at = [&](int index) {
        return Tensor::BorrowOn("cuda:0", kFloat32, {kCount}, memory[index].get() + offset).value();
      };
      const Tensor sources[] = {Pinned(session, ++value), Pinned(session, 7)};
      for (int i : {0, 1}) QueueCopy(at(i).data(), sources[i].data());
      ASSERT_EQ(
          session
              .RunInto({{"x", at(0)}, {"other", at(1)}},
                       {{"y", at(2)}, {"again", at(3)}, {"same", at(4)}}, {.stream = stream()})
              .message(),
          "");
      const float wanted[] = {value, 7, -value, -value, 7};
      for (int i = 0; i < 5; ++i) {
        const Tensor seen = Pinned(session, 0);
        QueueCopy(seen.data(), at(i).data());
        ASSERT_OK(Drain({&context()}));
        ASSERT_THAT(ValuesOf(seen), Each(wanted[i])) << "tensor " << i << " of run " << value;
      }
    }
  }
}

TEST_F(InteropTest, StateAdvancesOnTheCallersStreamToo) {
  GraphBuilder g;
  const Value total = g.State("total", Tensor::FromValues<float>({1}, {0}).value());
  const Value next = g.Add(total, g.Scalar(1));
  g.Assign(total, next);
  g.Output("y", next);
  const Session session = Open(g.Build().value());
  for (float count : {1.0F, 2.0F, 3.0F, 4.0F}) {
    EXPECT_THAT(ValuesOf(session.RunAsync({}, {.stream = stream()}).Wait().value()["y"]),
                Each(count));
  }
}

TEST_F(InteropTest, PinnedTensorsOutliveTheirSession) {
  const Tensor x = Pinned(Open(Branches()), -2);
  const Session session = Open(Branches());
  const Tensor y = Pinned(session, 0);
  EXPECT_EQ(session.RunInto({{"x", x}}, {{"y", y}}).message(), "");
  EXPECT_THAT(ValuesOf(y), Each(-2.0F));
}

TEST_F(InteropTest, MemoryThatIsNotWhereItIsSaidToBeIsRefused) {
  const Session session = Open(Branches());
  const engine::Memory on_gpu = Zeros(kBytes);
  const Tensor on_host = Floats({kCount}, 0);
  const auto refusal = [&](const StatusOr<Tensor>& x) {
    return session.Run({{"x", *x}}).status().message();
  };
  EXPECT_THAT(refusal(Tensor::BorrowOn("cuda:0", kFloat32, {kCount}, on_host.data())),
              HasSubstr(R"(input "x": it is said to be on cuda:0, but its memory is not)"));
  EXPECT_THAT(refusal(Tensor::Borrow(kFloat32, {kCount}, on_gpu.get())),
              HasSubstr("Tensor::BorrowOn"));
  EXPECT_THAT(refusal(Tensor::BorrowOn("cuda:1", kFloat32, {kCount}, on_gpu.get())),
              HasSubstr("it is on cuda:1, but the session runs on cuda:0"));
  EXPECT_EQ(refusal(OnGpu(on_gpu)), "");
}

}  // namespace
}  // namespace braid::cuda::test
