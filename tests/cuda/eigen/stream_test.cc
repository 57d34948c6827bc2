#include "kernels/cuda/eigen/stream.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <span>
#include <vector>

#include "engine/device/cuda/properties.h"
#include "kernels/cuda/eigen/enqueue.h"
#include "tests/cuda/eigen/other_unit.h"
#include "tests/cuda/fixture.h"

namespace braid::cuda::test {
namespace {

class EigenStreamTest : public CudaTest {
 protected:
  const CudaDevice& cuda() { return static_cast<CudaDevice&>(device()); }
  static cudaStream_t StreamOf(engine::Context& owner) { return CudaContext::Of(owner).stream(); }

  // Garbage that the host can read too.
  std::span<std::byte> Bytes(int64_t count) {
    memory_.push_back(Must(device().Allocate(count, engine::MemoryUse::kShared)));
    std::fill_n(memory_.back().get(), count, std::byte{0xFF});
    return {memory_.back().get(), static_cast<size_t>(count)};
  }

  void TearDown() override {
    memory_.clear();
    CudaTest::TearDown();
  }

 private:
  std::vector<engine::Memory> memory_;
};

class CompiledOnlyEigenStreamTest : public EigenStreamTest {};

TEST_F(EigenStreamTest, TwoUnitsSeeTheOneTableOfProperties) {
  const cudaDeviceProp& table = AllProperties()->front();
  ASSERT_GT(table.multiProcessorCount, 0);
  const EigenStream here(cuda());
  const auto there = MakeStreamInOtherUnit(cuda());
  for (const EigenStream* stream : {&here, static_cast<const EigenStream*>(there.get())}) {
    EXPECT_EQ(&stream->deviceProperties(), &table);
    EXPECT_EQ(Eigen::GpuDevice(stream).getNumGpuMultiProcessors(), table.multiProcessorCount);
    EXPECT_EQ(MultiprocessorsInOtherUnit(*stream), table.multiProcessorCount);
  }
}

TEST_F(EigenStreamTest, HandsOutEachPieceOfScratchOnce) {
  const std::span<std::byte> scratch = Bytes(EigenStream::ScratchBytes({300, 1}));
  EigenStream stream(cuda());
  stream.Bind(StreamOf(context()), scratch);
  const Eigen::GpuDevice eigen(&stream);
  const auto offset = [&](void* piece) { return static_cast<std::byte*>(piece) - scratch.data(); };
  void* first = eigen.allocate_temp(300);
  eigen.deallocate_temp(first);
  EXPECT_EQ(offset(first), 0);
  EXPECT_EQ(offset(eigen.allocate_temp(1)), 512);
  for (int again = 0; again < 2; ++again) {
    EXPECT_EQ(offset(eigen.scratchpad()), 768);
    EXPECT_EQ(offset(eigen.semaphore()), 768 + Eigen::kGpuScratchSize);
  }
  ASSERT_OK(Drain({&context()}));
  EXPECT_EQ(std::ssize(scratch), offset(eigen.semaphore()) + engine::kScratchAlignment);
}

TEST_F(EigenStreamTest, EachBindingHasItsOwnStreamScratchpadAndSemaphore) {
  const auto other = Must(device().CreateContext(engine::Role::kCompute));
  EigenStream stream(cuda());
  const Eigen::GpuDevice eigen(&stream);
  for (engine::Context* owner : {&context(), other.get()}) {
    const std::span<std::byte> scratch = Bytes(EigenStream::ScratchBytes({}));
    stream.Bind(StreamOf(*owner), scratch);
    EXPECT_EQ(eigen.stream(), StreamOf(*owner));
    EXPECT_EQ(eigen.scratchpad(), scratch.data());
    const unsigned* semaphore = eigen.semaphore();
    ASSERT_OK(stream.Finish());
    ASSERT_OK(Drain({owner}));
    EXPECT_EQ(*semaphore, 0);
  }
}

// The stream object is rebound, and then gone, while both launches are still queued.
TEST_F(CompiledOnlyEigenStreamTest, TemporariesOutliveTheLaunchOnEachStream) {
  constexpr int64_t kPixels = 5000;
  const auto other = Must(device().CreateContext(engine::Role::kCompute));
  engine::Context* const owners[] = {&context(), other.get()};
  std::span<float> values[2];
  auto stream = MakeStreamInOtherUnit(cuda());
  for (int i : {0, 1}) {
    values[i] = {reinterpret_cast<float*>(Bytes(2 * kPixels * sizeof(float)).data()), 2 * kPixels};
    std::ranges::fill(values[i], i == 0 ? 2 : 8);
    const Operand x{values[i].data(), kElementOf<float>};
    // Each element over the sum of the squares of its pixel's two.
    const LrnArgs args{.y = x,
                       .x = x,
                       .pixels = kPixels,
                       .channels = 2,
                       .before = 1,
                       .after = 1,
                       .scale = 1,
                       .beta = 1};
    stream->Bind(StreamOf(*owners[i]), Bytes(EigenStream::ScratchBytes({args.TemporaryBytes()})));
    Enqueue(Eigen::GpuDevice(stream.get()), args);
    ASSERT_OK(stream->Finish());
  }
  stream.reset();
  ASSERT_OK(Drain({owners[0], owners[1]}));
  EXPECT_THAT(values[0], testing::Each(testing::FloatEq(0.25F)));
  EXPECT_THAT(values[1], testing::Each(testing::FloatEq(0.0625F)));
}

}  // namespace
}  // namespace braid::cuda::test
