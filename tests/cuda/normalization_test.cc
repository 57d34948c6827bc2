#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "tests/cuda/fixture.h"

namespace braid::cuda::test {
namespace {

using NormalizationTest = CudaTest;

constexpr Number kInfinity = std::numeric_limits<Number>::infinity();
constexpr Number kNan = std::numeric_limits<Number>::quiet_NaN();
constexpr float kEpsilon = 1e-3F;

int64_t ElementsFrom(const Shape& shape, int64_t axis) {
  return engine::ElementCount(std::span(shape).subspan(axis));
}

// A long double has the range to need no shift.
Numbers Softmax(const Array& x, int64_t axis, bool logarithm) {
  const int64_t step = ElementsFrom(x.desc.shape, axis + 1);
  const int64_t block = ElementsFrom(x.desc.shape, axis);
  Numbers y = x.Values();
  for (int64_t base = 0; base < std::ssize(y); base += block) {
    for (int64_t first = base; first < base + step; ++first) {
      Number sum = 0;
      for (int64_t i = first; i < base + block; i += step) sum += std::exp(y[i]);
      for (int64_t i = first; i < base + block; i += step) {
        y[i] = logarithm ? y[i] - std::log(sum) : std::exp(y[i]) / sum;
      }
    }
  }
  return y;
}

Call SoftmaxCall(const Array& x, int64_t axis, bool logarithm = false) {
  return {logarithm ? "LogSoftmax" : "Softmax",
          {x},
          {Desc(x.desc.dtype, x.desc.shape)},
          {{"axis", axis}}};
}

struct Normalized {
  Numbers y;
  Numbers mean;
  Numbers inverse_deviation;
};

Normalized LayerNorm(const std::vector<Array>& inputs, int64_t axis) {
  const Shape& shape = inputs[0].desc.shape;
  const Numbers x = inputs[0].Values();
  const Numbers scale = inputs[1].Expanded(shape).Values();
  const Numbers bias = inputs.size() > 2 ? inputs[2].Expanded(shape).Values() : Numbers(x.size());
  const int64_t width = ElementsFrom(shape, axis);
  Normalized result;
  for (int64_t first = 0; first < std::ssize(x); first += width) {
    Number mean = 0;
    for (int64_t i = first; i < first + width; ++i) mean += x[i] / width;
    Number variance = 0;
    for (int64_t i = first; i < first + width; ++i) variance += std::pow(x[i] - mean, 2) / width;
    const Number deviation = std::sqrt(variance + kEpsilon);
    for (int64_t i = first; i < first + width; ++i) {
      result.y.push_back((x[i] - mean) / deviation * scale[i] + bias[i]);
    }
    result.mean.push_back(mean);
    result.inverse_deviation.push_back(1 / deviation);
  }
  return result;
}

Call LayerNormCall(const std::vector<Array>& inputs, int64_t axis) {
  return {"LayerNormalization",
          inputs,
          {Desc(inputs[0].desc.dtype, inputs[0].desc.shape)},
          {{"axis", axis}, {"epsilon", kEpsilon}}};
}

TEST_F(NormalizationTest, SoftmaxOnAnyAxisAndLayout) {
  for (DType dtype : kFloatTypes) {
    for (int round = 0; round < 24; ++round) {
      const Array x = RandomView(dtype, {1 + Below(4), 1 + Below(70), 1 + Below(40)});
      const int64_t axis = round % 3;
      const bool logarithm = round % 2 == 1;
      ASSERT_TRUE(Near(Compute(SoftmaxCall(x, axis, logarithm)), Softmax(x, axis, logarithm),
                       logarithm ? 1 : 0))
          << "round " << round;
    }
  }
}

TEST_F(NormalizationTest, SoftmaxOfLargeAndMaskedRows) {
  const Array large = Random(kFloat32, {3, 50}, 5000, 5004);
  EXPECT_TRUE(Near(Compute(SoftmaxCall(large, 1)), Softmax(large, 1, false), 0));
  const Array masked =
      Array::Of(kFloat32, {3, 2}, {-kInfinity, 3, -kInfinity, -kInfinity, 1, kNan});
  EXPECT_TRUE(Equal(Compute(SoftmaxCall(masked, 1)), {0, 1, kNan, kNan, kNan, kNan}));
}

TEST_F(NormalizationTest, LayerNormOnAnyAxisAndLayout) {
  for (DType dtype : kFloatTypes) {
    for (int round = 0; round < 12; ++round) {
      const Shape shape = {1 + Below(4), 1 + Below(5), 8 + Below(70)};
      const int64_t axis = round % 3;
      std::vector<Array> inputs = {RandomView(dtype, shape), RandomView(dtype, {shape[2]})};
      if (round % 2 == 0) inputs.push_back(RandomView(dtype, {shape[1], 1}));
      Call call = LayerNormCall(inputs, axis);
      Shape statistics = shape;
      std::fill(statistics.begin() + axis, statistics.end(), 1);
      call.outputs.resize(3, Desc(kFloat32, statistics));

      const Outcome outcome = Must(Launch(Must(Prepare(call))));
      const Normalized expected = LayerNorm(inputs, axis);
      ASSERT_TRUE(Near(outcome.outputs[0], expected.y)) << "round " << round;
      ASSERT_TRUE(Near(outcome.outputs[1], expected.mean)) << "round " << round;
      ASSERT_TRUE(Near(outcome.outputs[2], expected.inverse_deviation)) << "round " << round;
    }
  }
}

// The sums are exact in float32, but the squares of the elements are not.
TEST_F(NormalizationTest, LayerNormSurvivesALargeMean) {
  const std::vector<Array> inputs = {Array::Of(kFloat32, {4}, {30001, 30002, 30004, 30005}),
                                     Array::Of(kFloat32, {}, {1})};
  EXPECT_TRUE(Near(Compute(LayerNormCall(inputs, 0)), LayerNorm(inputs, 0).y));
}

// The grid is capped at 256 warps a multiprocessor.
TEST_F(NormalizationTest, WorksInPlaceOnMoreRowsThanWarps) {
  const Array x = Random(kFloat32, {9, 40001}).Transposed({1, 0});
  Call softmax = SoftmaxCall(x, 1);
  softmax.in_place = true;
  EXPECT_TRUE(Near(Compute(softmax), Softmax(x, 1, false), 0));
  Call layer_norm = LayerNormCall({x, Random(kFloat32, {9}), Random(kFloat32, {9})}, 1);
  layer_norm.in_place = true;
  EXPECT_TRUE(Near(Compute(layer_norm), LayerNorm(layer_norm.inputs, 1).y));
}

}  // namespace
}  // namespace braid::cuda::test
