// Shows that the stand-in catches the mistakes that it is there to catch.

#include "tests/cuda/model/model.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "engine/device/cuda/cuda_device.h"
#include "kernels/cuda/backend.h"
#include "tests/cuda/fixture.h"
#include "tests/cuda/products.h"

namespace braid::cuda::test {
namespace {

using engine::Region;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr float kOne = 1;
constexpr float kZero = 0;

class ModelTest : public CudaTest {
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
  const engine::Memory memory = Must(device().Allocate(64, engine::MemoryUse::kShared));
  auto* elements = reinterpret_cast<float*>(memory.get());
  std::ranges::copy(std::vector<float>{1, 4, 2, 5, 3, 6, 7, 9, 11, 8, 10, 12}, elements);
  ASSERT_EQ(Gemm(BlasOf(context()), memory.get(), 2, 3), CUBLAS_STATUS_SUCCESS);
  ASSERT_OK(Drain({&context()}));
  EXPECT_THAT(std::vector(elements + 12, elements + 16), ElementsAre(58, 139, 64, 154));
}

TEST_F(ModelTest, CatchesSwappedLeadingDimensions) {
  const engine::Memory memory = Zeros(64);
  EXPECT_EQ(Gemm(BlasOf(context()), memory.get(), 3, 2), CUBLAS_STATUS_INVALID_VALUE);
  ExpectBroken("a leading dimension");
}

TEST_F(ModelTest, CatchesAMatrixPastItsAllocation) {
  const engine::Memory memory = Zeros(60);
  ASSERT_EQ(Gemm(BlasOf(context()), memory.get(), 2, 3), CUBLAS_STATUS_SUCCESS);
  EXPECT_FALSE(Drain({&context()}).ok());
  ExpectBroken("a matrix leaves the device's memory");
}

TEST_F(ModelTest, CatchesAWorkspaceSharedByTwoStreams) {
  const auto other = Must(device().CreateContext(engine::Role::kCompute));
  const engine::Memory memory = Zeros(1024);
  for (engine::Context* owner : {&context(), other.get()}) {
    const Cublas& blas = BlasOf(*owner);
    ASSERT_EQ(blas.api().set_workspace(blas.handle(), memory.get() + 256, 256),
              CUBLAS_STATUS_SUCCESS);
  }
  EXPECT_EQ(Gemm(BlasOf(context()), memory.get(), 2, 3), CUBLAS_STATUS_INVALID_VALUE);
  ExpectBroken("share a workspace");
}

TEST_F(ModelTest, CatchesMemoryThatAKernelCannotReach) {
  const Preparation negate = Must(Prepare(device(), UnaryCall("Neg", Random({4}))));
  std::vector<std::byte> pageable(16);
  const auto neighbour = Must(CudaBackend().open(1, {}));
  const engine::Memory foreign = Must(neighbour->Allocate(16, engine::MemoryUse::kArena));
  for (std::byte* data : {pageable.data(), foreign.get()}) {
    const Region region[] = {RegionAt(data, 16)};
    ASSERT_OK(context().Launch(*negate.kernel, {region, region}));
    EXPECT_FALSE(Drain({&context()}).ok());
    ExpectBroken("cannot reach");
  }
}

TEST_F(ModelTest, CatchesTheHostReadingDeviceMemory) {
  const engine::Memory memory = Zeros(4);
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
  const Call call = MatMulCall(Random({3, 1, 4, 4}), Random({2, 4, 4}));
  const Preparation product = Must(Prepare(device(), call));
  const auto bound = Must(conformance::BoundCall::Bind(device(), call, product, {}));
  const auto other = Must(device().CreateContext(engine::Role::kCompute));
  int corrupted = 0;
  for (int round = 0; round < 200; ++round) {
    ASSERT_OK(context().Launch(*product.kernel, bound->args()));
    ASSERT_EQ(cudaMemsetAsync(bound->args().scratch.data, 0, product.scratch_bytes,
                              CudaContext::Of(*other).stream()),
              cudaSuccess);
    if (Drain({&context(), other.get()}).ok()) continue;
    ++corrupted;
    ExpectBroken("a matrix leaves the device's memory");
  }
  EXPECT_GT(corrupted, 0);
}

}  // namespace
}  // namespace braid::cuda::test
