#include "comm/local/local.h"

#include "tests/comm/suite.h"
#include "tests/support/helpers.h"

namespace braid::test {

Transport TransportUnderTest() {
  return {.sizes = {1, 2, 3, 4}, .create = [](int ranks, engine::Timeout timeout) {
            Group group;
            for (auto& communicator : Must(engine::CreateLocalGroup(ranks, timeout))) {
              group.push_back(HostRank(std::move(communicator)));
            }
            return group;
          }};
}

namespace {

using engine::Collective;

TEST(LocalTest, ARankThatHasGoneFailsThoseThatNeedIt) {
  Group group = TransportUnderTest().create(2, kPatient);
  group.pop_back();
  std::byte x{};
  const absl::Status status = Complete(*group[0], {Collective::kAllReduce, kUInt8, 1}, &x, &x);
  EXPECT_EQ(status, absl::UnavailableError("rank 1 has left"));
}

TEST(LocalTest, RefusesWhatNoRankCanIssue) {
  const std::pair<Collective, const char*> cases[] = {
      {{Collective::kAllReduce, kBool, 1}, "cannot reduce bool"},
      {{Collective::kAllReduce, kUInt8, 0}, "at least one element"},
      {{Collective::kBroadcast, kUInt8, 1, Reduction::kSum, 2}, "no rank 2"},
      {{Collective::kSend, kUInt8, 1, Reduction::kSum, 0}, "its own peer"},
      {{Collective::kAllGather, kUInt8, 1, Reduction::kSum, 0, {1, 1}}, "add up to 1"}};
  for (const auto& [collective, text] : cases) {
    const Group group = TransportUnderTest().create(2, kPatient);
    std::byte x{};
    EXPECT_TRUE(Fails(Complete(*group[0], collective, &x, &x), StatusCode::kInvalidArgument, text));
  }
}

}  // namespace
}  // namespace braid::test
