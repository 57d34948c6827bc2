// Several ranks meet one new shape after another, and must agree with one rank that has seen no
// other.

#include <gmock/gmock.h>

#include <utility>
#include <vector>

#include "braid/braid.h"
#include "tests/passes/parallel/models.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

void ExpectAgreement(const Attention& attention, Parallel parallel,
                     const std::vector<std::pair<int64_t, int64_t>>& shapes) {
  const Graph graph = attention.Build();
  const Session split = Must(
      Session::Create(graph, {.devices = "cpu:0,cpu:1,cpu:2", .threads = 1, .parallel = parallel}));
  for (const auto& [batch, length] : shapes) {
    SCOPED_TRACE(testing::Message() << batch << " x " << length);
    std::vector<int64_t> mask(batch * length, 1);
    mask.back() = length > 1 ? 0 : 1;
    const TensorMap inputs = {{"x", RandomFloats({batch, length, attention.width()}, length)},
                              {"mask", Int64s({batch, length}, mask)}};
    const TensorMap expected = Must(Must(Session::Create(graph, {.devices = "cpu"})).Run(inputs));
    EXPECT_THAT(ToVector(Must(split.Run(inputs))[0]),
                testing::Pointwise(testing::FloatNear(1e-4F), ToVector(expected[0])));
  }
}

TEST(RanksAndNewShapesTest, SmallShapes) {
  for (const Parallel parallel : {Parallel::kData, Parallel::kTensor}) {
    for (const bool merges_batch : {false, true}) {
      ExpectAgreement(
          {.rotary = true, .merges_batch = merges_batch}, parallel,
          {{4, 5}, {4, 6}, {4, 7}, {2, 4}, {2, 8}, {1, 3}, {1, 4}, {5, 1}, {4, 2}, {4, 5}});
    }
  }
}

// These are large enough for their collectives to be cut into chunks, of which some are longer.
TEST(RanksAndNewShapesTest, ChunksFollowTheLength) {
  ExpectAgreement({.heads = 128, .key_heads = 128}, Parallel::kTensor,
                  {{1, 129}, {1, 130}, {1, 133}, {1, 20}, {26, 5}, {27, 5}, {3, 70}, {1, 131}});
}

}  // namespace
}  // namespace braid::test
