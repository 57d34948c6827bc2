#include "engine/plan/verifier.h"

#include <fstream>
#include <iterator>
#include <limits>
#include <random>
#include <set>
#include <string>

#include "engine/plan/plan_json.h"
#include "engine/plan/plan_text.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using engine::Plan;

// Saved plans of version 1 must open in every later release. Never edit this file.
std::string FixtureText() {
  std::ifstream file("tests/plan/plan_v1.json");
  return {std::istreambuf_iterator<char>(file), {}};
}

Plan Fixture() { return Must(engine::PlanFromJson(FixtureText())); }

testing::AssertionResult IsRejected(const Plan& plan, std::string_view complaint) {
  return Fails(engine::Verify(plan), StatusCode::kFailedPrecondition, complaint);
}

TEST(PlanFormatTest, VersionOneOpensWholeAndItsInterleavedWritesDoNotConflict) {
  Plan plan = Fixture();
  EXPECT_EQ(engine::PlanToJson(plan), FixtureText());
  EXPECT_TRUE(Succeeds(engine::Verify(plan)));
}

TEST(PlanFormatTest, FaultsOfFormAreNamed) {
  const auto with = [](std::string_view from, std::string_view to) {
    std::string text = FixtureText();
    return engine::PlanFromJson(text.replace(text.find(from), from.size(), to));
  };
  constexpr StatusCode kInvalid = StatusCode::kInvalidArgument;
  EXPECT_TRUE(
      Fails(with(R"("version": 1)", R"("version": 2)"), StatusCode::kUnimplemented, "version 2"));
  EXPECT_TRUE(Fails(with("[0, 1]", "[0, 9]"), kInvalid, "step 2: there is no step 9"));
  EXPECT_TRUE(Fails(with(R"("buffer": 4)", R"("buffer": 5)"), kInvalid, "no buffer 5"));
  EXPECT_TRUE(Fails(with(R"("id": 4)", R"("id": 3)"), kInvalid, "two buffers have id 3"));
  EXPECT_TRUE(Fails(with("constant", "frozen"), kInvalid, "not a kind of buffer"));
  EXPECT_TRUE(Fails(with("1024", "-1"), kInvalid, "negative"));
  EXPECT_TRUE(Fails(with("1024", "1.5"), kInvalid, "integers"));
  EXPECT_TRUE(Fails(engine::PlanFromJson("[]"), kInvalid, R"("version" is missing)"));
  const std::string text = FixtureText();
  for (size_t size = 0; size + 1 < text.size(); size += 7) {
    EXPECT_TRUE(Fails(engine::PlanFromJson(text.substr(0, size)), kInvalid, "not JSON"));
  }
}

TEST(PlanFormatTest, TextAndDotShowEveryStep) {
  Plan plan = Fixture();
  plan.steps[0].name = "needs \"quotes\"";
  EXPECT_NE(engine::PlanToText(plan).find("needs \"quotes\""), std::string::npos);
  EXPECT_NE(engine::PlanToDot(plan).find(R"(needs \"quotes\")"), std::string::npos);
}

TEST(VerifierTest, NamesBothStepsAndTheBytesOfARace) {
  Plan plan = Fixture();
  plan.steps[2].waits = {0};
  EXPECT_TRUE(IsRejected(
      plan,
      R"(race on bytes [32, 64) of buffer 0: step 1 (Copy) writes "joined" and step 2 (Copy) reads)"));
  plan = Fixture();
  plan.steps[1].writes[0].offset = 31;
  EXPECT_TRUE(IsRejected(plan, "race on bytes [31, 32) of buffer 0: step 0 (MatMul) writes"));
  plan = Fixture();
  plan.steps[3].waits = {};
  EXPECT_TRUE(IsRejected(plan, R"(of buffer 3: step 1 (Copy) reads "s" and step 3 (Copy) writes)"));
}

TEST(VerifierTest, EveryReadMustSeeItsValue) {
  Plan plan = Fixture();
  plan.steps[2].reads[0].bytes = 513;
  EXPECT_TRUE(IsRejected(plan, R"(where step 0 (MatMul) has written "left:scratch")"));
  plan = Fixture();
  plan.steps[1].writes[0].repeat[0].count = 7;
  EXPECT_TRUE(IsRejected(plan, "bytes [480, 512) of buffer 0, which no earlier step has written"));
}

TEST(VerifierTest, RejectsDeadlockStrayBytesAndWritesToWhatIsReadOnly) {
  Plan plan = Fixture();
  plan.steps[1].waits = {2};
  EXPECT_TRUE(IsRejected(plan, "deadlock: step 1 (Copy) waits for step 2"));
  plan = Fixture();
  plan.steps[0].writes[1].offset = 513;
  EXPECT_TRUE(IsRejected(plan, "outside the 1024 bytes of buffer 0"));
  plan = Fixture();
  plan.steps[0].writes[0].repeat[0].count = std::numeric_limits<int64_t>::max();
  EXPECT_TRUE(IsRejected(plan, "outside the 1024 bytes of buffer 0"));
  plan = Fixture();
  plan.steps[3].writes[0].buffer = 2;
  EXPECT_TRUE(IsRejected(plan, "a read-only constant"));
}

TEST(VerifierTest, FollowsTheWindowsOfAnImageOfAnySize) {
  constexpr int64_t kPixels = int64_t{1} << 40;
  Plan plan{.streams = std::vector<Plan::Stream>(2),
            .buffers = {{0, "cpu:0", engine::BufferKind::kTemporary, 96 * kPixels}},
            .steps = {{.id = 0, .stream = 0, .writes = {{"v", 0, 0, 32, {{kPixels, 96}}}}},
                      {.id = 1, .stream = 1, .writes = {{"v", 0, 32, 64, {{kPixels, 96}}}}},
                      {.id = 2, .waits = {1}, .reads = {{"v", 0, 0, 96 * kPixels}}}}};
  EXPECT_TRUE(Succeeds(engine::Verify(plan)));
  plan.steps[0].writes[0].repeat[0].count = kPixels - 1;
  EXPECT_TRUE(IsRejected(plan, absl::StrCat("bytes [", 96 * kPixels - 96, ", ", 96 * kPixels - 64,
                                            ") of buffer 0, which no earlier step has written")));
  // The windows first meet in the second pixel.
  plan.steps[0].writes[0].repeat[0] = {kPixels, 95};
  EXPECT_TRUE(IsRejected(plan, "race on bytes [95, 96)"));
}

// One value in a buffer of state, so that races are the only way to be unsafe. Odd seeds have
// repeats that are longer than their common period.
Plan RandomPlan(int seed) {
  std::mt19937 random(seed);
  const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
  Plan plan{.streams = std::vector<Plan::Stream>(3),
            .buffers = {{0, "cpu:0", engine::BufferKind::kState, 64}},
            .steps = {}};
  for (int id = 0; id < 6; ++id) {
    Plan::Step step{.id = id, .stream = below(3)};
    if (id > 0 && below(3) > 0) step.waits.push_back(below(id));
    Plan::Range range{"v", 0, 8 + below(8), 1 + below(3), {{1 + below(3), below(9) - 4}}};
    if (seed % 2 == 1)
      range = {"v", 0, below(16), 1 + below(2), {{1 + below(8), 2 + 2 * below(3)}}};
    (below(2) == 0 ? step.reads : step.writes).push_back(range);
    plan.steps.push_back(step);
  }
  return plan;
}

// Compares every pair of steps, byte by byte.
bool HasRace(const Plan& plan) {
  std::vector<std::set<size_t>> earlier(plan.steps.size());
  std::vector<uint64_t> bytes(plan.steps.size());
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const Plan::Step& step = plan.steps[i];
    const Plan::Range& range = step.writes.empty() ? step.reads[0] : step.writes[0];
    for (int64_t n = 0; n < range.repeat[0].count; ++n) {
      bytes[i] |= ((uint64_t{1} << range.bytes) - 1) << (range.offset + n * range.repeat[0].stride);
    }
    for (size_t j = i; j-- > 0;) {
      const Plan::Step& other = plan.steps[j];
      if (other.stream == step.stream || std::ranges::count(step.waits, other.id) > 0) {
        earlier[i].insert(j);
        earlier[i].insert(earlier[j].begin(), earlier[j].end());
      }
      const bool any_write = !step.writes.empty() || !other.writes.empty();
      if (any_write && (bytes[i] & bytes[j]) != 0 && !earlier[i].contains(j)) return true;
    }
  }
  return false;
}

TEST(VerifierTest, AgreesWithAComparisonOfAllPairs) {
  int races = 0;
  for (int seed = 0; seed < 4000; ++seed) {
    const Plan plan = RandomPlan(seed);
    ASSERT_EQ(engine::Verify(plan).ok(), !HasRace(plan)) << "seed " << seed;
    races += HasRace(plan) ? 1 : 0;
  }
  EXPECT_GT(races, 500);
  EXPECT_LT(races, 3500);
}

}  // namespace
}  // namespace braid::test
