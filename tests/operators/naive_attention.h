#ifndef BRAID_TESTS_OPERATORS_NAIVE_ATTENTION_H_
#define BRAID_TESTS_OPERATORS_NAIVE_ATTENTION_H_

#include <cmath>
#include <functional>

#include "tests/operators/runner.h"

namespace braid::test {

inline constexpr Real kHidden = -conformance::kInfinity;

// What is added to the score at [batch, head, query, key].
using ScoreBias = std::function<Real(const Shape&)>;

struct Attended {
  Array y;
  Array scores;
  Array weights;
};

// The operands are [batch, heads, tokens, size].
inline Attended NaiveAttention(const Array& q, const Array& k, const Array& v,
                               const ScoreBias& bias) {
  const int64_t keys = k.shape[2];
  const int64_t group = q.shape[1] / k.shape[1];
  const Shape shape = {q.shape[0], q.shape[1], q.shape[2], keys};
  const Array scores = Array::Generate(kFloat64, shape, [&](const Shape& i) {
    Real sum = 0;
    for (int64_t d = 0; d < q.shape[3]; ++d) {
      sum += q[{i[0], i[1], i[2], d}] * k[{i[0], i[1] / group, i[3], d}];
    }
    return sum / std::sqrt(static_cast<Real>(q.shape[3])) + bias(i);
  });
  const auto weight = [&](const Shape& i) {
    Real sum = 0;
    for (int64_t key = 0; key < keys; ++key) sum += std::exp(scores[{i[0], i[1], i[2], key}]);
    return sum == 0 ? 0 : std::exp(scores[i]) / sum;
  };
  const auto mix = [&](const Shape& i) {
    Real sum = 0;
    for (int64_t key = 0; key < keys; ++key) {
      sum += weight({i[0], i[1], i[2], key}) * v[{i[0], i[1] / group, key, i[3]}];
    }
    return sum;
  };
  return {Array::Generate(q.dtype, {shape[0], shape[1], shape[2], v.shape[3]}, mix),
          Array::Generate(q.dtype, shape, [&](const Shape& i) { return scores[i]; }),
          Array::Generate(q.dtype, shape, weight)};
}

}  // namespace braid::test

#endif  // BRAID_TESTS_OPERATORS_NAIVE_ATTENTION_H_
