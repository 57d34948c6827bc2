// What the back end asks of the vendors' libraries, and how it takes their failures. Only the
// stand-in can count calls or make one fail.

#include <gmock/gmock.h>

#include <string>
#include <utility>
#include <vector>

#include "braid/braid.h"
#include "tests/cuda/fixture.h"
#include "tests/cuda/model/model.h"
#include "tests/cuda/products.h"

namespace braid::cuda::test {
namespace {

using testing::HasSubstr;

class CallsTest : public CudaTest {
 protected:
  // The calls that one product makes, such as "1 kernel, 1 pointers".
  std::string Route(const Shape& a, const Shape& b, DType dtype = kFloat32,
                    int64_t misalignment = 0) {
    const Call call = MatMulCall(Random(a, dtype), Random(b, dtype));
    model::Reset(0);
    EXPECT_TRUE(IsProduct(Compute(call, {.misalignment = misalignment}), call));
    const std::pair<const char*, const char*> functions[] = {
        {"cudaMemsetAsync", "memset"},
        {"cudaLaunchKernel", "kernel"},
        {"cublasGemmEx", "single"},
        {"cublasGemmStridedBatchedEx", "strided"},
        {"cublasGemmBatchedEx", "pointers"}};
    std::string route;
    for (const auto& [function, name] : functions) {
      const int64_t calls = model::Calls(function);
      if (calls > 0) absl::StrAppend(&route, route.empty() ? "" : ", ", calls, " ", name);
    }
    return route;
  }

  absl::Status Multiply() {
    const Call call = MatMulCall(Random({3, 1, 4, 4}), Random({2, 4, 4}));
    BRAID_ASSIGN_OR_RETURN(const Array c, Compute(call));
    EXPECT_TRUE(IsProduct(c, call));
    return absl::OkStatus();
  }
};

TEST_F(CallsTest, MatMulTakesTheDocumentedRoute) {
  EXPECT_EQ(Route({2, 3, 5, 7}, {7, 3}), "1 single");
  EXPECT_EQ(Route({2, 3, 5, 7}, {2, 3, 7, 3}), "1 strided");
  EXPECT_EQ(Route({4, 4}, {6, 4, 4}), "1 strided");
  EXPECT_EQ(Route({5, 7}, {2, 3, 7, 3}, kFloat16, /*misalignment=*/1), "1 strided");
  EXPECT_EQ(Route({3, 1, 4, 4}, {5, 4, 4}), "1 kernel, 1 pointers");
  EXPECT_EQ(Route({2, 1, 105, 101}, {2, 101, 103}), "4 single");
  EXPECT_EQ(Route({2, 3, 65, 81}, {3, 81, 71}), "2 strided");
  EXPECT_EQ(Route({3, 1, 5, 7}, {4, 7, 3}), "1 kernel");
  EXPECT_EQ(Route({3, 1, 4, 4}, {5, 4, 4}, kFloat32, /*misalignment=*/1), "1 kernel");
  EXPECT_EQ(Route({5, 7}, {7, 3}, kInt32), "1 kernel");
  EXPECT_EQ(Route({5, 0}, {0, 3}), "1 memset");
}

TEST_F(CallsTest, ARefusedStrideOfZeroIsNotPassedAgain) {
  const Call call = MatMulCall(Random({4, 4}), Random({6, 4, 4}));
  const Preparation prepared = Must(Prepare(device(), call));
  model::FailNext("zero stride", CUBLAS_STATUS_INVALID_VALUE);
  for (int launch = 0; launch < 2; ++launch) {
    const auto bound = Must(conformance::BoundCall::Bind(device(), call, prepared, {}));
    ASSERT_OK(bound->Launch());
    EXPECT_TRUE(IsProduct(bound->Outputs()[0], call));
  }
  EXPECT_EQ(model::Calls("zero stride"), 1);
  EXPECT_EQ(model::Calls("cublasGemmBatchedEx"), 2);
}

TEST_F(CallsTest, ATestsCallsShareAContextAndHaveTheirOperandsOnTheDevice) {
  ASSERT_OK(Multiply());
  model::Reset(0);
  ASSERT_OK(Multiply());
  for (const char* function :
       {"cudaHostAlloc", "cudaStreamCreateWithPriority", "cublasSetStream"}) {
    EXPECT_EQ(model::Calls(function), 0) << function;
  }
}

TEST_F(CallsTest, AKernelReportsThroughTheGpusOwnWord) {
  const Input one = Filled(kInt32, {1}, 1);
  Call call = UnaryCall("Div", one);
  call.inputs.emplace_back(Filled(kInt32, {1}, 0));
  const Preparation prepared = Must(Prepare(device(), call));
  const auto bound = Must(conformance::BoundCall::Bind(device(), call, prepared, {}));
  const engine::FaultSink& faults = bound->args().faults;
  ASSERT_OK(bound->Launch());
  faults.Report(engine::Fault::kCancelled);
  EXPECT_EQ(*faults.word, 0U);
  EXPECT_EQ(bound->fault(), engine::Fault::kDivisionByZero);
}

TEST_F(CallsTest, ALaunchOnlyEnqueues) {
  const Call call = MatMulCall(Random({3, 1, 4, 4}), Random({2, 4, 4}));
  const Preparation prepared = Must(Prepare(device(), call));
  const auto bound = Must(conformance::BoundCall::Bind(device(), call, prepared, {}));
  const int64_t objects = model::LiveObjects();
  model::Reset(0);
  ASSERT_OK(context().Launch(*prepared.kernel, bound->args()));
  EXPECT_EQ(model::Queued(), 2);
  EXPECT_EQ(model::LiveObjects(), objects);
  for (const char* function : {"cudaMalloc", "cudaHostAlloc", "cudaFuncGetAttributes"}) {
    EXPECT_EQ(model::Calls(function), 0) << function;
  }
  ASSERT_OK(Drain({&context()}));
  EXPECT_EQ(model::Queued(), 0);
}

TEST_F(CallsTest, OnlyMatMulLoadsCublas) {
  ASSERT_OK(Compute(UnaryCall("Relu", Random({4}))).status());
  EXPECT_EQ(model::Calls("cublasCreate"), 0);
  const Call call = MatMulCall(Random({4}), Random({4}));
  ASSERT_OK(Prepare(device(), call).status());
  ASSERT_OK(Prepare(device(), call).status());
  EXPECT_EQ(model::Calls("cublasCreate"), 1);
}

TEST_F(CallsTest, AFailedCublasSetUpIsReportedAndTriedAgain) {
  const int64_t objects = model::LiveObjects();
  for (const char* function :
       {"cublasCreate", "cublasSetMathMode", "cublasSetStream", "cublasSetWorkspace"}) {
    model::FailNext(function, CUBLAS_STATUS_ALLOC_FAILED);
    const absl::Status status = Multiply();
    EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted);
    EXPECT_THAT(status.message(), HasSubstr(function));
    EXPECT_EQ(model::LiveObjects(), objects);
  }
  ASSERT_OK(Multiply());
}

TEST_F(CallsTest, AFailedCallNamesItsCause) {
  const struct {
    const char* function;
    int error;
    const char* cause;
  } failures[] = {
      {"cudaMalloc", cudaErrorMemoryAllocation, "out of memory"},
      {"cudaFuncGetAttributes", cudaErrorNoKernelImageForDevice, "BRAID_CUDA_ARCHS"},
      {"cudaLaunchKernel", cudaErrorIllegalAddress, "the GPU is lost"},
      {"cublasGemmBatchedEx", CUBLAS_STATUS_ARCH_MISMATCH, "cuBLAS cannot use cuda:0"},
  };
  for (const auto& [function, error, cause] : failures) {
    model::FailNext(function, error);
    EXPECT_THAT(Multiply().message(), testing::AllOf(HasSubstr(cause), HasSubstr(function)));
    EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  }
  model::FailNext("cudaHostAlloc", cudaErrorMemoryAllocation);
  EXPECT_THAT(device().Allocate(1, engine::MemoryUse::kShared).status().message(),
              testing::AllOf(HasSubstr("cannot pin"), HasSubstr("cudaHostAlloc")));
  ASSERT_OK(Multiply());
}

TEST_F(CallsTest, ASessionOutlivesAFailedRunAndAWarmOneAllocatesNothing) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {2});
  g.Output("y", g.Add(g.MatMul(g.Relu(x), x), g.Mul(x, x)));
  const Session session =
      Session::Create(g.Build().value(), {.devices = "cuda:1", .streams = 2, .capture = false})
          .value();
  const TensorMap inputs = {{"x", Tensor::FromValues<float>({2}, {-1, 3}).value()}};
  for (const char* function :
       {"cudaMalloc", "cudaEventCreateWithFlags", "cudaStreamCreateWithPriority", "cudaMemcpyAsync",
        "cudaLaunchKernel", "cudaEventRecord", "cudaStreamWaitEvent"}) {
    model::FailNext(function, cudaErrorMemoryAllocation);
    const Status status = session.Run(inputs).status();
    EXPECT_EQ(status.code(), StatusCode::kResourceExhausted);
    EXPECT_THAT(status.message(), HasSubstr(function));
    EXPECT_EQ(model::Queued(), 0) << function;
  }
  model::Reset(0);
  const Tensor y = session.Run(inputs).value()["y"];
  EXPECT_EQ(std::vector(y.values<float>().begin(), y.values<float>().end()),
            (std::vector<float>{10, 18}));
  for (const char* function : {"cudaMalloc", "cudaHostAlloc", "cudaEventCreateWithFlags",
                               "cudaStreamCreateWithPriority", "cublasCreate"}) {
    EXPECT_EQ(model::Calls(function), 0) << function;
  }
}

TEST_F(CallsTest, SynchronizeDrainsEveryStreamAfterAFailure) {
  const auto other = Must(device().CreateContext(engine::Role::kCompute));
  const auto event = Must(device().CreateEvent(false));
  ASSERT_OK(other->Record(*event));
  model::FailNext("cudaStreamSynchronize", cudaErrorLaunchFailure);
  EXPECT_THAT(Drain({&context(), other.get()}).message(), HasSubstr("the GPU is lost"));
  EXPECT_EQ(model::Queued(), 0);
}

}  // namespace
}  // namespace braid::cuda::test
