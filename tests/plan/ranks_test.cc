#include <fstream>
#include <iterator>
#include <random>
#include <string>
#include <utility>

#include "engine/plan/merge.h"
#include "engine/plan/plan_json.h"
#include "engine/plan/verifier.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using engine::Collective;
using engine::Plan;

// Saved plans of version 1 must open in every later release. Never edit this file.
std::string RanksFixtureText() {
  std::ifstream file("tests/plan/plan_v1_ranks.json");
  return {std::istreambuf_iterator<char>(file), {}};
}

testing::AssertionResult IsRejected(void (*spoil)(Plan&), std::string_view complaint) {
  Plan plan = Must(engine::PlanFromJson(RanksFixtureText()));
  spoil(plan);
  return Fails(engine::Verify(plan), StatusCode::kFailedPrecondition, complaint);
}

TEST(RanksFormatTest, VersionOneOpensWhole) {
  const Plan plan = Must(engine::PlanFromJson(RanksFixtureText()));
  EXPECT_EQ(engine::PlanToJson(plan), RanksFixtureText());
  EXPECT_TRUE(Succeeds(engine::Verify(plan)));
}

TEST(RanksFormatTest, FaultsOfFormAreNamed) {
  const auto with = [](std::string_view from, std::string_view to, std::string_view complaint) {
    std::string text = RanksFixtureText();
    return Fails(engine::PlanFromJson(text.replace(text.find(from), from.size(), to)),
                 StatusCode::kInvalidArgument, complaint);
  };
  EXPECT_TRUE(with(R"("rank": 1)", R"("rank": 2)", R"(stream 1: "rank" must be from 0 to 1)"));
  EXPECT_TRUE(with(R"("ranks": 2)", R"("ranks": 0)", R"("ranks" must be from 1)"));
  EXPECT_TRUE(with("collective", "other", R"(step 0: "collective" is missing)"));
  EXPECT_TRUE(with("max", "most", "not a reduction"));
  EXPECT_TRUE(with("int64", "long", "not a type"));
}

TEST(VerifyRanksTest, EachKindOfDisagreementIsNamed) {
  EXPECT_TRUE(IsRejected(
      [](Plan& p) { std::swap(p.steps[1], p.steps[5]); },
      R"(step 0 (AllReduce "a" of 4 float32 [2, 2], max) on rank 0 meets step 5 (AllGather)"));
  EXPECT_TRUE(IsRejected([](Plan& p) { p.steps[1].collective.value().shape = {4}; }, "mismatch"));
  EXPECT_TRUE(IsRejected([](Plan& p) { p.steps[1].collective.value().count = 5; },
                         "other bytes than it declares"));
  EXPECT_TRUE(IsRejected(
      [](Plan& p) {
        p.streams.pop_back();
        std::erase_if(p.steps, [](const Plan::Step& step) { return step.stream == 1; });
      },
      "of which the plan holds nothing"));
  EXPECT_TRUE(IsRejected([](Plan& p) { p.steps[1].collective.value().reduction = Reduction::kMin; },
                         "mismatch"));
  EXPECT_TRUE(IsRejected([](Plan& p) { p.steps[1].name = "another of that size"; }, "mismatch"));
  EXPECT_TRUE(
      IsRejected([](Plan& p) { p.steps[3].collective.value().dtype = kFloat64; }, "mismatch"));
  EXPECT_TRUE(IsRejected([](Plan& p) { p.steps.pop_back(); }, "has no partner on rank 1"));
  EXPECT_TRUE(
      IsRejected([](Plan& p) { p.steps.erase(p.steps.begin() + 2); }, "has no partner on rank 0"));
  EXPECT_TRUE(IsRejected([](Plan& p) { p.steps[2].collective.value().peer = 0; }, "no such peer"));
  EXPECT_TRUE(
      IsRejected([](Plan& p) { p.steps[4].collective.value().counts = {3}; }, "must divide"));
  EXPECT_TRUE(IsRejected(
      [](Plan& p) { std::swap(p.steps[3], p.steps[5]); },
      R"(deadlock: step 2 (Send "b" of 1 int64, to rank 1) on rank 0 waits behind step 5)"));
  EXPECT_TRUE(IsRejected([](Plan& p) { p.steps[3].waits = {2}; }, "on another rank"));
  EXPECT_TRUE(IsRejected([](Plan& p) { p.steps[3].writes[0].buffer = 0; }, "on another rank"));
  EXPECT_TRUE(IsRejected(
      [](Plan& p) {
        p.streams.push_back(p.streams[0]);
        p.steps[4].stream = 2;
      },
      "nothing orders step 2 (Send) and step 4 (AllGather)"));
}

// The reference: matched calls can all complete only if one order of them suits every rank.
bool HasCommonOrder(const std::vector<Plan>& plans, int calls) {
  std::vector<std::vector<bool>> before(calls, std::vector<bool>(calls));
  for (const Plan& plan : plans) {
    for (size_t i = 1; i < plan.steps.size(); ++i)
      before[plan.steps[i - 1].id][plan.steps[i].id] = true;
  }
  for (int via = 0; via < calls; ++via) {
    for (int a = 0; a < calls; ++a) {
      for (int b = 0; b < calls; ++b)
        before[a][b] = before[a][b] || (before[a][via] && before[via][b]);
    }
  }
  for (int call = 0; call < calls; ++call) {
    if (before[call][call]) return false;
  }
  return true;
}

TEST(VerifyRanksTest, ShuffledCallsPassExactlyWhenTheyHaveACommonOrder) {
  constexpr int kRanks = 4;
  constexpr int kCalls = 7;
  int accepted = 0;
  for (int seed = 0; seed < 1000; ++seed) {
    std::mt19937 random(seed);
    std::vector<Plan> plans(kRanks);
    for (int rank = 0; rank < kRanks; ++rank) {
      plans[rank].ranks = kRanks;
      plans[rank].streams = {{"cpu:0", engine::Role::kCommunication, rank}};
    }
    for (int call = 0; call < kCalls; ++call) {
      const auto add = [&](int rank, Collective::Kind kind, int peer) {
        plans[rank].steps.push_back({.id = call,
                                     .name = std::to_string(call),
                                     .collective = Collective{.kind = kind, .peer = peer}});
      };
      const int from = static_cast<int>(random() % kRanks);
      const int to = static_cast<int>(random() % kRanks);
      for (int rank = 0; rank < kRanks && from == to; ++rank) add(rank, Collective::kAllReduce, 0);
      if (from == to) continue;
      add(from, Collective::kSend, to);
      add(to, Collective::kRecv, from);
    }
    auto& steps = plans[random() % kRanks].steps;
    if (!steps.empty()) std::swap(steps[random() % steps.size()], steps[random() % steps.size()]);
    const absl::Status status = engine::Verify(engine::MergePlans(plans));
    ASSERT_EQ(status.ok(), HasCommonOrder(plans, kCalls)) << "seed " << seed << ": " << status;
    accepted += status.ok() ? 1 : 0;
  }
  EXPECT_GT(accepted, 200);
  EXPECT_LT(accepted, 800);
}

}  // namespace
}  // namespace braid::test
