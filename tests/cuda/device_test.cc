#include <cuda_runtime_api.h>
#include <gmock/gmock.h>

#include <cstdint>
#include <thread>

#include "engine/device/cuda/cuda_device.h"
#include "kernels/cuda/backend.h"
#include "tests/cuda/products.h"
#include "tests/cuda/relay.h"

namespace braid::cuda::test {
namespace {

using engine::MemoryUse;
using engine::Role;
using testing::HasSubstr;

using DeviceTest = RelayTest;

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

TEST_F(DeviceTest, TimesEvents) {
  const auto start = Must(device().CreateEvent(true));
  const auto end = Must(device().CreateEvent(true));
  ASSERT_OK(context().Record(*start));
  EXPECT_TRUE(Relay(true));
  ASSERT_OK(context().Record(*end));
  ASSERT_OK(Drain({&context()}));
  EXPECT_GT(Must(end->MicrosecondsSince(*start)), 0);
}

TEST_F(DeviceTest, EachComputeContextHasItsOwnCublasHandle) {
  const Array a = Random(kFloat32, {4, 4});
  const Prepared product = Must(Prepare(MatMulCall(a, a)));
  const auto later = Must(device().CreateContext(Role::kCompute));
  const Cublas* first = CudaContext::Of(context()).cublas();
  const Cublas* second = CudaContext::Of(*later).cublas();
  ASSERT_TRUE(first != nullptr && second != nullptr);
  EXPECT_NE(first->handle(), second->handle());
  EXPECT_EQ(CudaContext::Of(*Must(device().CreateContext(Role::kCopy))).cublas(), nullptr);
}

TEST_F(DeviceTest, LeavesTheCallersCurrentDeviceAlone) {
  if (Must(CudaBackend().list()).size() < 2) GTEST_SKIP() << "needs two GPUs";
  std::jthread([&] {
    ASSERT_EQ(cudaSetDevice(1), cudaSuccess);
    const Array a = Random(kFloat32, {3, 1, 4, 4});
    const Array b = Random(kFloat32, {2, 4, 4});
    EXPECT_TRUE(IsProduct(Compute(MatMulCall(a, b)), a, b));
    EXPECT_TRUE(Relay(true));
    int current = 0;
    ASSERT_EQ(cudaGetDevice(&current), cudaSuccess);
    EXPECT_EQ(current, 1);
  }).join();
}

}  // namespace
}  // namespace braid::cuda::test
