#include <cuda_runtime_api.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <thread>

#include "engine/device/cuda/cuda_device.h"
#include "kernels/cuda/backend.h"
#include "tests/cuda/fixture.h"
#include "tests/cuda/products.h"
#include "tests/support/has_kernel.h"

namespace braid::cuda::test {
namespace {

using engine::MemoryUse;
using engine::Role;
using testing::HasSubstr;

using DeviceTest = CudaTest;

TEST_F(DeviceTest, NamesADeviceThatIsNotThere) {
  const int count = static_cast<int>(Must(CudaBackend().list()).size());
  for (int index : {-1, count}) {
    const absl::Status status = CudaBackend().open(index, {}).status();
    EXPECT_EQ(status.code(), absl::StatusCode::kUnavailable);
    EXPECT_THAT(status.message(), HasSubstr(absl::StrCat("there is no cuda:", index)));
  }
}

TEST_F(DeviceTest, AllocationsAreAligned) {
  for (MemoryUse use : {MemoryUse::kArena, MemoryUse::kPersistent, MemoryUse::kShared}) {
    for (int64_t bytes : {0, 1, 1000}) {
      const engine::Memory memory = Must(device().Allocate(bytes, use));
      EXPECT_NE(memory, nullptr);
      EXPECT_EQ(reinterpret_cast<uintptr_t>(memory.get()) % engine::kScratchAlignment, 0U);
    }
  }
}

TEST_F(DeviceTest, WorksAfterRunningOutOfMemory) {
  const absl::Status status = device().Allocate(int64_t{1} << 44, MemoryUse::kArena).status();
  EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted);
  EXPECT_THAT(status.message(), HasSubstr("cannot allocate 17592186044416 bytes on cuda:0"));
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  EXPECT_TRUE(Relay(true));
}

TEST_F(DeviceTest, WaitsOrderStreams) {
  for (int round = 0; round < 50; ++round) ASSERT_TRUE(Relay(true)) << "round " << round;
}

TEST_F(DeviceTest, StreamsAreNonBlockingAndCommunicationComesFirst) {
  const auto priority = [&](Role role) {
    const auto context = Must(device().CreateContext(role));
    cudaStream_t stream = CudaContext::Of(*context).stream();
    unsigned flags = 0;
    EXPECT_EQ(cudaStreamGetFlags(stream, &flags), cudaSuccess);
    EXPECT_EQ(flags, unsigned{cudaStreamNonBlocking});
    int value = 0;
    EXPECT_EQ(cudaStreamGetPriority(stream, &value), cudaSuccess);
    return value;
  };
  EXPECT_LT(priority(Role::kCommunication), priority(Role::kCompute));
  EXPECT_EQ(priority(Role::kCopy), priority(Role::kCompute));
}

// A launch has at most 256 warps a multiprocessor.
TEST_F(DeviceTest, KernelsCoverMoreWorkThanTheGrid) {
  const int64_t rows = 257 * static_cast<CudaDevice&>(device()).properties().multiProcessorCount;
  const Input x = Random({rows, 33});
  const Array negated = Must(Compute(UnaryCall("Neg", x)));
  EXPECT_TRUE(std::ranges::equal(x.array.values, negated.values, {}, std::negate()));
  const Array shares = Must(Compute(UnaryCall("Softmax", x, {{"axis", 1}}), {.in_place_input = 0}));
  for (auto row = shares.values.begin(); row != shares.values.end(); row += 33) {
    ASSERT_NEAR(std::accumulate(row, row + 33, Real{0}), 1, 1e-6);
  }
}

TEST_F(DeviceTest, TimesEvents) {
  const auto start = Must(device().CreateEvent(true));
  const auto end = Must(device().CreateEvent(true));
  ASSERT_OK(context().Record(*start));
  EXPECT_TRUE(Relay(true));
  ASSERT_OK(context().Record(*end));
  ASSERT_OK(Drain({&context()}));
  EXPECT_GT(Must(end->MicrosecondsSince(*start)), 0);
}

TEST_F(DeviceTest, EachComputeContextHasItsOwnHandles) {
  auto& gpu = static_cast<CudaDevice&>(device());
  ASSERT_OK(gpu.RequireCublasLt().status());
  if (braid::test::HasKernel(gpu, "Conv")) {
    ASSERT_OK(gpu.RequireCudnn().status());
  }
  const auto later = Must(device().CreateContext(Role::kCompute));
  const CudaContext& first = CudaContext::Of(context());
  const CudaContext& second = CudaContext::Of(*later);
  ASSERT_TRUE(first.cublas() && second.cublas() && first.cublas_lt() && second.cublas_lt());
  EXPECT_NE(first.cublas()->handle(), second.cublas()->handle());
  EXPECT_NE(first.cublas()->workspace().data(), second.cublas()->workspace().data());
  EXPECT_NE(first.cublas_lt()->handle(), second.cublas_lt()->handle());
  EXPECT_EQ(first.cudnn() && second.cudnn() && first.cudnn() != second.cudnn(),
            braid::test::HasKernel(gpu, "Conv"));
  EXPECT_EQ(CudaContext::Of(*Must(device().CreateContext(Role::kCopy))).cublas(), nullptr);
}

TEST_F(DeviceTest, LeavesTheCallersCurrentDeviceAlone) {
  if (Must(CudaBackend().list()).size() < 2) GTEST_SKIP() << "needs two GPUs";
  std::jthread([&] {
    ASSERT_EQ(cudaSetDevice(1), cudaSuccess);
    const Call call = MatMulCall(Random({3, 1, 4, 4}), Random({2, 4, 4}));
    EXPECT_TRUE(IsProduct(Compute(call), call));
    EXPECT_TRUE(Relay(true));
    int current = 0;
    ASSERT_EQ(cudaGetDevice(&current), cudaSuccess);
    EXPECT_EQ(current, 1);
  }).join();
}

}  // namespace
}  // namespace braid::cuda::test
