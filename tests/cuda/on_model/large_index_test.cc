// Indices past 32 bits. One block of a huge launch runs on tensors that are only address space,
// but for the pages that the block should touch. Any other access faults.

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <random>
#include <vector>

#include "absl/log/check.h"
#include "kernels/cuda/bodies/all.h"
#include "tests/cuda/model/fibers.h"

namespace braid::cuda::test {
namespace {

using portable::Loop;

constexpr int64_t kFar = (int64_t{1} << 32) + (1 << 20);
constexpr int64_t kSize = kFar + 8192;

template <class T>
class Sparse {
 public:
  Sparse()
      : data_(static_cast<T*>(mmap(nullptr, kSize * sizeof(T), PROT_NONE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
    CHECK(data_ != MAP_FAILED);
    CHECK_EQ(mprotect(data_ + kFar, (kSize - kFar) * sizeof(T), PROT_READ | PROT_WRITE), 0);
    for (int64_t i = 0; i < kSize - kFar; ++i) data_[kFar + i] = static_cast<T>(i % 100);
  }
  Sparse(const Sparse&) = delete;
  Sparse& operator=(const Sparse&) = delete;
  ~Sparse() { munmap(data_, kSize * sizeof(T)); }

  Operand operand() const { return {data_, kElementOf<T>}; }
  // Element kFar + i, which starts as i % 100.
  T Far(int64_t i) const { return data_[kFar + i]; }

 private:
  T* data_;
};

template <int N>
Walk<N> WalkOf(const std::vector<typename Loop<N>::Axis>& axes) {
  Loop<N> loop;
  for (const auto& axis : axes) loop.AddOuter(axis);
  return Walk<N>::Of(loop);
}

// In a launch so large that no block comes round twice.
template <class Body>
void RunBlock(int64_t block, const typename Body::Args& args) {
  std::mt19937_64 random(block);
  EXPECT_EQ(model::RunOnFibers({.blocks = kSize, .first = block, .end = block + 1}, random,
                               [&](const model::FiberThread& thread) { Body{}(thread, args); }),
            absl::OkStatus());
}

TEST(LargeIndexTest, ADivisorIsExactUpTo2To63) {
  std::mt19937_64 random(GTEST_FLAG_GET(random_seed));
  SCOPED_TRACE(GTEST_FLAG_GET(random_seed));
  const auto draw = [&] { return static_cast<int64_t>(random() >> (1 + random() % 63)); };
  for (int round = 0; round < 20000; ++round) {
    // First the powers of two and their neighbours.
    const int64_t d = round < 186 ? (int64_t{2} << round / 3) + round % 3 - 1 : draw() / 2 + 1;
    const Divisor divisor = Divisor::Of(d);
    const int64_t multiple = INT64_MAX / d * d;
    for (int64_t n : {int64_t{0}, d - 1, d, draw(), multiple - 1, multiple, INT64_MAX}) {
      int64_t quotient = n;
      ASSERT_EQ(divisor.Split(quotient), n % d) << n << " % " << d;
      ASSERT_EQ(quotient, n / d) << n << " / " << d;
    }
  }
}

TEST(LargeIndexTest, AWalkFindsFarElements) {
  constexpr int64_t kLong = (int64_t{1} << 32) + 7;
  const Walk<2> walk = WalkOf<2>({{3, {1, -kLong}}, {kLong, {3, 1}}, {1000, {3 * kLong, 0}}});
  const portable::Offsets<2> at = walk.At((999 * kLong + kLong - 2) * 3 + 2);
  EXPECT_EQ(at.of[0], walk.size - 4);
  EXPECT_EQ(at.of[1], -2 * kLong + kLong - 2);
}

TEST(LargeIndexTest, MapsByElementAndByPack) {
  for (int64_t width : {1, kPackSize}) {
    const Sparse<float> x;
    RunBlock<ListedMap<portable::Neg, cuda::Floats>>(kFar / width / kBlockThreads,
                                                     {.operands = {x.operand(), x.operand()},
                                                      .packs = width == 1 ? 0 : kSize / width,
                                                      .walk = WalkOf<2>({{kSize, {1, 1}}})});
    for (int64_t i = 0; i < 2000; ++i) {
      ASSERT_EQ(x.Far(i), i < width * kBlockThreads ? -(i % 100) : i % 100);
    }
  }
}

TEST(LargeIndexTest, GathersFromAFarRow) {
  const Sparse<uint8_t> table;
  int32_t index = kFar / 4 + 2;
  uint8_t y[4] = {};
  RunBlock<GatherElements>(0, {.y = {y, kElementOf<uint8_t>},
                               .table = table.operand(),
                               .indices = {&index, kElementOf<int32_t>},
                               .choices = kSize / 4,
                               .choice_stride = 4,
                               .walk = WalkOf<2>({{4, {1, 0}}})});
  EXPECT_EQ(std::vector<int>(y, y + 4), (std::vector{8, 9, 10, 11}));
}

TEST(LargeIndexTest, ReducesAFarPart) {
  constexpr int64_t kLength = 4096;
  const Sparse<int8_t> x;
  std::vector<int64_t> totals(kSize / kLength);
  RunBlock<ReduceRows<Signed>>(kFar / kLength, {.y = {totals.data(), kElementOf<int64_t>},
                                                .x = x.operand(),
                                                .team = {kLanes, kBlockWarps},
                                                .parts = std::ssize(totals),
                                                .part_length = kLength,
                                                .reduced = WalkOf<1>({{kSize, {1}}})});
  EXPECT_EQ(totals[kFar / kLength], 40 * (99 * 100 / 2) + 95 * 96 / 2);
}

TEST(LargeIndexTest, NormalizesFarRows) {
  const Sparse<float> x;
  RunBlock<SoftmaxRows<cuda::Floats>>(kFar / 2 / kBlockThreads,
                                      {.y = x.operand(),
                                       .x = x.operand(),
                                       .columns = {2, {1, 1}},
                                       .rows = WalkOf<2>({{kSize / 2, {2, 2}}})});
  for (int64_t i = 0; i < 2 * kBlockThreads; ++i) {
    ASSERT_FLOAT_EQ(x.Far(i), i % 2 == 0 ? 0.26894142F : 0.73105858F);
  }
}

TEST(LargeIndexTest, PoolsFarWindows) {
  const Sparse<uint8_t> x;
  const Sparse<uint8_t> y;
  PoolArgs args{.y = y.operand(), .x = x.operand(), .size = kSize - 2};
  args.axes[0] = {
      .window = {.input = kSize, .kernel = 3}, .output = Divisor::Of(args.size), .x_stride = 1};
  RunBlock<MaxPool<Unsigned>>(kFar / kBlockThreads, args);
  for (int64_t i = 0; i < kBlockThreads; ++i) {
    ASSERT_EQ(y.Far(i), std::min<int64_t>(i % 100 + 2, 99));
  }
}

}  // namespace
}  // namespace braid::cuda::test
