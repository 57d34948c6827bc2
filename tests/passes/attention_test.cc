// FuseAttention fires on the spellings of exporters, and holds back on what only looks like them.

#include <gmock/gmock.h>

#include <cmath>
#include <string>
#include <vector>

#include "tests/passes/fixture.h"

namespace braid::test {
namespace {

using testing::HasSubstr;
using testing::Not;

Array Scaled(const Array& x, double factor) { return Times(x, {{}, {factor}}); }

class AttentionTest : public RewriteTest {
 protected:
  Both Scores() { return {g_.MatMul(q_.value, k_.value), MatMul(q_.array, k_.array)}; }

  std::string StepsAfter(Value weights, const Array& expected) {
    return StepsFor(g_.MatMul(weights, v_.value), MatMul(expected, v_.array));
  }

  const Both q_ = Input({2, 3, 5, 4});
  const Both k_ = Input({2, 3, 4, 5});
  const Both v_ = Input({2, 3, 5, 6});
};

TEST_F(AttentionTest, TakesScalesOnEitherFactorAndOnTheScores) {
  const Both mask = Input({2, 1, 1, 5});
  const Value product =
      g_.MatMul(g_.Mul(g_.Scalar(3), q_.value), g_.Mul(k_.value, g_.Scalar(0.5F)));
  const Value scores = g_.Add(mask.value, g_.Div(product, g_.Scalar(4)));
  const Array expected = Plus(Scaled(MatMul(q_.array, k_.array), 0.375), mask.array);
  EXPECT_EQ(StepsAfter(g_.Softmax(scores), Softmax(expected, 3)), "FusedAttention");
}

TEST_F(AttentionTest, TakesAMaskThatLooksLikeAResidual) {
  const Both scores = Scores();
  const Both mask = Input({2, 3, 5, 5});
  EXPECT_EQ(StepsAfter(g_.Softmax(g_.Add(scores.value, mask.value)),
                       Softmax(Plus(scores.array, mask.array), 3)),
            "FusedAttention");
}

TEST_F(AttentionTest, TakesAFillOnEitherSideAndTheGuardAgainstNaNs) {
  const Both signs = Input({5, 5});
  const Value dropped = g_.Op("Less", {signs.value, g_.Scalar(0)});
  const Both scores = Scores();
  const Value weights = g_.Softmax(g_.Op("Where", {dropped, g_.Scalar(-2), scores.value}));
  const Array kept =
      Zip(scores.array, signs.array, [](double x, double s) { return s < 0 ? -2 : x; });
  EXPECT_EQ(StepsAfter(g_.Op("Where", {g_.Op("IsNaN", {weights}), g_.Scalar(0), weights}),
                       Softmax(kept, 3)),
            "FusedPointwise FusedAttention");
}

TEST_F(AttentionTest, SeesThroughHeadsThatAreSplitOnlyForTheMask) {
  const auto merged = [&](const Both& x) {
    return g_.Reshape(x.value, {6, x.array.shape[2], x.array.shape[3]});
  };
  const Both mask = Input({2, 1, 5, 5});
  const Value split = g_.Reshape(g_.MatMul(merged(q_), merged(k_)), {2, 3, 5, 5});
  const Value weights = g_.Softmax(g_.Reshape(g_.Add(split, mask.value), {6, 5, 5}));
  Array expected = MatMul(Softmax(Plus(MatMul(q_.array, k_.array), mask.array), 3), v_.array);
  expected.shape = {6, 5, 6};
  EXPECT_EQ(StepsFor(g_.MatMul(weights, merged(v_)), expected), "FusedAttention");
}

TEST_F(AttentionTest, NotWithASoftmaxOverTheQueries) {
  const Both scores = Scores();
  EXPECT_EQ(StepsAfter(g_.Softmax(scores.value, 2), Softmax(scores.array, 2)),
            "MatMul Softmax MatMul");
}

TEST_F(AttentionTest, NotIfTheWeightsAreAnOutput) {
  const Both scores = Scores();
  const Value weights = g_.Softmax(scores.value);
  g_.Output("weights", weights);
  EXPECT_THAT(StepsAfter(weights, Softmax(scores.array, 3)), Not(HasSubstr("Attention")));
}

TEST_F(AttentionTest, NotIfTheMaskWidensTheScores) {
  const Both scores = Scores();
  const Both mask = Input({7, 1, 1, 1, 5});
  EXPECT_EQ(StepsAfter(g_.Softmax(g_.Add(scores.value, mask.value)),
                       Softmax(Plus(scores.array, mask.array), 4)),
            "MatMul Add Softmax MatMul");
}

TEST_F(AttentionTest, NotIfTheScaleComesAfterTheMask) {
  const Both scores = Scores();
  const Both mask = Input({5});
  EXPECT_THAT(StepsAfter(g_.Softmax(g_.Mul(g_.Add(scores.value, mask.value), g_.Scalar(3))),
                         Softmax(Scaled(Plus(scores.array, mask.array), 3), 3)),
              Not(HasSubstr("Attention")));
}

TEST_F(AttentionTest, NotIfTheScoresAreADivisor) {
  const Value scores = g_.Div(g_.Scalar(2), Scores().value);
  g_.Output("y", g_.MatMul(g_.Softmax(scores), v_.value));
  EXPECT_EQ(Rewrite(g_, inputs_).ops, "MatMul Div Softmax MatMul");
}

}  // namespace
}  // namespace braid::test
