#include <vector>

#include "braid/braid.h"
#include "tests/generation/suite.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

INSTANTIATE_TEST_SUITE_P(Cpu, GenerationTest, testing::Values(GenerationTarget{"cpu:0"}));

TEST(GenerationOnRanksTest, ACacheGrowsThroughCopies) {
  GraphBuilder g;
  const Value past = g.Input("past", kFloat32, {"batch", "past"});
  g.Output("present", g.Concat({past, g.Input("x", kFloat32, {"batch", 1})}, 1));
  const Session session = Must(
      Session::Create(Must(g.Build()), {.devices = "cpu:0,cpu:1", .parallel = Parallel::kData}));
  const Tensor cache = Floats({2, 3}, {1, 0, 0, -1, 0, 0});
  for (int64_t length : {1, 2}) {
    const auto next = static_cast<float>(length + 1);
    ASSERT_TRUE(Succeeds(session.RunInto(
        {{"past", Must(cache.Slice(1, 0, length))}, {"x", Floats({2, 1}, {next, -next})}},
        {{"present", Must(cache.Slice(1, 0, length + 1))}})));
  }
  EXPECT_EQ(ToVector(cache), (std::vector<float>{1, 2, 3, -1, -2, -3}));
}

}  // namespace
}  // namespace braid::test
