// RaiseRotaryEmbedding fires on exporters' rotate-half, and holds back on what only looks like it.

#include <gmock/gmock.h>

#include <cstdint>
#include <string>
#include <vector>

#include "tests/passes/fixture.h"

namespace braid::test {
namespace {

class RotaryTest : public RewriteTest {
 protected:
  Value Part(int64_t begin, int64_t end) {
    const auto list = [&](int64_t value) { return g_.Constant(Int64s({1}, {value})); };
    return g_.Op("Slice", {x_.value, list(begin), list(end), list(-1)});
  }

  // x * cos + Concat(-back, front) * sin, where `back` starts at element `cut` and `front` at
  // `start`.
  std::string StepsOf(Value front, Value back, int64_t cut, int64_t start = 0) {
    const Value turned = g_.Concat({g_.Op("Neg", {back}), front}, -1);
    Array expected = x_.array;
    for (size_t i = 0; i < expected.values.size(); ++i) {
      const int64_t from = static_cast<int64_t>(i % 8) + cut;
      const double* row = &x_.array.values[i / 8 * 8];
      expected.values[i] = from < 8 ? -row[from] : row[from - 8 + start];
    }
    return StepsFor(g_.Add(g_.Mul(sin_.value, turned), g_.Mul(x_.value, cos_.value)),
                    Plus(Times(x_.array, cos_.array), Times(expected, sin_.array)));
  }

  const Both x_ = Input({2, 3, 5, 8}, {"batch", 3, "tokens", 8});
  const Both cos_ = Input({2, 1, 5, 8}, {"batch", 1, "tokens", 8});
  const Both sin_ = Input({5, 8}, {"positions", 8});
};

TEST_F(RotaryTest, TakesSlicedHalves) {
  EXPECT_EQ(StepsOf(Part(0, 4), Part(-4, INT64_MAX), 4), "FusedRotaryEmbedding");
}

TEST_F(RotaryTest, TakesSplitHalves) {
  const std::vector<Value> halves =
      g_.MultiOutputOp("Split", {x_.value}, 2, {{"axis", -1}, {"num_outputs", 2}});
  EXPECT_EQ(StepsOf(halves[0], halves[1], 4), "FusedRotaryEmbedding");
}

TEST_F(RotaryTest, LeavesUnequalParts) {
  EXPECT_THAT(StepsOf(Part(0, 3), Part(3, 8), 3), testing::Not(testing::HasSubstr("Rotary")));
}

TEST_F(RotaryTest, LeavesPartsThatOverlap) {
  EXPECT_THAT(StepsOf(Part(1, 5), Part(4, 8), 4, 1), testing::Not(testing::HasSubstr("Rotary")));
}

}  // namespace
}  // namespace braid::test
