#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "tests/conformance/suite.h"
#include "tests/support/has_kernel.h"

namespace braid::conformance {
namespace {

constexpr int kMask = 3;
constexpr int kKeep = 4;

Shape With(Shape batch, int64_t row, int64_t column) {
  batch.insert(batch.end(), {row, column});
  return batch;
}

// The softmax of one query's scores.
std::vector<Real> Weights(const Call& call, const Shape& batch, int64_t query) {
  const Array& q = call.inputs[0]->array;
  const Array& k = call.inputs[1]->array;
  std::vector<Real> weights(k.shape.back());
  Shape in_q = With(batch, query, 0);
  for (int64_t key = 0; key < std::ssize(weights); ++key) {
    Shape in_k = With(batch, 0, key);
    Real score = 0;
    for (int64_t i = 0; i < q.shape.back(); ++i) {
      in_q.back() = in_k[batch.size()] = i;
      score += q[in_q] * k[in_k];
    }
    score *= std::get<float>(call.attributes.at("scale"));
    const Shape at = With(batch, query, key);
    if (call.inputs[kKeep] && call.inputs[kKeep]->array[at] == 0) {
      score = std::get<float>(call.attributes.at("fill"));
    }
    // Rounded, since a huge mask swallows the score.
    weights[key] =
        call.inputs[kMask] ? Round(kFloat32, score + call.inputs[kMask]->array[at]) : score;
  }
  const Real peak = std::ranges::max(weights);
  Real sum = 0;
  for (Real& weight : weights) sum += weight = std::exp(weight - peak);
  const bool zeros = std::isnan(sum) && std::get<int64_t>(call.attributes.at("zero_nans")) != 0;
  for (Real& weight : weights) weight = zeros ? 0 : weight / sum;
  return weights;
}

Array Attended(const Call& call, const Shape& batch) {
  const Array& v = call.inputs[2]->array;
  const int64_t queries = call.inputs[0]->array.shape.end()[-2];
  std::vector<Real> y;
  ForEachIndex(batch, [&](const Shape& head) {
    for (int64_t query = 0; query < queries; ++query) {
      const std::vector<Real> weights = Weights(call, head, query);
      for (Shape at = With(head, 0, 0); at.back() < v.shape.back(); ++at.back()) {
        Real sum = 0;
        int64_t& key = at[head.size()];
        for (key = 0; key < std::ssize(weights); ++key) sum += weights[key] * v[at];
        y.push_back(sum);
      }
    }
  });
  return Array::Of(kFloat32, With(batch, queries, v.shape.back()), y);
}

Call AttentionCall(Input q, Input k, Input v) {
  const auto scale = static_cast<float>(1 / std::sqrt(q.array.shape.back()));
  return {"FusedAttention",
          {std::move(q), std::move(k), std::move(v), {}, {}},
          {{"scale", scale}, {"fill", -3.0F}, {"zero_nans", 0}}};
}

// For factors within 1, and scores within a few units.
constexpr Tolerance kTolerance = {8, 1};

TEST_P(Conformance, AttentionWithAnyBatchMasksAndLayouts) {
  if (!braid::test::HasKernel(*device_, "FusedAttention"))
    GTEST_SKIP() << "the device does not fuse";
  for (int round = 0; round < 100; ++round) {
    const auto extent = [&] { return random_.Int(1, random_.OneIn(3) ? 3 : 21); };
    const auto values = [&](const Shape& shape) {
      return Anyhow(random_.Values(kFloat32, shape, -1, 1));
    };
    Shape batch(random_.Int(0, 3));
    for (int64_t& count : batch) count = random_.Int(1, 3);
    const Shape scores = With(batch, extent(), extent());
    const int64_t depth = extent();
    const Shape shared = random_.Narrowed(batch);
    Input q = values(With(batch, scores[batch.size()], depth));
    Input k = values(With(shared, depth, scores.back()));
    Input v = values(With(random_.OneIn(4) ? batch : shared, scores.back(), extent()));
    Call call = AttentionCall(std::move(q), std::move(k), std::move(v));
    if (random_.OneIn(2)) call.inputs[kMask] = values(random_.Narrowed(scores));
    if (random_.OneIn(2)) {
      call.inputs[kKeep] = Anyhow(random_.Values(kBool, random_.Narrowed(scores), 0, 1));
    }
    EXPECT_TRUE(Computes(call, {Attended(call, batch)}, kTolerance));
  }
}

TEST_P(Conformance, AttentionOfEncodersAndDecoders) {
  if (!braid::test::HasKernel(*device_, "FusedAttention"))
    GTEST_SKIP() << "the device does not fuse";
  struct Sizes {
    int64_t heads;  // That share their keys and values.
    int64_t queries;
    int64_t keys;
    int64_t depth;
  };
  for (const auto& [heads, queries, keys, depth] :
       {Sizes{1, 101, 70, 16}, Sizes{1, 1, 1100, 32}, Sizes{3, 1, 130, 80}, Sizes{1, 7, 530, 8}}) {
    const Shape batch = {2, heads};
    const auto values = [&](const Shape& shape, const Shape& order) {
      return Input::Ordered(random_.Independent(kFloat32, shape, -1, 1), order);
    };
    Input q = values(With(batch, queries, depth), {2, 0, 1, 3});
    Input k = values({2, 1, depth, keys}, {3, 0, 1, 2});
    Input v = values({2, 1, keys, depth}, {2, 0, 1, 3});
    const Call call = AttentionCall(std::move(q), std::move(k), std::move(v));
    EXPECT_TRUE(Computes(call, {Attended(call, batch)}, kTolerance));
  }
}

TEST_P(Conformance, AttentionOfRowsThatAreMaskedWholeOrNotFinite) {
  if (!braid::test::HasKernel(*device_, "FusedAttention"))
    GTEST_SKIP() << "the device does not fuse";
  for (int64_t keys : {5, 40}) {
    const auto values = [&](const Shape& shape) {
      return Input::RowMajor(random_.Independent(kFloat32, shape, -1, 1));
    };
    Call call = AttentionCall(values({7, 8}), values({8, keys}), values({keys, 3}));
    call.inputs[kMask] = Input::RowMajor(Array::Generate(kFloat32, {7, keys}, [](const Shape& at) {
      const Real rows[] = {at[1] == 4 ? 0 : -kInfinity, -3.4e38L, -kInfinity, at[1] == 2 ? kNaN : 0,
                           at[1] == 3 ? kInfinity : 0,  0,        0};
      return rows[at[0]];
    }));
    // A key that is dropped hides its NaN.
    call.inputs[1]->array.values[1] = kNaN;
    call.inputs[kKeep] = Input::RowMajor(Array::Generate(
        kBool, {7, keys}, [](const Shape& at) { return at[1] != 1 && at[0] != 6; }));
    for (float fill : {-1e4F, -INFINITY}) {
      for (int zero_nans : {0, 1}) {
        call.attributes["fill"] = fill;
        call.attributes["zero_nans"] = zero_nans;
        EXPECT_TRUE(Computes(call, {Attended(call, {})}, kTolerance));
      }
    }
  }
}

}  // namespace
}  // namespace braid::conformance
