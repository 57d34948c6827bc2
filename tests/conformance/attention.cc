#include "tests/conformance/attention.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

namespace braid::conformance::attention {
namespace {

int64_t IntOr0(const Call& call, const std::string& name) {
  return call.attributes.contains(name) ? std::get<int64_t>(call.attributes.at(name)) : 0;
}

// Whether the lengths, causality and the window let the query at `at` see that key.
bool IsWithinLimits(const Call& call, const Shape& at) {
  const auto given = [&](int input, Real otherwise) {
    return call.inputs[input] ? call.inputs[input]->array[at] : otherwise;
  };
  const Real length = given(kLengths, call.inputs[1]->array.shape.back());
  const Real own = at.end()[-2] + given(kOffsets, length - call.inputs[0]->array.shape.end()[-2]);
  const int64_t window = IntOr0(call, "window");
  return at.back() < length && (IntOr0(call, "is_causal") == 0 ||
                                (at.back() <= own && (window == 0 || own - at.back() < window)));
}

// The softmax of one query's scores.
std::vector<Real> Weights(const Call& call, const Shape& batch, int64_t query) {
  const Array& q = call.inputs[0]->array;
  const Array& k = call.inputs[1]->array;
  std::vector<Real> weights(k.shape.back());
  Shape in_q = With(batch, query, 0);
  bool sees_a_key = false;
  for (int64_t key = 0; key < std::ssize(weights); ++key) {
    Shape in_k = With(batch, 0, key);
    Real score = 0;
    for (int64_t i = 0; i < q.shape.back(); ++i) {
      in_q.back() = in_k[batch.size()] = i;
      score += q[in_q] * k[in_k];
    }
    score *= std::get<float>(call.attributes.at("scale"));
    const Shape at = With(batch, query, key);
    const bool dropped = call.inputs[kKeep] && call.inputs[kKeep]->array[at] == 0;
    if (dropped) score = std::get<float>(call.attributes.at("fill"));
    // Rounded, since a huge mask swallows the score.
    weights[key] =
        call.inputs[kMask] ? Round(kFloat32, score + call.inputs[kMask]->array[at]) : score;
    if (!IsWithinLimits(call, at)) {
      weights[key] = -kInfinity;
    } else if ((!dropped || score != -kInfinity) &&
               (!call.inputs[kMask] || call.inputs[kMask]->array[at] != -kInfinity)) {
      sees_a_key = true;
    }
  }
  if (weights.empty() || (!sees_a_key && IntOr0(call, "zero_empty_rows") != 0)) return {};
  const Real peak = std::ranges::max(weights);
  Real sum = 0;
  for (Real& weight : weights) sum += weight = std::exp(static_cast<double>(weight - peak));
  const bool zeros = std::isnan(sum) && std::get<int64_t>(call.attributes.at("zero_nans")) != 0;
  for (Real& weight : weights) weight = zeros ? 0 : weight / sum;
  return weights;
}

}  // namespace

Shape With(Shape batch, int64_t row, int64_t column) {
  batch.insert(batch.end(), {row, column});
  return batch;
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
          {std::move(q), std::move(k), std::move(v), {}, {}, {}, {}},
          {{"scale", scale}, {"fill", -3.0F}, {"zero_nans", 0}}};
}

}  // namespace braid::conformance::attention
