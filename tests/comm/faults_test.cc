#include <algorithm>
#include <thread>

#include "tests/comm/suite.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using engine::Collective;
using engine::Memory;
using engine::Share;
using engine::Timeout;

// Too long to be buffered, so that no rank can finish alone.
constexpr int64_t kCount = 1 << 20;
// Only for waits that nothing else can end.
constexpr Timeout kBrief(0.2);

class TransportFaultTest : public testing::Test {
 protected:
  void SetUp() override {
    if (ranks_ < 2) GTEST_SKIP() << "needs two ranks";
  }

  // No process lets go of a group while another still waits in it.
  void TearDown() override { transport_.meet(); }

  void Create(Timeout timeout) {
    transport_.meet();
    ins_.assign(ranks_, nullptr);
    outs_.assign(ranks_, nullptr);
    group_.clear();
    group_ = transport_.create(ranks_, timeout);
    const Bytes zeros(kCount * ranks_);
    for (const std::unique_ptr<Rank>& rank : group_) {
      ins_[rank->communicator().share().rank] = rank->Upload(zeros);
      outs_[rank->communicator().share().rank] = rank->Upload(zeros);
    }
  }

  absl::Status Issue(Rank& rank, const Collective& collective) {
    const int r = rank.communicator().share().rank;
    return Complete(rank, collective, ins_[r].get(), outs_[r].get());
  }

  // A Broadcast, Send or Recv has the last rank as its peer.
  Collective Make(Collective::Kind kind) const {
    Collective collective = {.kind = kind, .dtype = kUInt8, .count = kCount, .peer = ranks_ - 1};
    if (kind == Collective::kAllGather) {
      collective.count *= ranks_;
      collective.counts.assign(ranks_, kCount);
    }
    return collective;
  }

  const Transport transport_ = TransportUnderTest();
  const int ranks_ = transport_.sizes.empty() ? 0 : std::ranges::max(transport_.sizes);
  Group group_;
  std::vector<Memory> ins_;
  std::vector<Memory> outs_;
};

TEST_F(TransportFaultTest, EveryCollectiveTimesOutOnARankThatNeverComes) {
  for (size_t kind = 0; kind < engine::kCollectiveNames.size(); ++kind) {
    Create(kBrief);
    const Collective collective = Make(static_cast<Collective::Kind>(kind));
    OnEveryRank(group_, [&](Rank& rank, Share share) {
      if (share.rank == ranks_ - 1) return;
      const absl::Status status = Issue(rank, collective);
      EXPECT_TRUE(absl::IsDeadlineExceeded(status)) << engine::kCollectiveNames[kind] << status;
      EXPECT_FALSE(Issue(rank, collective).ok());
    });
  }
}

TEST_F(TransportFaultTest, AbortFromAnotherThreadEndsAWaitForGood) {
  Create(kPatient);
  OnEveryRank(group_, [&](Rank& rank, Share share) {
    if (share.rank != 0) return;
    std::jthread aborter([&] { rank.communicator().Abort(absl::CancelledError("had enough")); });
    for (int attempt = 0; attempt < 2; ++attempt) {
      const absl::Status status = Issue(rank, Make(Collective::kAllReduce));
      EXPECT_TRUE(
          Fails(status, static_cast<StatusCode>(absl::StatusCode::kCancelled), "had enough"));
    }
  });
}

TEST_F(TransportFaultTest, OneRanksAbortFailsTheOthers) {
  Create(transport_.spreads_aborts ? kPatient : kBrief);
  OnEveryRank(group_, [&](Rank& rank, Share share) {
    if (share.rank == 1) return rank.communicator().Abort(absl::InternalError("a step failed"));
    const absl::Status status = Issue(rank, Make(Collective::kAllReduce));
    EXPECT_FALSE(status.ok());
    if (transport_.spreads_aborts) {
      EXPECT_NE(status.message().find("a step failed"), std::string::npos) << status;
    }
  });
}

// Each rank frees its buffers as it returns, so a sanitizer sees a peer that is still at them.
TEST_F(TransportFaultTest, AnAbortAmidTrafficLeavesTheBuffersAlone) {
  for (int round = 0; round < 8; ++round) {
    Create(kPatient);
    OnEveryRank(group_, [&](Rank& rank, Share share) {
      std::jthread aborter;
      for (int done = 0; Issue(rank, Make(Collective::kAllReduce)).ok(); ++done) {
        if (done == round && (share.rank == round % ranks_ || !transport_.spreads_aborts)) {
          aborter = std::jthread([&] { rank.communicator().Abort(absl::CancelledError("stop")); });
        }
        ASSERT_LT(done, 100'000) << "the abort had no effect";
      }
      if (rank.communicator().on_host()) ins_[share.rank] = outs_[share.rank] = nullptr;
    });
  }
}

TEST_F(TransportFaultTest, RanksThatIssueDifferentCollectivesAreToldSo) {
  if (!transport_.detects_mismatches) GTEST_SKIP() << "the transport cannot tell";
  const Collective sum = Make(Collective::kAllReduce);
  const Collective gather = Make(Collective::kAllGather);
  std::vector<std::pair<Collective, Collective>> pairs = {
      {sum, Make(Collective::kAllToAll)}, {sum, sum}, {sum, sum}, {sum, sum}, {gather, gather},
      {sum, Make(Collective::kRecv)}};
  pairs[1].second.count = 5;
  pairs[2].second.dtype = kInt8;
  pairs[3].second.reduction = Reduction::kMax;
  --pairs[4].second.counts[0];
  ++pairs[4].second.counts[1];
  for (const auto& [usual, odd] : pairs) {
    Create(kPatient);
    OnEveryRank(group_, [&](Rank& rank, Share share) {
      EXPECT_TRUE(Fails(Issue(rank, share.rank == 0 ? odd : usual), StatusCode::kFailedPrecondition,
                        "different collectives"));
    });
  }
}

}  // namespace
}  // namespace braid::test
