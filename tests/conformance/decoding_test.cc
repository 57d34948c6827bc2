// FusedRotaryEmbedding and AppendToCache.

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "tests/conformance/suite.h"

namespace braid::conformance {
namespace {

TEST_P(Conformance, RotaryEmbeddingWithAnyTablesAndLayouts) {
  for (int round = 0; round < 120; ++round) {
    const DType dtype = random_.OneIn(3) ? random_.Pick(kFloatTypes) : kFloat32;
    const bool interleaved = random_.OneIn(2);
    const bool per_element = random_.OneIn(3);
    const bool indexed = random_.OneIn(2);
    const int64_t pairs = random_.Int(1, random_.OneIn(2) ? 4 : 40);
    const int64_t entries = per_element ? 2 * pairs : pairs;
    const Shape rows = {random_.Int(1, 2), random_.Int(1, 3), random_.Int(1, 4)};
    const auto ending = [](Shape shape, int64_t last) {
      shape.push_back(last);
      return shape;
    };
    const Shape shape = ending(rows, 2 * pairs + (random_.OneIn(2) ? 0 : random_.Int(1, 5)));
    const Array x = random_.Values(dtype, shape, -1, 1);
    const auto table = [&] {
      return random_.Values(dtype, ending(indexed ? Shape{5} : random_.Narrowed(rows), entries), -1,
                            1);
    };
    const Array cos = table();
    const Array sin = table();
    const Array positions = random_.Values(random_.OneIn(2) ? kInt32 : kInt64,
                                           ending(random_.Narrowed(rows), 1), -5, 4);
    const Array y = Array::Generate(dtype, shape, [&](const Shape& at) {
      const int64_t i = at.back();
      if (i >= 2 * pairs) return x[at];
      const bool is_first = interleaved ? i % 2 == 0 : i < pairs;
      Shape partner = at;
      partner.back() += (is_first ? 1 : -1) * (interleaved ? 1 : pairs);
      Shape entry = indexed ? Shape{(static_cast<int64_t>(positions[at]) + 5) % 5, 0} : at;
      entry.back() = per_element ? i : (interleaved ? i / 2 : i % pairs);
      return x[at] * cos[entry] + (is_first ? -1 : 1) * x[partner] * sin[entry];
    });
    Call call{"FusedRotaryEmbedding",
              {Anyhow(x), Anyhow(cos), Anyhow(sin)},
              {{"interleaved", int64_t{interleaved}}, {"per_element", int64_t{per_element}}}};
    if (indexed) call.inputs.emplace_back(Anyhow(positions));
    EXPECT_TRUE(Computes(call, {y}, {2, 2}));
  }
}

TEST_P(Conformance, RotaryEmbeddingReportsAPositionBeyondItsTables) {
  const Input table = Input::RowMajor(Array::Of(kFloat32, {2, 1}, {1, 1}));
  for (const Real position : {2, -3}) {
    const Call call{"FusedRotaryEmbedding",
                    {Input::RowMajor(Array::Of(kFloat32, {1, 2}, {3, 4})), table, table,
                     Input::RowMajor(Array::Of(kInt64, {1, 1}, {position}))},
                    {{"interleaved", 0}, {"per_element", 0}}};
    EXPECT_TRUE(
        Computes(call, {Array::Of(kFloat32, {1, 2}, {0, 0})}, {}, engine::Fault::kIndexOutOfRange));
  }
}

TEST_P(Conformance, AppendToCacheKeepsEachSequencesPastAndClearsTheRest) {
  for (int round = 0; round < 60; ++round) {
    const DType dtype = random_.Pick(kFloatTypes);
    const int64_t length = random_.Int(0, 6);
    const int64_t tokens = random_.Int(1, 3);
    const int64_t total = tokens + random_.Int(0, 7);
    const int64_t most = std::min(length, total - tokens);
    const Array past = random_.Values(dtype, {2, 3, length, 5}, 1, 2);
    const Array added = random_.Values(dtype, {2, 3, tokens, 5}, 1, 2);
    const bool is_bad = random_.OneIn(4);
    const int64_t bad = random_.OneIn(2) ? -1 : most + 1;
    const Array starts = Array::Generate(kInt64, {2}, [&](const Shape& at) {
      return is_bad && at[0] == 1 ? bad : random_.Int(0, most);
    });
    const Array present =
        Array::Generate(dtype, {2, 3, std::max(length, total), 5}, [&](const Shape& at) -> Real {
          const int64_t token = at[2] - static_cast<int64_t>(starts[{at[0]}]);
          if ((is_bad && at[0] == 1) || token >= tokens) return 0;
          return token < 0 ? past[at] : added[{at[0], at[1], token, at[3]}];
        });
    const bool dense = random_.OneIn(2);
    const Call call{"AppendToCache",
                    {dense ? Input::RowMajor(past) : Anyhow(past),
                     dense ? Input::Ordered(added, {0, 2, 1, 3}) : Anyhow(added), Anyhow(starts),
                     Input::Constant(Array::Of(kInt64, {1}, {static_cast<Real>(total)}))}};
    EXPECT_TRUE(Computes(call, {present}, {},
                         is_bad ? std::optional(engine::Fault::kIndexOutOfRange) : std::nullopt));
  }
}

}  // namespace
}  // namespace braid::conformance
