// What the NCCL transport does beyond the conformance suite, on real and modelled GPUs alike.

#include <algorithm>
#include <thread>

#include "comm/nccl/connect.h"
#include "comm/nccl/nccl_transport.h"
#include "tests/comm/nccl/gpus.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using engine::Collective;
using engine::Device;
using engine::Memory;
using engine::Share;
using engine::World;

void Meet(World& world) {
  std::vector<std::string> all;
  EXPECT_TRUE(Succeeds(world.Exchange("", all)));
}

TEST(NcclTest, JoinsTheProcessesOfAWorld) {
  const int ranks = std::max(CountGpus(), 1);
  const Gpus gpus = OpenGpus(ranks);
  if (IsSkipped()) return;
  InWorld(ranks, [&](World& world) {
    // A rank is not its GPU's index.
    const int me = world.share().rank;
    const std::shared_ptr<Device>& gpu = gpus[ranks - 1 - me];
    Device* const mine[] = {gpu.get()};
    const auto rank = GpuRank(gpu, std::move(Must(nccl::ConnectGpus(mine, &world, kPatient))[0]));
    EXPECT_EQ(rank->communicator().share().rank, me);
    const Memory sum = Number(*rank, me + 1);
    const Memory last = Number(*rank, 10 * me);
    Meet(world);
    EXPECT_TRUE(Succeeds(Complete(*rank, kSumOfNumbers, sum.get(), sum.get())));
    EXPECT_TRUE(Succeeds(Complete(*rank, {Collective::kBroadcast, kInt32, 1, {}, ranks - 1},
                                  last.get(), last.get())));
    Meet(world);
    EXPECT_EQ(ValueOf(*rank, sum), ranks * (ranks + 1) / 2);
    EXPECT_EQ(ValueOf(*rank, last), 10 * (ranks - 1));
  });
}

TEST(NcclTest, AStagedReductionPassesThroughItsBufferInChunks) {
  constexpr int kCount = 150;  // Shards of 128 and 22 elements, in chunks of 5.
  const Gpus gpus = OpenGpus(2);
  if (IsSkipped()) return;
  Device* const both[] = {gpus[0].get(), gpus[1].get()};
  engine::Communicators ends =
      Must(nccl::ConnectWith(nccl::InstalledNccl(), both, nullptr, kPatient, kPatient, 40));
  Group group;
  std::vector<Memory> values;
  std::vector<Memory> shards;
  for (int rank = 0; rank < 2; ++rank) {
    group.push_back(GpuRank(gpus[rank], std::move(ends[rank])));
    std::vector<int32_t> own(kCount);
    for (int i = 0; i < kCount; ++i) own[i] = 2'000'000'000 + (1 + 2 * rank) * i;
    values.push_back(group[rank]->Upload(std::as_bytes(std::span(own))));
    shards.push_back(group[rank]->Upload(std::as_bytes(std::span(own))));
  }
  OnEveryRank(group, [&](Rank& rank, Share share) {
    std::byte* x = values[share.rank].get();
    EXPECT_TRUE(
        Succeeds(Complete(rank, {Collective::kReduceScatter, kInt32, kCount / 2, Reduction::kMean},
                          x, shards[share.rank].get())));
    EXPECT_TRUE(
        Succeeds(Complete(rank, {Collective::kAllReduce, kInt32, kCount, Reduction::kMean}, x, x)));
  });
  std::vector<int32_t> means(kCount);
  for (int i = 0; i < kCount; ++i) means[i] = 2'000'000'000 + 2 * i;
  const std::span<const std::byte> expected = std::as_bytes(std::span(means));
  const size_t half = expected.size() / 2;
  for (int rank = 0; rank < 2; ++rank) {
    EXPECT_TRUE(std::ranges::equal(group[rank]->Download(values[rank].get(), 2 * half), expected));
    EXPECT_TRUE(std::ranges::equal(group[rank]->Download(shards[rank].get(), half),
                                   expected.subspan(rank * half, half)));
  }
}

// Each process runs two groups on its GPU, from threads that race.
TEST(NcclTest, TheGroupsOfTwoWorldsTakeTurnsOnTheSameGpus) {
  const Gpus gpus = OpenGpus(2);
  if (IsSkipped()) return;
  const auto run_world = [&](int32_t term) {
    InWorld(2, [&](World& world) {
      const std::shared_ptr<Device>& gpu = gpus[world.share().rank];
      Device* const mine[] = {gpu.get()};
      const auto rank = GpuRank(gpu, std::move(Must(nccl::ConnectGpus(mine, &world, kPatient))[0]));
      for (int run = 0; run < 30; ++run) {
        const Memory x = Number(*rank, term + run);
        Meet(world);
        ASSERT_TRUE(Succeeds(rank->communicator().BeginRun([] { return absl::OkStatus(); })));
        EXPECT_TRUE(Succeeds(Complete(*rank, kSumOfNumbers, x.get(), x.get())));
        rank->communicator().EndRun();
        EXPECT_EQ(ValueOf(*rank, x), 2 * (term + run));
      }
    });
  };
  const std::jthread other(run_world, 1000);
  run_world(1);
}

TEST(NcclTest, RanksCannotShareAGpu) {
  const Gpus gpus = OpenGpus(1);
  if (IsSkipped()) return;
  Device* const twice[] = {gpus[0].get(), gpus[0].get()};
  EXPECT_TRUE(Fails(nccl::ConnectGpus(twice, nullptr, kPatient), StatusCode::kUnavailable,
                    "ranks 0 and 1 share a GPU"));
  InWorld(2, [&](World& world) {
    EXPECT_TRUE(Fails(nccl::ConnectGpus({twice, 1}, &world, kPatient), StatusCode::kUnavailable,
                      "ranks 0 and 1 share a GPU"));
    Meet(world);
  });
}

TEST(NcclTest, EveryRankLearnsThatOneLacksTheLibraryOrHasAnother) {
  const Gpus gpus = OpenGpus(1);
  if (IsSkipped()) return;
  Device* const gpu[] = {gpus[0].get()};
  nccl::NcclApi older = Must(nccl::InstalledNccl());
  nccl::NcclApi other = older;
  older.version = [](int* version) { return *version = 22605, ncclSuccess; };
  other.version = [](int* version) { return *version = 22700, ncclSuccess; };
  InWorld(2, [&](World& world) {
    const auto connect = [&](const absl::StatusOr<nccl::NcclApi>& odd) {
      return nccl::ConnectWith(world.share().rank == 1 ? odd : nccl::InstalledNccl(), gpu, &world,
                               kPatient, kPatient);
    };
    EXPECT_TRUE(Fails(connect(absl::UnimplementedError("no library")), StatusCode::kUnavailable,
                      "rank 1: no library"));
    EXPECT_TRUE(Fails(connect(older), StatusCode::kUnavailable, "rank 1: NCCL 2.26.5 is too old"));
    EXPECT_TRUE(Fails(connect(other), StatusCode::kUnavailable, "rank 1 has 2.27.0"));
  });
}

TEST(NcclTest, RefusesWhatNoRankCanIssue) {
  const std::pair<Collective, const char*> cases[] = {
      {{Collective::kAllReduce, kBool, 1}, "cannot reduce bool"},
      {{Collective::kSend, kInt32, 1}, "has no peer 0"},
      {{Collective::kAllGather, kInt32, 1, {}, 0, {2}}, "do not make up 1"}};
  for (const auto& [collective, text] : cases) {
    const Group group = Connect(OpenGpus(1), kPatient);
    if (IsSkipped()) return;
    const Memory x = Number(*group[0], 0);
    const absl::Status status = Complete(*group[0], collective, x.get(), x.get());
    EXPECT_NE(status.message().find(text), std::string::npos) << status;
    EXPECT_EQ(Complete(*group[0], kSumOfNumbers, x.get(), x.get()), status);
  }
}

// Two ranks that have summed once. NCCL has then linked them, and a launch waits for nobody.
class NcclPairTest : public testing::Test {
 protected:
  void SetUp() override {
    group_ = Connect(OpenGpus(2), kPatient);
    for (const auto& rank : group_) numbers_.push_back(Number(*rank, 1));
    OnEveryRank(group_, [&](Rank& rank, Share share) {
      EXPECT_TRUE(Succeeds(Launch(share.rank, "first")));
      EXPECT_TRUE(Succeeds(rank.communicator().Await()));
    });
  }

  absl::Status Launch(int rank, std::string_view label) {
    std::byte* x = numbers_[rank].get();
    return group_[rank]->communicator().Launch(group_[rank]->context(), kSumOfNumbers, x, x, label);
  }

  Group group_;
  std::vector<Memory> numbers_;
};

TEST_F(NcclPairTest, AwaitNamesTheCollectiveThatWasStuck) {
  for (const char* label : {"a", "b", "c"}) ASSERT_TRUE(Succeeds(Launch(0, label)));
  ASSERT_TRUE(Succeeds(Launch(1, "a")));
  ASSERT_TRUE(Succeeds(group_[1]->communicator().Await()));
  group_[1]->communicator().Abort(absl::InternalError("a step failed"));
  // Rank 0's kernel may not quite have ended when rank 1's has.
  const absl::Status status = group_[0]->communicator().Await();
  EXPECT_TRUE(status == absl::InternalError("b: a step failed") ||
              status == absl::InternalError("a: a step failed"))
      << status;
  EXPECT_TRUE(Succeeds(group_[0]->Drain()));
}

TEST_F(NcclPairTest, ARankThatHasGoneFailsThoseThatNeedIt) {
  group_.pop_back();
  EXPECT_TRUE(Fails(Complete(*group_[0], kSumOfNumbers, numbers_[0].get(), numbers_[0].get()),
                    StatusCode::kUnavailable, "rank 1 has left"));
}

TEST_F(NcclPairTest, DestructionEndsACollectiveThatNoPeerJoins) {
  ASSERT_TRUE(Succeeds(Launch(0, "alone")));
  group_[0].reset();
  EXPECT_TRUE(Fails(Launch(1, "late"), StatusCode::kUnavailable, "rank 0 has left"));
}

}  // namespace
}  // namespace braid::test
