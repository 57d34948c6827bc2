// The block and warp interface on fibers, and the teams that are built on it.

#include <gmock/gmock.h>

#include <algorithm>
#include <random>
#include <vector>

#include "kernels/cuda/teams.h"
#include "kernels/portable/functors.h"
#include "tests/cuda/fixture.h"
#include "tests/cuda/model/fibers.h"
#include "tests/cuda/model/model.h"

namespace braid::cuda::test {
namespace {

using model::FiberThread;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

absl::Status RunBlocks(int64_t blocks, absl::FunctionRef<void(const FiberThread&)> body,
                       uint64_t seed = 1) {
  std::mt19937_64 random(seed);
  return model::RunOnFibers({blocks}, random, body);
}

// How many threads see what the thread across the block wrote.
int CountArrivals(bool barrier) {
  int arrivals = 0;
  const auto body = [&](const FiberThread& thread) {
    int* slots = static_cast<int*>(thread.Shared());
    slots[thread.index] = thread.index;
    if (barrier) thread.Barrier();
    const int opposite = kBlockThreads - 1 - thread.index;
    arrivals += slots[opposite] == opposite;
  };
  EXPECT_EQ(RunBlocks(2, body), absl::OkStatus());
  return arrivals;
}

TEST(FibersTest, AShuffleExchangesWithinAWarp) {
  int exchanges = 0;
  ASSERT_OK(RunBlocks(1, [&](const FiberThread& thread) {
    for (int mask = 0; mask < kLanes; ++mask) {
      exchanges += thread.Shuffle(thread.index + 0.5, mask) == (thread.index ^ mask) + 0.5;
    }
  }));
  EXPECT_EQ(exchanges, kBlockThreads * kLanes);
}

TEST(FibersTest, ShowsAMissingBarrier) {
  EXPECT_EQ(CountArrivals(true), 2 * kBlockThreads);
  EXPECT_EQ(CountArrivals(false), kBlockThreads);
}

TEST(FibersTest, CatchesThreadsThatDoNotMeet) {
  const auto skips_barrier = [](const FiberThread& thread) {
    if (thread.index >= kLanes) thread.Barrier();
  };
  const auto skips_shuffle = [](const FiberThread& thread) {
    if (thread.index != 70) thread.Shuffle(0, 1);
  };
  const auto splits = [](const FiberThread& thread) {
    if (thread.index < 64) thread.Barrier();
    if (thread.index >= 64) thread.Barrier();
  };
  EXPECT_THAT(RunBlocks(1, skips_barrier).message(),
              AllOf(HasSubstr("thread 0 has returned"), HasSubstr("thread 32 is at the barrier")));
  EXPECT_THAT(RunBlocks(1, skips_shuffle).message(),
              AllOf(HasSubstr("thread 64 is at the shuffle"), HasSubstr("thread 70 has returned")));
  EXPECT_THAT(RunBlocks(1, splits).message(), HasSubstr("thread 64 is at the barrier"));
  EXPECT_EQ(CountArrivals(true), 2 * kBlockThreads);
}

TEST(FibersTest, TheSeedSettlesTheOrderOfThreads) {
  const auto order = [](uint64_t seed, bool fibers) {
    std::vector<int64_t> threads;
    const auto note = [&](const model::PlainThread& thread) {
      threads.push_back(thread.block * kBlockThreads + thread.index);
    };
    std::mt19937_64 random(seed);
    if (fibers) {
      EXPECT_EQ(model::RunOnFibers({3}, random, note), absl::OkStatus());
    } else {
      model::RunPlainly({3}, random, note);
    }
    return threads;
  };
  for (bool fibers : {false, true}) {
    const std::vector<int64_t> first = order(1, fibers);
    EXPECT_EQ(first, order(1, fibers));
    EXPECT_NE(first, order(2, fibers));
    EXPECT_FALSE(std::is_sorted(first.begin(), first.begin() + kLanes));
  }
}

TEST(TeamTest, EveryShapeGivesEachMemberItsRowsTotal) {
  constexpr int64_t kRows = 301;
  constexpr int64_t kColumns = 77;
  for (int lanes = 1; lanes <= kLanes; lanes *= 2) {
    for (int warps = 1; warps <= kBlockWarps; warps *= 2) {
      std::vector<int> leaders(kRows);
      std::vector<int> right(kRows * kColumns);
      ASSERT_OK(RunBlocks(3, [&](const FiberThread& thread) {
        ForEachRow(thread, {lanes, warps}, kRows, [&](const Team<FiberThread>& team, int64_t row) {
          const int64_t total = team.Reduce(kColumns, int64_t{0}, portable::Add{},
                                            [&](int64_t column) { return row * column; });
          team.ForEachColumn(kColumns, [&](int64_t column) {
            right[row * kColumns + column] += total == row * kColumns * (kColumns - 1) / 2;
          });
          leaders[row] += team.leads();
        });
      }));
      EXPECT_THAT(leaders, Each(1)) << lanes << " lanes in " << warps << " warps";
      EXPECT_THAT(right, Each(1)) << lanes << " lanes in " << warps << " warps";
    }
  }
}

TEST(TeamTest, LongerRowsGetMoreThreads) {
  const auto team = [](const Rows& rows) {
    return std::vector{ChooseTeam(rows).lanes, ChooseTeam(rows).warps};
  };
  EXPECT_THAT(team({1000, 3}), ElementsAre(1, 1));
  EXPECT_THAT(team({1536, 128}), ElementsAre(32, 1));
  EXPECT_THAT(team({1, 50000}), ElementsAre(32, 8));
  EXPECT_THAT(team({100000, 50000}), ElementsAre(32, 8));
  EXPECT_THAT(team({100000, 384}), ElementsAre(32, 1));
  // The means of a channels-last image: a warp reads 32 channels.
  EXPECT_THAT(team({.count = 1000, .columns = 169, .abreast = 1000}), ElementsAre(1, 8));

  EXPECT_EQ(ChoosePartLength({1, 1 << 20}), 8192);
  EXPECT_EQ(ChoosePartLength({1, int64_t{1} << 33}), 1 << 24);
  EXPECT_EQ(ChoosePartLength({1000, 1 << 20}), 1 << 20);
  EXPECT_EQ(ChoosePartLength({1, 0}), 0);
}

class KernelMistakeTest : public CudaTest {
 protected:
  static Call Lrn(const Input& x) {
    return UnaryCall("LRN", x, {{"size", 3}, {"alpha", 1.0F}, {"beta", 1.0F}, {"bias", 1.0F}});
  }
};

TEST_F(KernelMistakeTest, CatchesAHostPointerInEveryKindOfLaunch) {
  const Input x = Random({1, 4, 1});
  const std::vector<int64_t> one = {1};
  const Attributes window = {{"kernel_shape", one},
                             {"strides", one},
                             {"dilations", one},
                             {"pads", std::vector<int64_t>(2)}};
  const Attributes last_axis = {{"axes", std::vector<int64_t>{2}}, {"keepdims", 1}};
  std::vector<std::byte> pageable(16);
  for (const Call& call : {Lrn(x), UnaryCall("Softmax", x, {{"axis", 1}}),
                           UnaryCall("MaxPool", x, window), UnaryCall("ReduceSum", x, last_axis)}) {
    const Preparation prepared = Must(Prepare(device(), call));
    const auto bound = Must(conformance::BoundCall::Bind(device(), call, prepared, {}));
    const engine::Region inputs[] = {RegionAt(pageable.data(), 16)};
    engine::LaunchArgs args = bound->args();
    args.inputs = inputs;
    absl::Status status = context().Launch(*prepared.kernel, args);
    status.Update(Drain({&context()}));
    EXPECT_FALSE(status.ok()) << call.op;
    EXPECT_THAT(model::TakeViolations(),
                AllOf(testing::Not(testing::IsEmpty()), Each(HasSubstr("cannot reach"))));
  }
}

TEST_F(KernelMistakeTest, EigensKernelsAreLoadedWhilePlanning) {
  for (int64_t channels : {4, 5})
    ASSERT_OK(Prepare(device(), Lrn(Random({1, channels, 1}))).status());
  EXPECT_EQ(model::Calls("Eigen launch"), 2);
  ASSERT_OK(Prepare(device(), Lrn(Random({1, 4, 1}, kFloat16))).status());
  EXPECT_EQ(model::Calls("Eigen launch"), 4);
  EXPECT_EQ(model::Queued(), 0);
}

TEST_F(KernelMistakeTest, AFailedLaunchOfEigensIsReported) {
  // The first time while planning, and then in the launch.
  for (int round = 0; round < 2; ++round) {
    model::FailNext("Eigen launch", cudaErrorLaunchOutOfResources);
    EXPECT_THAT(Compute(Lrn(Random({1, 4, 1}))).status().message(),
                HasSubstr("a launch of Eigen's"));
    ASSERT_OK(Compute(Lrn(Random({1, 4, 1}))).status());
  }
}

}  // namespace
}  // namespace braid::cuda::test
