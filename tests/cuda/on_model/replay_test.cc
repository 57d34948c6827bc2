// Which calls a session's runs make, and what becomes of a run when one fails.

#include <cuda_runtime_api.h>
#include <gmock/gmock.h>

#include <vector>

#include "engine/device/cuda/cuda_device.h"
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
