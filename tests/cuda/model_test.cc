// Shows that the stand-in catches the mistakes that it is there to catch.

#include "tests/cuda/model/model.h"

#include <gmock/gmock.h>

#include <cstdint>
#include <vector>

#include "engine/device/cuda/cuda_device.h"
#include "kernels/cuda/backend.h"
#include "tests/cuda/products.h"
#include "tests/cuda/relay.h"

namespace braid::cuda::test {
namespace {

using engine::Region;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr float kOne = 1;
constexpr float kZero = 0;

class ModelTest : public RelayTest {
 protected:
  const Cublas& BlasOf(engine::Context& owner) {
    EXPECT_EQ(static_cast<CudaDevice&>(device()).RequireCublas(), absl::OkStatus());
    return *CudaContext::Of(owner).cublas();
  }

  // c[2, 2] = a[2, 3] b[3, 2], column-major and end to end from `a`.
  static cublasStatus_t Gemm(const Cublas& blas, std::byte* a, int64_t lda, int64_t ldb) {
    return blas.api().gemm(blas.handle(), CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 3, &kOne, a, CUDA_R_32F,
                           lda, a + 24, CUDA_R_32F, ldb, &kZero, a + 48, CUDA_R_32F, 2,
                           CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  }

  static void ExpectBroken(const char* rule) {
    EXPECT_THAT(model::TakeViolations(), ElementsAre(HasSubstr(rule)));
  }
};

TEST_F(ModelTest, CublasIsColumnMajor) {
  Array all = Array::Of(kFloat32, {16}, {1, 4, 2, 5, 3, 6, 7, 9, 11, 8, 10, 12, 0, 0, 0, 0});
  const engine::Memory memory = ToDevice(all.bytes);
  ASSERT_EQ(Gemm(BlasOf(context()), memory.get(), 2, 3), CUBLAS_STATUS_SUCCESS);
  all.bytes = FromDevice(memory.get(), 64);
  EXPECT_TRUE(Equal(all.Sliced(0, 12, 4), {58, 139, 64, 154}));
}

TEST_F(ModelTest, CatchesSwappedLeadingDimensions) {
  const engine::Memory memory = ToDevice(std::vector<std::byte>(64));
  EXPECT_EQ(Gemm(BlasOf(context()), memory.get(), 3, 2), CUBLAS_STATUS_INVALID_VALUE);
  ExpectBroken("a leading dimension");
}

TEST_F(ModelTest, CatchesAMatrixPastItsAllocation) {
  const engine::Memory memory = ToDevice(std::vector<std::byte>(60));
  ASSERT_EQ(Gemm(BlasOf(context()), memory.get(), 2, 3), CUBLAS_STATUS_SUCCESS);
  EXPECT_FALSE(Drain({&context()}).ok());
  ExpectBroken("a matrix leaves the device's memory");
}

TEST_F(ModelTest, CatchesAWorkspaceSharedByTwoStreams) {
  const auto other = Must(device().CreateContext(engine::Role::kCompute));
  const engine::Memory memory = ToDevice(std::vector<std::byte>(1024));
  for (engine::Context* owner : {&context(), other.get()}) {
    const Cublas& blas = BlasOf(*owner);
    ASSERT_EQ(blas.api().set_workspace(blas.handle(), memory.get() + 256, 256),
              CUBLAS_STATUS_SUCCESS);
  }
  EXPECT_EQ(Gemm(BlasOf(context()), memory.get(), 2, 3), CUBLAS_STATUS_INVALID_VALUE);
  ExpectBroken("share a workspace");
}

TEST_F(ModelTest, CatchesMemoryThatAKernelCannotReach) {
  Array x = Random(kFloat32, {4});
  const Prepared negate = Must(Prepare({"Neg", {x}, {x.desc}}));
  const auto neighbour = Must(CudaBackend().open(1, {}));
  const engine::Memory foreign = Must(neighbour->Allocate(16, engine::MemoryUse::kArena));
  for (std::byte* data : {x.bytes.data(), foreign.get()}) {
    const Region region[] = {{data, data, data + 16}};
    ASSERT_OK(context().Launch(*negate.kernel, {region, region}));
    EXPECT_FALSE(Drain({&context()}).ok());
    ExpectBroken("cannot reach");
  }
}

TEST_F(ModelTest, CatchesTheHostReadingDeviceMemory) {
  const engine::Memory memory = ToDevice(std::vector<std::byte>(4));
  const volatile std::byte* data = memory.get();
  EXPECT_DEATH([[maybe_unused]] const std::byte read = *data, "");
}

TEST_F(ModelTest, ShowsAMissingWait) {
  int wrong = 0;
  for (int round = 0; round < 50; ++round) wrong += Relay(false) ? 0 : 1;
  EXPECT_GT(wrong, 10);
}

// Another stream takes the scratch once the launch has returned, not once the step has completed.
TEST_F(ModelTest, ShowsPointerArraysReleasedTooEarly) {
  const Prepared product =
      Must(Prepare(MatMulCall(Random(kFloat32, {3, 1, 4, 4}), Random(kFloat32, {2, 4, 4}))));
  const auto other = Must(device().CreateContext(engine::Role::kCompute));
  const engine::Memory memory = ToDevice(std::vector<std::byte>(4096));
  const auto region = [&](int index) {
    std::byte* data = memory.get() + 1024 * index;
    return Region{data, data, data + 1024};
  };
  const Region inputs[] = {region(0), region(1)};
  const Region outputs[] = {region(2)};
  int corrupted = 0;
  for (int round = 0; round < 200; ++round) {
    ASSERT_OK(context().Launch(*product.kernel, {inputs, outputs, region(3)}));
    ASSERT_EQ(cudaMemsetAsync(region(3).data, 0, 1024, CudaContext::Of(*other).stream()),
              cudaSuccess);
    if (Drain({&context(), other.get()}).ok()) continue;
    ++corrupted;
    ExpectBroken("a matrix leaves the device's memory");
  }
  EXPECT_GT(corrupted, 0);
}

}  // namespace
}  // namespace braid::cuda::test
