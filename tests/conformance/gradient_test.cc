// The gradient operators, against central differences of the operators' own formulas.

#include <cmath>
#include <numbers>
#include <numeric>
#include <string>
#include <vector>

#include "tests/conformance/suite.h"
#include "tests/support/has_kernel.h"

namespace braid::conformance {
namespace {

using RealRow = std::vector<Real>;

constexpr float kRowEpsilon = 0.01F;

// Without LayerNormalization's scale.
RealRow ForwardRow(const std::string& op, RealRow row) {
  const auto mean = [&](const auto& term) {
    return std::transform_reduce(row.begin(), row.end(), Real{0}, std::plus(), term) / row.size();
  };
  if (op == "Softmax") {
    for (Real& x : row) x = std::exp(x);
    const Real sum = std::reduce(row.begin(), row.end());
    for (Real& x : row) x /= sum;
  } else if (op == "LayerNormalization") {
    const Real centre = mean(std::identity());
    const Real variance = mean([&](Real x) { return (x - centre) * (x - centre); });
    for (Real& x : row) x = (x - centre) / std::sqrt(variance + kRowEpsilon);
  } else if (op == "Gelu") {
    for (Real& x : row) x *= std::erfc(-x / std::numbers::sqrt2_v<Real>) / 2;
  } else {
    const Real root = std::sqrt(2 / std::numbers::pi_v<Real>);
    for (Real& x : row) x *= (1 + std::tanh(root * (x + 0.044715L * x * x * x))) / 2;
  }
  return row;
}

// Of the sum of the row's results, each times its weight.
Real SlopeAt(const std::string& op, RealRow row, const RealRow& weights, size_t at) {
  constexpr Real kStep = 1e-6L;
  if (op.starts_with("Gelu") && row.size() > 1) return SlopeAt(op, {row[at]}, {weights[at]}, 0);
  const auto loss = [&](Real step) {
    row[at] += step;
    const RealRow y = ForwardRow(op, row);
    return std::inner_product(y.begin(), y.end(), weights.begin(), Real{0});
  };
  const Real above = loss(kStep);
  return (above - loss(-2 * kStep)) / (2 * kStep);
}

TEST_P(Conformance, GradientOperatorsAndTheirSums) {
  if (!braid::test::HasKernel(*device_, "SoftmaxGrad", kFloat32, 1)) {
    GTEST_SKIP() << "the device has them decomposed";
  }
  const std::string ops[] = {"Softmax", "Gelu", "GeluTanh", "LayerNormalization"};
  for (int round = 0; round < 96; ++round) {
    const std::string& op = ops[round % 4];
    Shape shape = random_.SmallShape(static_cast<int>(random_.Int(1, 3)));
    if (round < 12) shape = {std::array{70, 0, 3}[round / 4], 37};
    if (round == 13) shape = {200, 530};
    const int64_t count = shape.back();
    if (count == 0) continue;
    const Array g = random_.Values(kFloat32, shape, -1, 1);
    Array x = random_.Values(kFloat32, shape, -4, 4);
    const bool scales = op == "LayerNormalization";
    const Array scale = scales ? random_.Values(kFloat32, {count}, -1, 1)
                               : Array::Of(kFloat32, {count}, RealRow(count, 1));
    RealRow result;
    std::vector<RealRow> sums(3, RealRow(count));
    for (int64_t first = 0; first < std::ssize(x.values); first += count) {
      const RealRow row(x.values.begin() + first, x.values.begin() + first + count);
      const RealRow y = ForwardRow(op, row);
      RealRow weights = scale.values;
      for (int64_t i = 0; i < count; ++i) weights[i] *= g.values[first + i];
      for (int64_t i = 0; i < count; ++i) {
        sums[0][i] += result.emplace_back(SlopeAt(op, row, weights, i));
        sums[1][i] += g.values[first + i] * y[i];
        sums[2][i] += g.values[first + i];
        if (op == "Softmax") x.values[first + i] = static_cast<float>(y[i]);
      }
    }
    const bool is_gelu = op.starts_with("Gelu");
    Call call{is_gelu ? "GeluGrad" : op + "Grad", {Anyhow(g), Anyhow(x)}};
    if (is_gelu) {
      call.attributes["approximate"] = std::string(op == "Gelu" ? "none" : "tanh");
    } else {
      call.attributes["axis"] = std::ssize(shape) - 1;
    }
    if (scales) call.attributes["epsilon"] = kRowEpsilon;
    if (scales) call.inputs.emplace_back(Anyhow(scale));
    std::vector<Array> expected = {Array::Of(kFloat32, shape, result)};
    for (int64_t left = round < 16 ? 3 : random_.Int(0, 3); const RealRow& sum : sums) {
      if (left-- > (scales ? 0 : 2)) expected.push_back(Array::Of(kFloat32, {count}, sum));
    }
    // Rounding errors in a sum over rows grow as the root of their number.
    const Real rows = expected.size() > 1 ? static_cast<Real>(result.size()) / count : 1;
    EXPECT_TRUE(Computes(call, expected, {8, 1 + std::sqrt(rows)})) << op;
  }
}

TEST_P(Conformance, ScatterNdAddsWideRowsThatMeet) {
  for (const Shape& shape : {Shape{5, 16}, Shape{7, 3, 11}, Shape{40, 700}}) {
    const int64_t width = engine::ElementCount(shape) / shape[0];
    Shape parts = shape;
    parts[0] = 60;
    const Array table = random_.Values(kFloat32, shape, -1, 1);
    const Array updates = random_.Values(kFloat32, parts, -1, 1);
    Array indices = random_.Independent(kInt64, {60, 1}, -shape[0], shape[0] - 1);
    const bool strays = width == 33;
    if (strays) indices.values[9] = shape[0];
    Array sums = table;
    for (int64_t i = 0; i < std::ssize(updates.values); ++i) {
      const auto row = static_cast<int64_t>(indices.values[i / width]);
      if (row == shape[0]) continue;
      Real& sum = sums.values[(row + shape[0]) % shape[0] * width + i % width];
      sum = static_cast<float>(sum + updates.values[i]);
    }
    EXPECT_TRUE(Computes(
        {"ScatterND", {Anyhow(table), Anyhow(indices), Anyhow(updates)}, {{"reduction", "add"}}},
        {sums}, {}, strays ? std::optional(engine::Fault::kIndexOutOfRange) : std::nullopt));
  }
}

}  // namespace
}  // namespace braid::conformance
