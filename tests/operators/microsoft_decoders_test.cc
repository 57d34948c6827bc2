// What onnxruntime-genai's decoders need.

#include <cmath>
#include <optional>
#include <vector>

#include "tests/operators/runner.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

class MicrosoftDecoderTest : public testing::Test {
 protected:
  static constexpr float kEpsilon = 0.25F;

  Array Draw(const Shape& shape, DType dtype = kFloat32) {
    return random_.Independent(dtype, shape, -1, 1);
  }

  // For x of [2, 3, 4], over its last axis or its last two.
  static Array InverseRoots(const Array& x, int64_t rows) {
    return Array::Generate(kFloat32, {2, 3 / rows, 1}, [&](const Shape& i) {
      Real sum = 0;
      conformance::ForEachIndex(
          {rows, 4}, [&](const Shape& j) { sum += std::pow(x[{i[0], i[1] + j[0], j[1]}], 2); });
      return 1 / std::sqrt(sum / (rows * 4) + kEpsilon);
    });
  }

  static Array Product(const Array& x, const Array& roots, const Array& scale) {
    return Array::Generate(scale.dtype, x.shape,
                           [&](const Shape& i) { return x[i] * roots[i] * scale[i]; });
  }

  conformance::Random random_{14};
};

TEST_F(MicrosoftDecoderTest, SimplifiedLayerNormalization) {
  const Array x = Draw({2, 3, 4});
  for (const int64_t axis : {-1, 1}) {
    const Array scale = Draw(axis == 1 ? Shape{3, 4} : Shape{4});
    const Array roots = InverseRoots(x, axis == 1 ? 3 : 1);
    EXPECT_TRUE(
        Gives({"SimplifiedLayerNormalization", {x, scale}, {{"axis", axis}, {"epsilon", kEpsilon}}},
              {Product(x, roots, scale), roots}, 1e-6));
  }
}

TEST_F(MicrosoftDecoderTest, SkipSimplifiedLayerNormalization) {
  for (const DType dtype : {kFloat32, kFloat16}) {
    for (const bool has_bias : {false, true}) {
      const Array x = Draw({2, 3, 4}, dtype);
      const Array skip = Draw(has_bias ? Shape{3, 4} : x.shape, dtype);
      const Array scale = Draw({4}, dtype);
      const auto bias = has_bias ? std::optional(Draw({4}, dtype)) : std::nullopt;
      const Array sum = Array::Generate(
          dtype, x.shape, [&](const Shape& i) { return x[i] + skip[i] + (bias ? (*bias)[i] : 0); });
      const Array roots = InverseRoots(sum, 1);
      const Array means = Array::Of(kFloat32, roots.shape, std::vector<Real>(6));
      EXPECT_TRUE(Gives({"com.microsoft.SkipSimplifiedLayerNormalization",
                         {x, skip, scale, bias},
                         {{"epsilon", kEpsilon}}},
                        {Product(sum, roots, scale), means, roots, sum},
                        dtype == kFloat16 ? 4e-3 : 1e-6));
    }
  }
}

TEST_F(MicrosoftDecoderTest, RotaryEmbeddingInEveryLayout) {
  constexpr int64_t kHeads = 3;
  constexpr int64_t kSize = 8;
  for (int round = 0; round < 16; ++round) {
    const bool is_packed = round % 2 == 0;
    const int64_t interleaved = round / 2 % 2;
    const int64_t half = round / 4 % 2 == 0 ? kSize / 2 : 2;
    const bool counts_up = round >= 8;
    const Array x = Draw(is_packed ? Shape{2, 5, kHeads * kSize} : Shape{2, kHeads, 5, kSize});
    const Array ids = random_.Independent(kInt64, counts_up ? Shape{1} : Shape{2, 5}, 0, 6);
    const Array cos = Draw({11, half});
    const Array sin = Draw({11, half});
    const Array y = Array::Generate(kFloat32, x.shape, [&](const Shape& i) {
      const int64_t element = i.back() % kSize;
      if (element >= 2 * half) return x[i];
      const int64_t token = i.end()[-2];
      const auto position = static_cast<int64_t>(ids[{i[0], token}]) + (counts_up ? token : 0);
      const Shape entry = {position, interleaved != 0 ? element / 2 : element % half};
      const bool is_first = interleaved != 0 ? element % 2 == 0 : element < half;
      Shape partner = i;
      partner.back() += (interleaved != 0 ? 1 : half) * (is_first ? 1 : -1);
      return x[i] * cos[entry] + x[partner] * sin[entry] * (is_first ? -1 : 1);
    });
    NodeCall call = {
        "com.microsoft.RotaryEmbedding", {x, ids, cos, sin}, {{"interleaved", interleaved}}};
    if (2 * half != kSize) {
      call.attributes["num_heads"] = kHeads;
      call.attributes["rotary_embedding_dim"] = 2 * half;
    }
    EXPECT_TRUE(Gives(call, {y}, 1e-6)) << round;
  }
}

TEST_F(MicrosoftDecoderTest, MalformedRotaryEmbeddingsAreRefused) {
  const auto call = [&](Real position, int64_t half, const Attributes& attributes = {}) {
    return NodeCall{
        "com.microsoft.RotaryEmbedding",
        {Draw({1, 2, 8}), Array::Of(kInt64, {1}, {position}), Draw({4, half}), Draw({4, half})},
        attributes};
  };
  EXPECT_TRUE(IsRefused(call(3, 2), "out of range"));
  EXPECT_TRUE(IsRefused(call(0, 3), "does not divide"));
  EXPECT_TRUE(IsRefused(call(0, 4, {{"num_heads", 2}}), "does not fit heads of 4"));
  EXPECT_TRUE(IsRefused(call(0, 2, {{"rotary_embedding_dim", 4}}), "needs num_heads"));
  EXPECT_TRUE(IsRefused(call(0, 1, {{"rotary_embedding_dim", 4}, {"num_heads", 2}}),
                        "rotary_embedding_dim is 4"));
}

// Attention with one head of 4, on the `count` tokens that follow `before` others.
NodeCall OneHeadCall(const std::vector<Array>& qkv, int64_t before, int64_t count) {
  NodeCall call = {
      "com.microsoft.GroupQueryAttention", {}, {{"num_heads", 1}, {"kv_num_heads", 1}}};
  for (const Array& x : qkv) {
    call.inputs.emplace_back(Array::Generate(
        kFloat32, {1, count, 4}, [&](const Shape& i) { return x[{before + i[1], i[2]}]; }));
  }
  call.inputs.resize(5);
  const Real total = before + count;
  call.inputs.emplace_back(Array::Of(kInt32, {1}, {total - 1}));
  call.inputs.emplace_back(Array::Of(kInt32, {}, {total}));
  return call;
}

TEST_F(MicrosoftDecoderTest, AWindowedCacheDropsTokensAndChangesNoResult) {
  constexpr int64_t kWindow = 3;
  constexpr int64_t kCapacity = 5;
  // How many tokens it holds after each number of them.
  constexpr int64_t kHeld[] = {0, 1, 2, 3, 4, 5, 3, 4, 5, 3, 4, 5, 3, 4};
  const std::vector<Array> qkv = {Draw({13, 4}), Draw({13, 4}), Draw({13, 4})};
  const auto cache = [&](int index, int64_t total, Real rest) {
    return Array::Generate(kFloat32, {1, 1, kCapacity, 4}, [&](const Shape& i) {
      return i[2] < kHeld[total] ? qkv[index][{total - kHeld[total] + i[2], i[3]}] : rest;
    });
  };
  const int64_t steps[][2] = {{0, 2}, {0, 7}, {4, 1}, {5, 1}, {7, 1}, {8, 5}};
  for (const auto& step : steps) {
    const int64_t before = step[0];
    const int64_t total = before + step[1];
    NodeCall whole = OneHeadCall(qkv, 0, total);
    whole.attributes["local_window_size"] = kWindow;
    Array y = Must(RunNode(whole, 1, Told::kNumbers))[0];
    y.values.erase(y.values.begin(), y.values.begin() + 4 * before);
    y.shape[1] = step[1];
    NodeCall call = OneHeadCall(qkv, before, step[1]);
    call.attributes = whole.attributes;
    call.attributes["sliding_window_cache"] = 1;
    for (const int index : {1, 2}) call.inputs[2 + index] = cache(index, before, conformance::kNaN);
    EXPECT_TRUE(Gives(call, {y, cache(1, total, 0), cache(2, total, 0)}, 1e-6)) << total;
    call.attributes["local_window_size"] = kCapacity + 1;
    EXPECT_TRUE(IsRefused(call, "needs room for 6 tokens, not 5"));
  }
}

TEST_F(MicrosoftDecoderTest, GroupQueryAttentionNormalizesQueriesAndKeys) {
  std::vector<Array> qkv = {Draw({3, 4}), Draw({3, 4}), Draw({3, 4})};
  NodeCall call = OneHeadCall(qkv, 0, 3);
  call.attributes["qk_norm_epsilon"] = kEpsilon;
  call.inputs.resize(14);
  for (const int index : {0, 1}) {
    const Array scale = *call.inputs.emplace_back(Draw({4}));
    const Array roots = InverseRoots(*call.inputs[index], 1);
    qkv[index] = Product(*call.inputs[index], roots, scale);
    qkv[index].shape = {3, 4};
  }
  EXPECT_TRUE(Gives(call, Must(RunNode(OneHeadCall(qkv, 0, 3), 3, Told::kNumbers)), 1e-6));
}

TEST_F(MicrosoftDecoderTest, QuickGelu) {
  const Array x = Draw({9});
  const auto gated = [&](Real alpha) {
    return Array::Generate(kFloat32, x.shape,
                           [&](const Shape& i) { return x[i] / (1 + std::exp(-alpha * x[i])); });
  };
  EXPECT_TRUE(Gives({"com.microsoft.QuickGelu", {x}}, {gated(1.702)}, 1e-6));
  EXPECT_TRUE(Gives({"com.microsoft.QuickGelu", {x}, {{"alpha", 1.0F}}}, {gated(1)}, 1e-6));
}

}  // namespace
}  // namespace braid::test
