// The rarer masks and inputs of ONNX Runtime's attention operators.

#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "tests/operators/naive_attention.h"
#include "tests/operators/runner.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

class MicrosoftAttentionTest : public testing::Test {
 protected:
  Array Tokens(const Shape& shape) { return random_.Independent(kFloat32, shape, -1, 1); }

  // From [batch, heads, tokens, size] to [batch, tokens, heads * size].
  static Array Joined(const Array& x) {
    const int64_t size = x.shape[3];
    return Array::Generate(
        kFloat32, {x.shape[0], x.shape[2], x.shape[1] * size},
        [&](const Shape& i) { return x[{i[0], i[2] / size, i[1], i[2] % size}]; });
  }

  // As [batch, tokens, heads, parts, size].
  static Array Packed(const std::vector<Array>& parts) {
    const Shape& shape = parts[0].shape;
    return Array::Generate(kFloat32, {shape[0], shape[2], shape[1], std::ssize(parts), shape[3]},
                           [&](const Shape& i) { return parts[i[3]][{i[0], i[2], i[1], i[4]}]; });
  }

  // With it, Attention's queries, keys and values are all its input.
  static Array Copying(int64_t width) {
    return Array::Generate(kFloat32, {width, 3 * width},
                           [&](const Shape& i) -> Real { return i[1] % width == i[0] ? 1 : 0; });
  }

  static Array Twice(const Array& x) {
    Shape shape = x.shape;
    shape.insert(shape.begin(), 2);
    return Array::Generate(kFloat32, shape, [&](const Shape& i) { return x[i]; });
  }

  // The buffer with `added` from token `first` on.
  static Array Written(const Array& buffer, int64_t first, const Array& added) {
    return Array::Generate(kFloat32, buffer.shape, [&](const Shape& i) {
      const int64_t token = i[2] - first;
      return token >= 0 && token < added.shape[2] ? added[{i[0], i[1], token, i[3]}] : buffer[i];
    });
  }

  static Real NoBias(const Shape& /*i*/) { return 0; }

  conformance::Random random_{16};
};

TEST_F(MicrosoftAttentionTest, MasksListEndsAndStartsOrMarkPositions) {
  const Array x = Tokens({2, 2, 5, 4});
  const auto gives = [&](const Array& mask, const ScoreBias& bias) {
    return Gives({"com.microsoft.Attention", {Joined(x), Copying(8), {}, mask}, {{"num_heads", 2}}},
                 {Joined(NaiveAttention(x, x, x, bias).y)}, 1e-5);
  };
  const Array ends = Array::Of(kInt32, {2}, {4, 3});
  const ScoreBias before_end = [&](const Shape& i) { return i[3] < ends[{i[0]}] ? 0 : kHidden; };
  EXPECT_TRUE(gives(ends, before_end));
  EXPECT_TRUE(gives(Array::Of(kInt32, {8}, {4, 3, 0, 5, 10, 0, 5, 10}), before_end));
  EXPECT_TRUE(gives(Array::Of(kInt32, {4}, {4, 3, 1, 2}),
                    [&](const Shape& i) { return i[3] > i[0] ? before_end(i) : kHidden; }));
  const Array square = Array::Generate(kInt32, {2, 1, 7, 7}, [](const Shape& i) -> Real {
    return (i[0] + i[2] + i[3]) % 3 != 0 ? 1 : 0;
  });
  EXPECT_TRUE(gives(square, [&](const Shape& i) { return square[i] > 0 ? 0 : kHidden; }));
  EXPECT_TRUE(IsRefused({"com.microsoft.Attention",
                         {Joined(x), Copying(8), {}, Array::Of(kInt32, {3}, {1, 2, 3})},
                         {{"num_heads", 2}}},
                        "a mask of [3] does not fit"));
}

TEST_F(MicrosoftAttentionTest, AttentionRotatesAndFillsASharedPast) {
  constexpr int64_t kPast = 3;
  const Array x = Tokens({2, 2, 2, 6});
  // Of a head's first four elements, j and j + 2 turn by position / 10000^(j / 2).
  const Array turned = Array::Generate(kFloat32, x.shape, [&](const Shape& i) {
    if (i[3] >= 4) return x[i];
    const Real angle = (kPast + i[2]) * (i[3] % 2 == 0 ? 1 : 0.01L);
    const Real other = x[{i[0], i[1], i[2], (i[3] + 2) % 4}];
    return x[i] * std::cos(angle) + (i[3] < 2 ? -other : other) * std::sin(angle);
  });
  const Array buffer = Tokens({2, 2, 7, 6});
  const Array k = Written(buffer, kPast, turned);
  const Array v = Written(buffer, kPast, x);
  const Array present = Array::Generate(kFloat32, Twice(k).shape,
                                        [&](const Shape& i) { return (i[0] == 0 ? k : v)[i]; });
  const Attended expected = NaiveAttention(
      turned, k, v, [&](const Shape& i) { return i[3] <= kPast + i[2] ? 0 : kHidden; });
  NodeCall call{"com.microsoft.Attention",
                {Joined(x), Copying(12), {}, {}, Twice(buffer), {}, Array::Of(kInt32, {}, {kPast})},
                {{"num_heads", 2},
                 {"unidirectional", 1},
                 {"do_rotary", 1},
                 {"rotary_embedding_dim", 4},
                 {"past_present_share_buffer", 1}}};
  EXPECT_TRUE(Gives(call, {Joined(expected.y), present}, 1e-5));
  call.inputs.back() = Array::Of(kInt32, {}, {6});
  for (const Told told : kEveryTelling) {
    EXPECT_TRUE(Fails(RunNode(call, 1, told), StatusCode::kInvalidArgument,
                      told == Told::kValues ? "has no room for 2 after the first 6" : "Attention"));
  }
}

TEST_F(MicrosoftAttentionTest, MultiHeadAttentionUnpacksItsOperands) {
  const Array q = Tokens({2, 3, 4, 2});
  const Array k = Tokens(q.shape);
  const Array v = Tokens(q.shape);
  const Attended expected = NaiveAttention(q, k, v, NoBias);
  for (const auto& inputs : {std::vector<std::optional<Array>>{Packed({q, k, v})},
                             std::vector<std::optional<Array>>{Joined(q), Packed({k, v})}}) {
    EXPECT_TRUE(Gives({"com.microsoft.MultiHeadAttention", inputs, {{"num_heads", 3}}},
                      {Joined(expected.y), k, v, expected.scores}, 1e-5));
  }
}

TEST_F(MicrosoftAttentionTest, MultiHeadAttentionReadsEachTokenFromItsBeam) {
  const Array x = Tokens({4, 2, 1, 3});
  const Array buffer = Tokens({4, 2, 5, 3});
  const Array beams = random_.Independent(kInt32, {2, 2, 5}, 0, 1);
  const Array present = Written(buffer, 3, x);
  const Array seen = Array::Generate(kFloat32, {4, 2, 4, 3}, [&](const Shape& i) {
    const auto beam = static_cast<int64_t>(beams[{i[0] / 2, i[0] % 2, i[2]}]);
    return present[{i[2] == 3 ? i[0] : i[0] / 2 * 2 + beam, i[1], i[2], i[3]}];
  });
  const Array joined = Joined(x);
  EXPECT_TRUE(Gives(
      {"com.microsoft.MultiHeadAttention",
       {joined, joined, joined, {}, {}, {}, buffer, buffer, Array::Of(kInt32, {1}, {3}), beams},
       {{"num_heads", 2}}},
      {Joined(NaiveAttention(x, seen, seen, NoBias).y), present, present}, 1e-5));
}

TEST_F(MicrosoftAttentionTest, GroupQueryAttentionHasSinksScoresAndNoMask) {
  const Array q = Tokens({2, 4, 3, 8});
  const Array k = Tokens({2, 2, 3, 8});
  const Array v = Tokens(k.shape);
  const NodeCall plain{"com.microsoft.GroupQueryAttention",
                       {Joined(q),
                        Joined(k),
                        Joined(v),
                        {},
                        {},
                        Array::Of(kInt32, {2}, {2, 2}),
                        Array::Of(kInt32, {}, {3})},
                       {{"num_heads", 4}, {"kv_num_heads", 2}}};
  const auto with = [&](const std::string& attribute, int64_t value) {
    NodeCall call = plain;
    call.attributes[attribute] = value;
    return call;
  };
  EXPECT_TRUE(Gives(with("causal", 0), {Joined(NaiveAttention(q, k, v, NoBias).y)}, 1e-5));

  const Attended causal =
      NaiveAttention(q, k, v, [](const Shape& i) { return i[3] <= i[2] ? 0 : kHidden; });
  const Array scores = Array::Generate(kFloat32, causal.scores.shape, [&](const Shape& i) {
    return i[3] <= i[2] ? causal.scores[i] : 0;
  });
  EXPECT_TRUE(Gives(with("qk_output", 1), {Joined(causal.y), k, v, scores}, 1e-5));
  EXPECT_TRUE(Gives(with("qk_output", 2), {Joined(causal.y), k, v, causal.weights}, 1e-5));

  // A sink takes its share of each query's weights.
  const auto drained = [&](const Array& sinks) {
    return Joined(Array::Generate(kFloat32, q.shape, [&](const Shape& i) {
      Real sum = 0;
      for (int64_t j = 0; j < 3; ++j) sum += std::exp(causal.scores[{i[0], i[1], i[2], j}]);
      return causal.y[i] * sum / (sum + std::exp(sinks[{i[1]}]));
    }));
  };
  EXPECT_TRUE(Gives(with("smooth_softmax", 1), {drained(Array::Of(kFloat32, {1}, {0}))}, 1e-5));
  NodeCall call = plain;
  call.inputs.resize(11);
  call.inputs.emplace_back(Tokens({4}));
  EXPECT_TRUE(Gives(call, {drained(*call.inputs.back())}, 1e-5));
}

}  // namespace
}  // namespace braid::test
