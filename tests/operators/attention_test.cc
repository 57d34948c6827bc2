// Which keys a query sees, in ONNX's Attention and in ONNX Runtime's operators.

#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "braid/graph_builder.h"
#include "tests/operators/naive_attention.h"
#include "tests/operators/runner.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

// One head, as ONNX Runtime's operators take it.
Array WithoutHeads(Array x) {
  x.shape.erase(x.shape.begin() + 1);
  return x;
}

Array TokensOf(const Array& x, int64_t begin, int64_t end) {
  return Array::Generate(x.dtype, {x.shape[0], x.shape[1], end - begin, x.shape[3]},
                         [&](const Shape& i) { return x[{i[0], i[1], begin + i[2], i[3]}]; });
}

class AttentionMaskTest : public testing::Test {
 protected:
  Array Tokens(const Shape& shape, DType dtype = kFloat32) {
    return random_.Independent(dtype, shape, -1, 1);
  }

  conformance::Random random_{13};
};

TEST_F(AttentionMaskTest, AQueryThatSeesNoKeyGivesZeros) {
  // Every mix of no mask, a bool or a float one, causality and a padded KV cache, in two types.
  for (int round = 0; round < 24; ++round) {
    const int mask_kind = round % 3;
    const bool causal = round / 3 % 2 == 1;
    const bool padded = round / 6 % 2 == 1;
    const DType dtype = round < 12 ? kFloat32 : kFloat16;
    const int64_t queries = random_.Int(1, 4);
    const int64_t keys = random_.Int(2, 6);
    const Array q = Tokens({2, 4, queries, 8}, dtype);
    const Array k = Tokens({2, 2, keys, 8}, dtype);
    const Array v = Tokens({2, 2, keys, 3}, dtype);
    const Array bias = Array::Generate(dtype, {2, 1, queries, keys}, [&](const Shape& i) {
      if ((i[0] == 0 && i[2] == 0) || random_.OneIn(2)) return kHidden;
      return mask_kind == 2 ? random_.Uniform(-1, 1) : 0;
    });
    const Array lengths =
        Array::Of(kInt64, {2}, {static_cast<Real>(keys - 1), std::floor(round / 12.0L)});
    const Attended expected = NaiveAttention(q, k, v, [&](const Shape& i) {
      const Real length = lengths[{i[0]}];
      if (padded && i[3] >= length) return kHidden;
      if (causal && i[3] > i[2] + (padded ? length - queries : 0)) return kHidden;
      return mask_kind == 0 ? 0 : bias[i];
    });
    NodeCall call{"Attention", {q, k, v, {}, {}, {}, {}}, {{"is_causal", int64_t{causal}}}};
    if (mask_kind == 1) {
      call.inputs[3] =
          Array::Generate(kBool, bias.shape, [&](const Shape& i) -> Real { return bias[i] == 0; });
    }
    if (mask_kind == 2) call.inputs[3] = bias;
    if (padded) call.inputs[6] = lengths;
    SCOPED_TRACE(round);
    const Real tolerance = dtype == kFloat32 ? 1e-5 : 2e-3;
    EXPECT_TRUE(Gives(call, {expected.y}, tolerance));
    // With the scores as an output, the steps do not fuse.
    const bool weights = random_.OneIn(2);
    call.attributes["qk_matmul_output_mode"] = int64_t{weights ? 3 : 2};
    EXPECT_TRUE(
        Gives(call, {expected.y, k, v, weights ? expected.weights : expected.scores}, tolerance));
  }
}

TEST_F(AttentionMaskTest, ANanAmongTheScoresStillShows) {
  const Array q = Array::Of(kFloat32, {1, 1, 2, 1}, {conformance::kNaN, conformance::kNaN});
  const Array k = Tokens({1, 1, 2, 1});
  EXPECT_TRUE(Gives({"Attention", {q, k, k, Array::Of(kBool, {2, 2}, {0, 0, 1, 0})}},
                    {Array::Of(kFloat32, q.shape, {0, conformance::kNaN})}));
}

TEST_F(AttentionMaskTest, ALeftPaddedPromptPassesTwoFusedLayers) {
  GraphBuilder g;
  const Value mask = g.Input("mask", kBool, {"tokens"});
  Value x = g.Input("x", kFloat32, {1, 2, "tokens", 8});
  for (int layer = 0; layer < 2; ++layer)
    x = g.Op("Attention", {x, x, x, mask}, {{"is_causal", 1}});
  g.Output("y", x);
  const Session session = Must(OpenSession(Must(g.Build())));
  Array expected = Tokens({1, 2, 5, 8});
  const Tensor kept = Must(Tensor::Allocate(kBool, {5}));
  for (int i = 0; i < 5; ++i) kept.values<bool>()[i] = i >= 2;
  const TensorMap outputs = Must(
      session.Run({{"x", Floats({1, 2, 5, 8}, {expected.values.begin(), expected.values.end()})},
                   {"mask", kept}}));
  for (int layer = 0; layer < 2; ++layer) {
    expected = NaiveAttention(expected, expected, expected, [](const Shape& i) {
                 return i[3] >= 2 && i[3] <= i[2] ? 0 : kHidden;
               }).y;
  }
  const std::vector<float> y = ToVector(outputs["y"]);
  EXPECT_TRUE(Matches(Array::Of(kFloat32, expected.shape, {y.begin(), y.end()}), expected, 1e-5));
  const Plan plan = Must(session.PlanForShapes({{"x", {1, 2, 5, 8}}, {"mask", {5}}}));
  EXPECT_NE(plan.ToJson().find("\"FusedAttention\""), std::string::npos);
  EXPECT_EQ(plan.ToJson().find("\"Softmax\""), std::string::npos);
}

TEST_F(AttentionMaskTest, CausalQueriesFollowThePastOrElseStartAtTheFirstKey) {
  // Queries, new keys, past keys and heads of keys.
  for (const Shape& sizes :
       {Shape{3, 3, 0, 2}, {3, 5, 0, 4}, {5, 2, 0, 1}, {7, 7, 40, 2}, {2, 4, 3, 2}}) {
    const int64_t past = sizes[2];
    const int64_t total = past + sizes[1];
    for (const DType dtype : {kFloat32, kFloat64, kFloat16}) {
      const Array q = Tokens({2, 4, sizes[0], 8}, dtype);
      const Array k = Tokens({2, sizes[3], total, 8}, dtype);
      const Array v = Tokens({2, sizes[3], total, 3}, dtype);
      const Array bias = Tokens({4, 1, total}, dtype);
      const Attended expected = NaiveAttention(
          q, k, v, [&](const Shape& i) { return i[3] <= past + i[2] ? bias[i] : kHidden; });
      NodeCall call{"Attention",
                    {q, TokensOf(k, past, total), TokensOf(v, past, total), bias},
                    {{"is_causal", 1}}};
      if (past > 0)
        call.inputs.insert(call.inputs.end(), {TokensOf(k, 0, past), TokensOf(v, 0, past)});
      EXPECT_TRUE(Gives(call, {expected.y, k, v},
                        dtype == kFloat16 ? 2e-3 : (dtype == kFloat32 ? 1e-5 : 1e-13)));
    }
  }
}

TEST_F(AttentionMaskTest, AWindowHasABoundOnEachSide) {
  for (int round = 0; round < 36; ++round) {
    const int64_t left = random_.Int(-1, 3);
    const int64_t right = random_.Int(-1, 3);
    const bool causal = random_.OneIn(3);
    const bool padded = round % 3 == 1;
    const int64_t past = round % 3 == 2 ? random_.Int(1, 70) : 0;
    const int64_t queries = random_.Int(1, 7);
    const int64_t total = past + (random_.OneIn(2) ? queries : random_.Int(1, 7));
    const Array q = Tokens({2, 4, queries, 8});
    const Array k = Tokens({2, 2, total, 8});
    const Array v = Tokens({2, 2, total, 3});
    const Array lengths = random_.Independent(kInt64, {2}, 0, total);
    const Attended expected = NaiveAttention(q, k, v, [&](const Shape& i) {
      const Real length = padded ? lengths[{i[0]}] : total;
      const Real ahead = i[3] - i[2] - (padded ? length - queries : past);
      const bool outside = (left >= 0 && ahead < -left) || (right >= 0 && ahead > right);
      return i[3] >= length || outside || (causal && ahead > 0) ? kHidden : 0;
    });
    NodeCall call{
        "Attention",
        {q, TokensOf(k, past, total), TokensOf(v, past, total), {}, {}, {}, {}},
        {{"is_causal", int64_t{causal}}, {"left_window_size", left}, {"right_window_size", right}}};
    if (past > 0) {
      call.inputs[4] = TokensOf(k, 0, past);
      call.inputs[5] = TokensOf(v, 0, past);
    }
    if (padded) call.inputs[6] = lengths;
    SCOPED_TRACE(round);
    EXPECT_TRUE(Gives(call, {expected.y}, 1e-5));
    call.attributes["qk_matmul_output_mode"] = 3;
    EXPECT_TRUE(Gives(call, {expected.y, k, v, expected.weights}, 1e-5));
  }
  const Array x = Tokens({1, 1, 2, 2});
  EXPECT_TRUE(IsRefused({"Attention", {x, x, x}, {{"left_window_size", -2}}}, "at least -1"));
}

TEST_F(AttentionMaskTest, RotaryEmbeddingAndCausalAttentionAreOneStepEach) {
  GraphBuilder g;
  const Value positions = g.Input("positions", kInt64, {1, "tokens"});
  const Value table = g.Constant(RandomFloats({200, 4}, 1));
  const Value q =
      g.Op("RotaryEmbedding", {g.Input("q", kFloat32, {1, "tokens", 32}), table, table, positions},
           {{"num_heads", 4}});
  const Value k = g.Input("k", kFloat32, {1, "tokens", 16});
  g.Output("y", g.Op("Attention", {q, k, k},
                     {{"is_causal", 1}, {"q_num_heads", 4}, {"kv_num_heads", 2}}));
  const Session session = Must(OpenSession(Must(g.Build())));
  const Plan plan = Must(
      session.PlanForShapes({{"positions", {1, 100}}, {"q", {1, 100, 32}}, {"k", {1, 100, 16}}}));
  const std::string json = plan.ToJson();
  std::vector<std::string> steps;
  for (size_t at = json.find("\"op\""); at != std::string::npos; at = json.find("\"op\"", at)) {
    at = json.find('"', at + 4) + 1;
    const std::string op = json.substr(at, json.find('"', at) - at);
    if (!op.ends_with("load")) steps.push_back(op);
  }
  EXPECT_EQ(steps, (std::vector<std::string>{"FusedRotaryEmbedding", "FusedAttention"}));
}

TEST_F(AttentionMaskTest, CausalMultiHeadAttentionAlignsAsOnnxRuntime) {
  for (const Shape& lengths :
       {Shape{3, 5, 0}, {4, 2, 0}, {1, 4, 0}, {3, 3, 2}, {2, 4, 2}, {3, 1, 2}}) {
    const int64_t queries = lengths[0];
    const int64_t past = lengths[2];
    const int64_t total = past + lengths[1];
    const Array q = Tokens({2, 1, queries, 4});
    const Array k = Tokens({2, 1, total, 4});
    const Array v = Tokens({2, 1, total, 4});
    const Attended expected = NaiveAttention(q, k, v, [&](const Shape& i) {
      return i[2] == queries - 1 || i[3] <= past + i[2] ? 0 : kHidden;
    });
    NodeCall call{"com.microsoft.MultiHeadAttention",
                  {WithoutHeads(q),
                   WithoutHeads(TokensOf(k, past, total)),
                   WithoutHeads(TokensOf(v, past, total)),
                   {},
                   {},
                   {}},
                  {{"num_heads", 1}, {"unidirectional", 1}}};
    if (past > 0)
      call.inputs.insert(call.inputs.end(), {TokensOf(k, 0, past), TokensOf(v, 0, past)});
    EXPECT_TRUE(Gives(call, {WithoutHeads(expected.y), k, v}, 1e-5));
  }
}

// The table has no sines and a cosine of 1 + position, so each key shows the position that it got.
TEST_F(AttentionMaskTest, GroupQueryAttentionCountsAPromptFromItsFirstPosition) {
  const auto filled = [](const Shape& shape, Real value) {
    return Array::Generate(kFloat32, shape, [&](const Shape& /*i*/) { return value; });
  };
  const Array cos =
      Array::Generate(kFloat32, {12, 1}, [](const Shape& i) -> Real { return 1 + i[0]; });
  const auto keys = [&](int64_t past) {
    const Array x = filled({2, 2, 2}, 1);
    const Array earlier = filled({2, 1, past, 2}, 0);
    const Real total = past + 2;
    return RunNode({"com.microsoft.GroupQueryAttention",
                    {x, x, x, earlier, earlier, Array::Of(kInt32, {2}, {total - 1, total - 1}),
                     Array::Of(kInt32, {}, {total}), cos, filled({12, 1}, 0),
                     Array::Of(kInt64, {2, 2}, {5, 9, 1, 3})},
                    {{"num_heads", 1}, {"kv_num_heads", 1}, {"do_rotary", 1}}},
                   2, Told::kSymbols)
        .value()[1]
        .values;
  };
  EXPECT_EQ(keys(0), (std::vector<Real>{6, 6, 7, 7, 6, 6, 7, 7}));
  EXPECT_EQ(keys(1), (std::vector<Real>{0, 0, 6, 6, 10, 10, 0, 0, 2, 2, 4, 4}));
}

TEST_F(AttentionMaskTest, GroupQueryAttentionsPaddingSeesThePromptWithinItsWindow) {
  const Array q = Tokens({2, 1, 6, 4});
  const Array k = Tokens({2, 1, 6, 4});
  const Array v = Tokens({2, 1, 6, 4});
  const Array last = Array::Of(kInt32, {2}, {2, 5});
  for (const int64_t window : {-1, 2}) {
    const Attended expected = NaiveAttention(q, k, v, [&](const Shape& i) {
      const bool is_near = window < 0 || i[2] - i[3] < window;
      return i[3] <= i[2] && i[3] <= last[{i[0]}] && is_near ? 0 : kHidden;
    });
    EXPECT_TRUE(Gives({"com.microsoft.GroupQueryAttention",
                       {WithoutHeads(q),
                        WithoutHeads(k),
                        WithoutHeads(v),
                        {},
                        {},
                        last,
                        Array::Of(kInt32, {}, {6})},
                       {{"num_heads", 1}, {"kv_num_heads", 1}, {"local_window_size", window}}},
                      {WithoutHeads(expected.y), k, v}, 1e-5));
  }
}

}  // namespace
}  // namespace braid::test
