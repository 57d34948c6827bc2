// A convolution gives what its definition does, whatever its algorithm adds or subtracts on the
// way.

#include <cmath>
#include <vector>

#include "tests/numerics/support.h"

namespace braid::test {
namespace {

using conformance::ForEachIndex;
using conformance::kInfinity;
using conformance::kNaN;

class InfinitiesTest : public NumericsTest {
 protected:
  void Scatter(Array& array, const std::vector<Real>& values) {
    for (Real x : values) array.values[random_.Int(0, std::ssize(array.values) - 1)] = x;
  }

  // Relu(Conv(x, w, bias) + residual), in a shape that suits Winograd.
  void ExpectConv(const Array& x, const Array& w, int64_t pad) {
    const Shape shape = {1, w.shape[0], x.shape[2] + 2 * pad - 2, x.shape[3] + 2 * pad - 2};
    const Array bias = random_.Independent(kFloat32, {w.shape[0]}, -1, 1);
    const Array residual = random_.Independent(kFloat32, shape, -1, 1);
    const Array expected = Array::Generate(kFloat32, shape, [&](const Shape& at) {
      Real sum = bias[{at[1]}] - residual[at];
      ForEachIndex({w.shape[1], 3, 3}, [&](const Shape& tap) {
        const int64_t row = at[2] + tap[1] - pad;
        const int64_t column = at[3] + tap[2] - pad;
        if (row < 0 || row >= x.shape[2] || column < 0 || column >= x.shape[3]) return;
        sum += x[{0, tap[0], row, column}] * w[{at[1], tap[0], tap[1], tap[2]}];
      });
      return sum < 0 ? 0 : sum;
    });
    const Value sums = g_.Op("Conv", {Input(x), Constant(w), Constant(bias)},
                             {{"pads", std::vector<int64_t>(4, pad)}});
    EXPECT_TRUE(Computes(g_.Relu(g_.Add(sums, g_.Op("Neg", {Input(residual)}))), expected, 1e-5));
    Reset();
  }
};

TEST_F(InfinitiesTest, InfiniteInputsMeetTheSignsOfA3x3ConvsWeights) {
  for (const int64_t filters : {16, 21, 70}) {
    Array x = random_.Independent(kFloat32, {1, 17, 9, 10}, -1, 1);
    Array w = random_.Independent(kFloat32, {filters, 17, 3, 3}, -1, 1);
    // Transformed weights do not hold these.
    for (Real& tap : w.values) {
      if (random_.OneIn(4)) tap = random_.Pick(std::vector<Real>{0, 0x1p-60L, -0x1p-60L});
    }
    Scatter(x, {kInfinity, -kInfinity, -kInfinity, kInfinity, kNaN});
    ExpectConv(x, w, 1);
  }
}

TEST_F(InfinitiesTest, LargeInputsAndWeightsDoNotOverflowOnTheWay) {
  ExpectConv(random_.Independent(kFloat32, {1, 16, 9, 9}, 2e38L, 3e38L),
             random_.Independent(kFloat32, {19, 16, 3, 3}, -1e-3, 2e-3), 1);
  ExpectConv(random_.Independent(kFloat32, {1, 16, 9, 9}, -1e-3, 2e-3),
             random_.Independent(kFloat32, {19, 16, 3, 3}, 2e38L, 3e38L), 1);
}

TEST_F(InfinitiesTest, InfiniteWeightsOfA3x3ConvTouchOnlyTheirFilters) {
  Array w = random_.Independent(kFloat32, {40, 16, 3, 3}, -1, 1);
  Scatter(w, {kInfinity, -kInfinity, kInfinity, kInfinity, -kInfinity, kNaN});
  ExpectConv(random_.Independent(kFloat32, {1, 16, 11, 10}, -1, 1), w, 0);
}

TEST_F(InfinitiesTest, ConvTransposeMultipliesOnlyWhatItsDefinitionDoes) {
  for (int trial = 0; trial < 60; ++trial) {
    SCOPED_TRACE(trial);
    const int64_t rank = random_.Int(1, trial % 10 == 0 ? 3 : 2);
    const int64_t groups = random_.Int(1, 2);
    const int64_t channels = random_.Int(1, 2);
    const int64_t filters = random_.Int(1, 3);
    Shape x_shape = {random_.Int(1, 2), groups * channels};
    Shape w_shape = {groups * channels, filters};
    Shape y_shape = {x_shape[0], groups * filters};
    std::vector<int64_t> strides;
    std::vector<int64_t> dilations;
    std::vector<int64_t> extra;
    std::vector<int64_t> pads(2 * rank);
    for (int64_t i = 0; i < rank; ++i) {
      x_shape.push_back(random_.Int(1, 5));
      w_shape.push_back(random_.Int(1, 5));
      strides.push_back(random_.Int(1, 4));
      dilations.push_back(random_.OneIn(3) ? random_.Int(2, 4) : 1);
      extra.push_back(random_.Int(0, strides[i] - 1));
      const int64_t covered =
          (x_shape.back() - 1) * strides[i] + (w_shape.back() - 1) * dilations[i] + 1;
      for (const int64_t end : {i, i + rank}) pads[end] = random_.Int(0, (covered - 1) / 2);
      y_shape.push_back(covered + extra[i] - pads[i] - pads[i + rank]);
    }
    Array x = random_.Independent(kFloat32, x_shape, -1, 1);
    Array w = random_.Independent(kFloat32, w_shape, -1, 1);
    const Array bias = random_.Independent(kFloat32, {groups * filters}, -1, 1);
    const bool has_infinite_weights = trial % 3 == 0;
    Scatter(has_infinite_weights ? w : x, {trial % 5 == 0 ? kNaN : -kInfinity});
    const Array expected = Array::Generate(kFloat32, y_shape, [&](const Shape& at) {
      Real sum = bias[{at[1]}];
      Shape terms = w_shape;
      terms[0] = channels;
      terms[1] = 1;
      ForEachIndex(terms, [&](Shape tap) {
        tap[0] += at[1] / filters * channels;
        tap[1] = at[1] % filters;
        Shape from = {at[0], tap[0]};
        for (int64_t i = 0; i < rank; ++i) {
          const int64_t start = at[i + 2] + pads[i] - tap[i + 2] * dilations[i];
          if (start < 0 || start % strides[i] != 0 || start / strides[i] >= x_shape[i + 2]) return;
          from.push_back(start / strides[i]);
        }
        sum += x[from] * w[tap];
      });
      return sum;
    });
    const Value y =
        g_.Op("ConvTranspose", {Input(x), trial % 3 == 1 ? Input(w) : Constant(w), Constant(bias)},
              {{"group", groups},
               {"strides", strides},
               {"dilations", dilations},
               {"pads", pads},
               {"output_padding", extra}});
    EXPECT_TRUE(Computes(y, expected, 1e-5));
    Reset();
  }
}

}  // namespace
}  // namespace braid::test
