// Which calls a session's runs make, and what becomes of a run when one fails.

#include <cuda_runtime_api.h>
#include <gmock/gmock.h>

#include <thread>
#include <vector>

#include "engine/device/cuda/cuda_device.h"
#include "engine/device/cuda/error.h"
#include "tests/cuda/fixture.h"
#include "tests/cuda/graphs.h"
#include "tests/cuda/model/model.h"

namespace braid::cuda::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

Graph ThreeBranches() {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"n", 4});
  const Value product = g.MatMul(x, g.Constant(Floats({4, 4}, 1)));
  g.Output("y", g.Concat({product, g.Softmax(x), g.Tanh(x)}, 1));
  return g.Build().value();
}

class ReplayTest : public CudaTest {
 protected:
  Session Open(bool capture = true) const {
    return Session::Create(graph_, {.devices = "cuda:0", .streams = 3, .capture = capture}).value();
  }

  // On new tensors, and with values that no other run has had.
  testing::AssertionResult RunsRight(const Session& session, int64_t rows = 2) {
    const TensorMap inputs = {{"x", Floats({rows, 4}, ++runs_)}};
    held_.push_back(inputs);
    return Agree(session.Run(inputs), cpu_.Run(inputs).value(), kClose);
  }

  const Graph graph_ = ThreeBranches();
  const Session cpu_ = Session::Create(graph_, {.devices = "cpu", .threads = 1}).value();
  std::vector<TensorMap> held_;  // So that no address comes twice.
  int64_t runs_ = 0;
};

TEST_F(ReplayTest, AThousandRunsOnBuffersThatMoveCaptureOnceAndLaunchOnceEach) {
  const Session session = Open();
  ASSERT_TRUE(RunsRight(session));
  ASSERT_TRUE(RunsRight(session));
  const int64_t kernels = model::Calls("cudaLaunchKernel");
  const int64_t allocations = model::Calls("cudaMalloc") + model::Calls("cudaHostAlloc");
  const int64_t pageable = model::Calls("pageable copy");
  for (int run = 0; run < 1000; ++run) ASSERT_TRUE(RunsRight(session));
  EXPECT_EQ(model::Calls("cudaStreamBeginCapture"), 1);
  EXPECT_EQ(model::Calls("cudaGraphLaunch"), 1001);
  EXPECT_EQ(model::Calls("cudaLaunchKernel"), kernels);
  EXPECT_EQ(model::Calls("cudaMalloc") + model::Calls("cudaHostAlloc"), allocations);
  EXPECT_EQ(model::Calls("pageable copy"), pageable);
}

// The fixture's graphs on two rows, in the GPU's memory.
class DirectTest : public ReplayTest {
 protected:
  static constexpr int64_t kSlot = 256;

  // Runs on the buffers at these byte offsets, checks the result, and returns the copies made.
  int64_t Copies(const Session& session, int64_t x_offset, int64_t y_offset,
                 const Session* reference = nullptr) {
    if (x_ == nullptr) x_ = Zeros(1024 * kSlot);
    if (y_ == nullptr) y_ = Zeros(1024 * kSlot);
    const Tensor x = Floats({2, 4}, ++runs_);
    const TensorMap expected = (reference != nullptr ? *reference : cpu_).Run({{"x", x}}).value();
    const Tensor y = Floats({2, expected["y"].shape()[1]}, 0);
    const auto on_gpu = [](const Tensor& like, std::byte* data) {
      return Tensor::BorrowOn("cuda:0", kFloat32, {2, like.shape()[1]}, data).value();
    };
    const auto copy = [&](void* to, const void* from, int64_t bytes) {
      EXPECT_EQ(
          cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, CudaContext::Of(context()).stream()),
          cudaSuccess);
      EXPECT_EQ(Drain({&context()}), absl::OkStatus());
    };
    copy(x_.get() + x_offset, x.data(), x.bytes());
    const int64_t before = model::Calls("cudaMemcpyAsync");
    EXPECT_EQ(session
                  .RunInto({{"x", on_gpu(x, x_.get() + x_offset)}},
                           {{"y", on_gpu(y, y_.get() + y_offset)}})
                  .message(),
              "");
    const int64_t copies = model::Calls("cudaMemcpyAsync") - before;
    copy(y.data(), y_.get() + y_offset, y.bytes());
    EXPECT_TRUE(Agree(TensorMap{{"y", y}}, expected, kClose));
    return copies;
  }

  void TearDown() override {
    x_ = y_ = nullptr;
    ReplayTest::TearDown();
  }

  engine::Memory x_;
  engine::Memory y_;
};

TEST_F(DirectTest, WithoutCaptureOnlyUnalignedBuffersAreCopied) {
  const Session session = Open(/*capture=*/false);
  Copies(session, 0, 0);
  EXPECT_EQ(Copies(session, kSlot, 2 * kSlot), 0);
  EXPECT_EQ(Copies(session, 16, 0), 1);
  EXPECT_EQ(Copies(session, 0, 16), 1);
  EXPECT_EQ(Copies(session, 4, 4), 2);
}

TEST_F(DirectTest, BuffersThatStayAreCapturedWithTheBody) {
  const Session session = Open();
  Copies(session, 0, 0);
  for (int run = 0; run < 10; ++run) EXPECT_EQ(Copies(session, 0, 0), 0);
  EXPECT_EQ(model::Calls("cudaStreamBeginCapture"), 1);
  EXPECT_EQ(model::Calls("cudaGraphLaunch"), 10);
  // Other buffers are copied until they have stayed for a while, and cost the first ones nothing.
  EXPECT_EQ(Copies(session, kSlot, 0), 2);
  EXPECT_EQ(Copies(session, 0, 0), 0);
  for (int run = 0; run < 20; ++run) EXPECT_EQ(Copies(session, kSlot, 0), run < 8 ? 2 : 0) << run;
  EXPECT_EQ(model::Calls("cudaStreamBeginCapture"), 3);
}

TEST_F(DirectTest, AThousandRunsOnBuffersThatMoveCaptureOnce) {
  const Session session = Open();
  Copies(session, 0, 0);
  for (int run = 1; run <= 1000; ++run) ASSERT_EQ(Copies(session, run * kSlot, run * kSlot), 2);
  EXPECT_EQ(model::Calls("cudaStreamBeginCapture"), 1);
}

TEST_F(DirectTest, BuffersThatKeepSettlingAndMovingAreNotChased) {
  const Session session = Open();
  for (int run = 0; run < 300; ++run) Copies(session, run / 10 * kSlot, 0);
  EXPECT_EQ(model::Calls("cudaStreamBeginCapture"), 3);
}

TEST_F(DirectTest, ALoneProductIsOneCallWhereverItsBuffersLie) {
  GraphBuilder g;
  g.Output("y", g.MatMul(g.Input("x", kFloat32, {2, 4}), g.Constant(Floats({4, 4}, 1))));
  const Graph graph = g.Build().value();
  const Session reference = Session::Create(graph, {.devices = "cpu", .threads = 1}).value();
  const Session session = OnCuda(graph, 1);
  Copies(session, 0, 0, &reference);
  model::Reset(0);
  for (int run = 0; run < 6; ++run) EXPECT_EQ(Copies(session, run / 3 * kSlot, 0, &reference), 0);
  EXPECT_EQ(model::Calls("cublasGemmEx"), 6);
  for (const char* function : {"cudaStreamBeginCapture", "cudaStreamWaitEvent", "cudaMalloc"}) {
    EXPECT_EQ(model::Calls(function), 0) << function;
  }
}

TEST_F(ReplayTest, NothingIsCapturedForAShapeThatComesOnceOrIfThatIsTurnedOff) {
  const Session varied = Open();
  const Session plain = Open(/*capture=*/false);
  for (int rows = 1; rows < 5; ++rows) {
    EXPECT_TRUE(RunsRight(varied, rows));
    EXPECT_TRUE(RunsRight(plain));
  }
  EXPECT_EQ(model::Calls("cudaStreamBeginCapture"), 0);
}

TEST_F(ReplayTest, APlanIsCapturedAgainWhenItsArenaHasMoved) {
  const Session session = Open();
  for (int rows : {2, 2, 5000, 2, 2}) EXPECT_TRUE(RunsRight(session, rows));
  EXPECT_EQ(model::Calls("cudaStreamBeginCapture"), 2);
}

TEST_F(ReplayTest, AFailedCaptureCostsNoRunAndIsTriedAgain) {
  for (const char* function : {"cudaStreamBeginCapture", "cudaLaunchKernel", "cudaStreamWaitEvent",
                               "cudaGraphInstantiate"}) {
    const Session session = Open();
    ASSERT_TRUE(RunsRight(session));
    model::Reset(0);
    model::FailNext(function, cudaErrorMemoryAllocation);
    for (int run = 0; run < 3; ++run) EXPECT_TRUE(RunsRight(session)) << function;
    EXPECT_EQ(model::Calls("cudaStreamBeginCapture"), 2) << function;
    EXPECT_EQ(model::Calls("cudaGraphLaunch"), 2) << function;
  }
}

TEST_F(ReplayTest, APlanThatCannotBeCapturedIsLaunchedStepByStep) {
  const Session session = Open();
  for (int run = 0; run < 10; ++run) {
    model::FailNext("cudaGraphInstantiate", cudaErrorNotSupported);
    EXPECT_TRUE(RunsRight(session));
  }
  EXPECT_EQ(model::Calls("cudaStreamBeginCapture"), 3);
  EXPECT_EQ(model::Calls("cudaGraphLaunch"), 0);
}

TEST_F(ReplayTest, ALossIsReportedAsOneWhateverFailedFirst) {
  const Session session = Open(/*capture=*/false);
  ASSERT_TRUE(RunsRight(session));
  model::FailNext("cudaLaunchKernel", cudaErrorUnknown);
  model::FailNext("cudaStreamSynchronize", cudaErrorLaunchFailure);
  EXPECT_EQ(session.Run({{"x", Floats({2, 4}, 0)}}).status().code(), StatusCode::kUnavailable);
}

TEST_F(ReplayTest, AGpuThatCannotRunTheKernelsIsNotTheDefault) {
  model::FailNext("cudaFuncGetAttributes", cudaErrorNoKernelImageForDevice);
  EXPECT_EQ(Session::Create(graph_).value().devices(), "cpu:0");
  model::FailNext("cudaFuncGetAttributes", cudaErrorNoKernelImageForDevice);
  EXPECT_THAT(Session::Create(graph_, {.devices = "cuda:0"}).status().message(),
              HasSubstr("BRAID_CUDA_ARCHS"));
}

TEST_F(ReplayTest, RunAsyncOnAWarmPlanMakesNoCallThatCanBlock) {
  const Session session = Open();
  const TensorMap inputs = {{"x", Floats({2, 4}, 0)}};
  const TensorMap expected = session.Run(inputs).value();
  void* stream = CudaContext::Of(context()).stream();
  for (const AsyncOptions& options : {AsyncOptions(), AsyncOptions{.stream = stream}}) {
    const int64_t before = model::BlockingCallsOfThisThread();
    const PendingRun run = session.RunAsync(inputs, options);
    EXPECT_EQ(model::BlockingCallsOfThisThread(), before);
    EXPECT_TRUE(Agree(run.Wait(), expected, kSame));
  }
  const int64_t before = model::BlockingCallsOfThisThread();
  EXPECT_TRUE(session.Run(inputs).ok());
  EXPECT_GT(model::BlockingCallsOfThisThread(), before);
}

TEST_F(ReplayTest, ALostDeviceFailsEveryRunAndHangsNone) {
  const Session session = Open();
  for (int run = 0; run < 3; ++run) ASSERT_TRUE(RunsRight(session));
  model::LoseDevices();
  for (int64_t rows : {2, 3}) {
    const TensorMap inputs = {{"x", Floats({rows, 4}, 0)}};
    for (const Status& status :
         {session.Run(inputs).status(), session.RunAsync(inputs).Wait().status()}) {
      EXPECT_EQ(status.code(), StatusCode::kUnavailable);
      EXPECT_THAT(status.message(), HasSubstr("the GPU is lost"));
    }
  }
}

TEST_F(ReplayTest, RunningOutOfDeviceMemoryNamesTheNodeAndLeavesTheSessionUsable) {
  GraphBuilder g;
  const Value column = g.Input("x", kFloat32, {"n", 1});
  const Value table = g.MatMul(column, g.Transpose(column, {1, 0}));
  g.Output("y", g.MatMul(table, column));
  const Session session = OnCuda(g.Build().value(), 1);
  const Status status = session.Run({{"x", Floats({20'000, 1}, 0)}}).status();
  EXPECT_EQ(status.code(), StatusCode::kResourceExhausted);
  EXPECT_THAT(status.message(),
              AllOf(HasSubstr("MatMul_1"), HasSubstr("on cuda:0"), HasSubstr("out of memory")));
  EXPECT_TRUE(session.Run({{"x", Floats({2, 1}, 0)}}).ok());
}

TEST_F(ReplayTest, ANewThreadOnTheSecondGpuMakesNoContextOnTheFirst) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {4, 4});
  g.Output("y", g.Mul(g.Tanh(g.Softmax(g.MatMul(x, x))), x));
  const Graph graph = g.Build().value();
  model::Reset(0);
  std::jthread([&] {
    {
      const Session session = Session::Create(graph, {.devices = "cuda:1"}).value();
      const TensorMap inputs = {{"x", session.AllocatePinned(kFloat32, {4, 4}).value()}};
      for (int run = 0; run < 2; ++run) EXPECT_TRUE(session.Run(inputs).ok());
      EXPECT_TRUE(session.RunAsync(inputs).Wait().ok());
    }
    EXPECT_EQ(model::Calls("context of cuda:0"), 0);
    EXPECT_GT(model::Calls("context of cuda:1"), 0);
    // The thread's own calls still go to its default device.
    size_t bytes = 0;
    EXPECT_EQ(cudaMemGetInfo(&bytes, &bytes), cudaSuccess);
    EXPECT_EQ(model::Calls("context of cuda:0"), 1);
  }).join();
}

TEST_F(ReplayTest, ASessionLeavesAnotherThreadsGlobalCaptureAlone) {
  cudaStream_t stream = CudaContext::Of(context()).stream();
  ASSERT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
  std::jthread([&] {
    {
      const Session session = Open();
      for (int run = 0; run < 3; ++run) EXPECT_TRUE(RunsRight(session));
    }
    EXPECT_THAT(model::TakeViolations(), testing::IsEmpty());
    // The thread has its mode back, in which the model refuses such calls.
    void* memory = nullptr;
    EXPECT_EQ(cudaMalloc(&memory, 4), cudaErrorStreamCaptureUnsupported);
    EXPECT_THAT(model::TakeViolations(), testing::ElementsAre(HasSubstr("global capture")));
  }).join();
  cudaGraph_t graph = nullptr;
  Discard(cudaStreamEndCapture(stream, &graph));
}

TEST_F(ReplayTest, TheModelRejectsWhatACaptureForbids) {
  const auto other = Must(device().CreateContext(engine::Role::kCompute));
  const auto event = Must(device().CreateEvent(false));
  const auto capture = [&](absl::FunctionRef<absl::Status()> enqueue) {
    EXPECT_FALSE(device().accelerator()->Capture(context(), enqueue).ok());
    return model::TakeViolations();
  };
  ASSERT_OK(other->Record(*event));
  EXPECT_THAT(capture([&] { return context().Wait(*event); }),
              testing::ElementsAre(HasSubstr("boundary")));
  EXPECT_THAT(capture([&] { return Drain({&context()}); }),
              testing::ElementsAre(HasSubstr("can block")));
  const engine::Memory memory = Zeros(4);
  EXPECT_THAT(capture([&] {
                BRAID_RETURN_IF_ERROR(context().Record(*event));
                BRAID_RETURN_IF_ERROR(other->Wait(*event));
                EXPECT_EQ(cudaMemsetAsync(memory.get(), 0, 4, CudaContext::Of(*other).stream()),
                          cudaSuccess);
                return absl::OkStatus();
              }),
              testing::ElementsAre(HasSubstr("did not rejoin")));
}

}  // namespace
}  // namespace braid::cuda::test
