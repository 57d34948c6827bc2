// The operators that combine the elements along some axes.

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "tests/conformance/suite.h"
#include "tests/support/has_kernel.h"

namespace braid::conformance {
namespace {

using Axes = std::vector<int64_t>;

// Folds `term` along the axes, which keep an extent of 1. Nothing is rounded.
Array Fold(const Shape& shape, const Axes& axes, Real identity, Real (*combine)(Real, Real),
           absl::FunctionRef<Real(const Shape&)> term) {
  Shape kept = shape;
  Shape folded(shape.size(), 1);
  for (int64_t axis : axes) std::swap(kept[axis], folded[axis]);
  Array result{kFloat64, kept};
  ForEachIndex(kept, [&](const Shape& outer) {
    Real total = identity;
    ForEachIndex(folded, [&](Shape index) {
      for (size_t axis = 0; axis < index.size(); ++axis) index[axis] += outer[axis];
      total = combine(total, term(index));
    });
    result.values.push_back(total);
  });
  return result;
}

Real Plus(Real a, Real b) { return a + b; }
Real Larger(Real a, Real b) { return std::isnan(b) ? b : std::max(a, b); }
Real Smaller(Real a, Real b) { return std::isnan(b) ? b : std::min(a, b); }

Real Count(const Shape& shape, const Axes& axes) {
  Real count = 1;
  for (int64_t axis : axes) count *= shape[axis];
  return count;
}

Array Reduced(const std::string& op, const Array& x, const Axes& axes, bool keep_dims) {
  const auto element = [&](const Shape& i) { return x[i]; };
  Array y = op == "ReduceMax"   ? Fold(x.shape, axes, Lowest(x.dtype), Larger, element)
            : op == "ReduceMin" ? Fold(x.shape, axes, Highest(x.dtype), Smaller, element)
                                : Fold(x.shape, axes, 0, Plus, element);
  for (Real& value : y.values) value /= op == "ReduceMean" ? Count(x.shape, axes) : 1;
  for (size_t i = axes.size(); !keep_dims && i-- > 0;) y.shape.erase(y.shape.begin() + axes[i]);
  return Array::Of(x.dtype, y.shape, y.values);
}

Array Softmax(const Array& x, int64_t axis, bool logarithm) {
  const Array peak =
      Fold(x.shape, {axis}, -kInfinity, Larger, [&](const Shape& i) { return x[i]; });
  const Array sum =
      Fold(x.shape, {axis}, 0, Plus, [&](const Shape& i) { return std::exp(x[i] - peak[i]); });
  return Array::Generate(x.dtype, x.shape, [&](const Shape& i) {
    return logarithm ? x[i] - peak[i] - std::log(sum[i]) : std::exp(x[i] - peak[i]) / sum[i];
  });
}

constexpr float kEpsilon = 1e-5F;

// The result, the mean and the inverse deviation.
std::vector<Array> LayerNorm(const Array& x, const Array& scale, const Array& bias, int64_t axis) {
  Axes axes;
  for (int64_t i = axis; i < std::ssize(x.shape); ++i) axes.push_back(i);
  const Real count = Count(x.shape, axes);
  Array mean = Fold(x.shape, axes, 0, Plus, [&](const Shape& i) { return x[i]; });
  for (Real& value : mean.values) value /= count;
  Array inverse = Fold(x.shape, axes, 0, Plus,
                       [&](const Shape& i) { return (x[i] - mean[i]) * (x[i] - mean[i]); });
  for (Real& value : inverse.values) value = 1 / std::sqrt(value / count + kEpsilon);
  const auto element = [&](const Shape& i) {
    return (x[i] - mean[i]) * inverse[i] * scale[i] + bias[i];
  };
  return {Array::Generate(x.dtype, x.shape, element), Array::Of(kFloat32, mean.shape, mean.values),
          Array::Of(kFloat32, inverse.shape, inverse.values)};
}

constexpr const char* kReductions[] = {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"};

TEST_P(Conformance, ReductionsOverAnyAxes) {
  for (const char* op : kReductions) {
    for (int round = 0; round < 100; ++round) {
      const DType dtype = round % 2 == 0 ? kFloat32 : kNumberTypes[round / 2 % 12];
      const int rank = static_cast<int>(random_.Int(0, 4));
      // Doubles get a float's digits, so that sums of repeated values do not pile up one error.
      Array x =
          random_.Values(dtype == kFloat64 ? kFloat32 : dtype, random_.SmallShape(rank), -9, 9);
      x.dtype = dtype;
      Axes axes;
      for (int axis = 0; axis < rank; ++axis) {
        if (random_.OneIn(2)) axes.push_back(axis);
      }
      const bool keep = random_.OneIn(2);
      EXPECT_TRUE(Computes({op, {Anyhow(x)}, {{"axes", axes}, {"keepdims", keep ? 1 : 0}}},
                           {Reduced(op, x, axes, keep)}, {4, 9 * std::sqrt(Count(x.shape, axes))}));
    }
  }
}

TEST_P(Conformance, ReductionsOfLongRowsBoolsNaNsAndNothing) {
  const Array wide = random_.Values(kFloat32, {2, 1100, 5, 7}, 1, 2);
  const Array tall = random_.Values(kFloat32, {4001, 37}, 1, 2);
  Array with_nan = random_.Values(kFloat32, {3, 40}, -1, 1);
  with_nan.values[57] = kNaN;
  for (const char* name : kReductions) {
    const std::string op = name;
    const auto computes = [&](const Input& x, const Axes& axes) {
      return Computes({op, {x}, {{"axes", axes}, {"keepdims", 1}}},
                      {Reduced(op, x.array, axes, true)}, {4, 6});
    };
    EXPECT_TRUE(computes(Input::ChannelsLast(wide), {2, 3}));
    EXPECT_TRUE(computes(Input::RowMajor(wide), {1, 2, 3}));
    EXPECT_TRUE(computes(Input::RowMajor(tall), {0}));
    EXPECT_TRUE(computes(Input::RowMajor(tall), {0, 1}));
    EXPECT_TRUE(computes(Input::RowMajor(with_nan), {0}));
    EXPECT_TRUE(computes(Input::RowMajor(with_nan), {1}));
    EXPECT_TRUE(computes(Anyhow({kFloat32, {3, 0, 20}}), {1}));
    EXPECT_TRUE(computes(Anyhow({kFloat64, {3, 0}}), {1}));
    if (op != "ReduceMean") {
      EXPECT_TRUE(computes(Anyhow({kInt32, {0, 2}}), {0}));
    }
    if (op == "ReduceMax" || op == "ReduceMin") {
      EXPECT_TRUE(computes(Anyhow(random_.Values(kBool, {20, 2}, 0, 1)), {1}));
    }
  }
}

TEST_P(Conformance, ProductsOfShortLongAndEmptyRows) {
  for (DType dtype : kNumberTypes) {
    for (const Shape& shape : {Shape{3, 7}, Shape{2, 40000}, Shape{2, 0}}) {
      // Few factors are not 1, so every product is exact.
      const Array x = Array::Generate(dtype, shape, [&](const Shape& i) -> Real {
        return i[1] % (shape[1] / 4 + 1) == 0 ? random_.Int(2, 3) : 1;
      });
      for (int64_t axis : {0, 1}) {
        Array y = Fold(
            shape, {axis}, 1, [](Real a, Real b) { return a * b; },
            [&](const Shape& i) { return x[i]; });
        y.dtype = dtype;
        if (y.values.empty() || y.values.size() > 100) continue;
        EXPECT_TRUE(
            Computes({"ReduceProd", {Anyhow(x)}, {{"axes", Axes{axis}}, {"keepdims", 1}}}, {y}));
      }
    }
  }
}

TEST_P(Conformance, SoftmaxAlongAnyAxis) {
  for (int round = 0; round < 160; ++round) {
    const int rank = static_cast<int>(random_.Int(1, 4));
    const Array x = random_.Values(kFloatTypes[round % 4], random_.SmallShape(rank), -4, 4);
    const int64_t axis = random_.Int(0, rank - 1);
    EXPECT_TRUE(
        Computes({"Softmax", {Anyhow(x)}, {{"axis", axis}}}, {Softmax(x, axis, false)}, {8}));
    EXPECT_TRUE(
        Computes({"LogSoftmax", {Anyhow(x)}, {{"axis", axis}}}, {Softmax(x, axis, true)}, {4, 1}));
  }
}

TEST_P(Conformance, SoftmaxOfLongMaskedAndHugeRows) {
  for (int64_t length : {3, 128, 2500}) {
    Array x = random_.Values(kFloat32, {13, length}, -4, 4);
    const auto row = [&](int64_t i) { return std::span(x.values).subspan(i * length, length); };
    std::ranges::fill(row(0).subspan(2), -kInfinity);
    std::ranges::fill(row(1).subspan(2), std::numeric_limits<float>::lowest());
    std::ranges::fill(row(2), std::numeric_limits<float>::lowest());
    std::ranges::fill(row(3), -kInfinity);
    for (Real& value : row(4)) value = Round(kFloat32, value + 5000);
    row(5)[1] = kNaN;
    row(6)[2] = kInfinity;
    const Input input = Input::RowMajor(x);
    EXPECT_TRUE(Computes({"Softmax", {input}, {{"axis", 1}}}, {Softmax(x, 1, false)}, {8}));
    EXPECT_TRUE(Computes({"LogSoftmax", {input}, {{"axis", 1}}}, {Softmax(x, 1, true)}, {4, 1}));
    const Input by_columns = Input::Ordered(x, {1, 0});
    EXPECT_TRUE(Computes({"Softmax", {by_columns}, {{"axis", 1}}}, {Softmax(x, 1, false)}, {8}));
    EXPECT_TRUE(
        Computes({"LogSoftmax", {by_columns}, {{"axis", 1}}}, {Softmax(x, 1, true)}, {4, 1}));
  }
}

TEST_P(Conformance, SoftmaxOfManyShortRowsOrColumns) {
  for (const int64_t length : {1, 2, 3, 4, 7, 17}) {
    const Array x = random_.Values(kFloat32, {2, 301, length}, -4, 4);
    for (const Input& input : {Input::RowMajor(x), Input::Ordered(x, {0, 2, 1})}) {
      EXPECT_TRUE(Computes({"Softmax", {input}, {{"axis", 2}}}, {Softmax(x, 2, false)}, {8}));
      EXPECT_TRUE(Computes({"LogSoftmax", {input}, {{"axis", 2}}}, {Softmax(x, 2, true)}, {4, 1}));
    }
  }
}

TEST_P(Conformance, GroupNormalizationInAnyLayout) {
  if (!braid::test::HasKernel(*device_, "GroupNormalization")) GTEST_SKIP() << "it is decomposed";
  for (int round = 0; round < 60; ++round) {
    const int64_t groups = random_.Int(1, 12);
    const int64_t size = random_.OneIn(3) ? 1 : random_.Int(1, 5);
    const int64_t pixels = round < 6 ? 1500 : random_.Int(2, 70);
    const Real mean = random_.OneIn(3) ? 10000 : 0;
    Array x = random_.Independent(kFloat32, {random_.Int(1, 3), groups, size, pixels}, mean - 1,
                                  mean + 1);
    const bool per_group = random_.OneIn(4);
    Array scale = random_.Values(kFloat32, {groups, per_group ? 1 : size, 1}, -2, 2);
    Array bias = random_.Values(kFloat32, scale.shape, -2, 2);
    Array y = LayerNorm(x, scale, bias, 2)[0];
    x.shape = y.shape = {x.shape[0], groups * size, pixels};
    scale.shape = bias.shape = {std::ssize(scale.values)};
    Call call{"InstanceNormalization",
              {round % 2 == 0 ? Input::ChannelsLast(x) : Anyhow(x), Anyhow(scale), Anyhow(bias)},
              {{"epsilon", kEpsilon}}};
    if (size > 1) {
      call.op = "GroupNormalization";
      call.attributes.insert({{"num_groups", groups}, {"per_group", per_group ? 1 : 0}});
    }
    EXPECT_TRUE(Computes(call, {y}, {4, 2}));
  }
}

TEST_P(Conformance, RmsNormAlongTheLastAxis) {
  for (int round = 0; round < 60; ++round) {
    const int rank = static_cast<int>(random_.Int(1, 4));
    const Array x = random_.Values(kFloat32, random_.SmallShape(rank), -2, 3);
    const Array scale = random_.Values(kFloat32, {x.shape.back()}, -2, 2);
    const Array squares =
        Fold(x.shape, {rank - 1}, 0, Plus, [&](const Shape& i) { return x[i] * x[i]; });
    const Array y = Array::Generate(kFloat32, x.shape, [&](const Shape& i) {
      return x[i] / std::sqrt(squares[i] / x.shape.back() + kEpsilon) * scale[i];
    });
    EXPECT_TRUE(Computes({"RMSNormalization",
                          {Anyhow(x), Anyhow(scale)},
                          {{"axis", rank - 1}, {"epsilon", kEpsilon}}},
                         {y}, {4}));
  }
}

TEST_P(Conformance, LayerNormalizationFromAnyAxis) {
  for (int round = 0; round < 160; ++round) {
    const DType dtype = round % 2 == 0 ? kFloat32 : random_.Pick(kFloatTypes);
    const int rank = static_cast<int>(random_.Int(1, 4));
    const Array x = random_.Values(dtype, random_.SmallShape(rank), -2, 3);
    const int64_t axis = random_.Int(0, rank - 1);
    const auto parameter = [&] {
      const Shape usual(x.shape.begin() + axis, x.shape.end());
      return random_.Values(dtype, random_.OneIn(3) ? random_.Narrowed(x.shape) : usual, -2, 2);
    };
    Call call{"LayerNormalization",
              {Anyhow(x), Anyhow(parameter())},
              {{"axis", axis}, {"epsilon", kEpsilon}}};
    Array bias = Array::Of(dtype, {}, {0});
    if (!random_.OneIn(3)) {
      bias = parameter();
      call.inputs.emplace_back(Anyhow(bias));
    }
    std::vector<Array> expected = LayerNorm(x, call.inputs[1]->array, bias, axis);
    expected.resize(random_.Int(1, 3));
    EXPECT_TRUE(Computes(call, expected, {dtype == kFloat64 ? 32.0L : 4.0L, 2}));
  }
}

TEST_P(Conformance, LayerNormalizationOfSmallSpreadsAroundALargeMean) {
  for (int64_t width : {384, 1500}) {
    const Array x = random_.Values(kFloat32, {33, width}, 10000, 10001);
    const Array scale = random_.Values(kFloat32, {width}, -2, 2);
    EXPECT_TRUE(Computes({"LayerNormalization",
                          {Input::RowMajor(x), Input::Constant(scale), Input::Constant(scale)},
                          {{"axis", 1}, {"epsilon", kEpsilon}}},
                         LayerNorm(x, scale, scale, 1), {4, 2}));
  }
}

TEST_P(Conformance, LocalResponseNormalization) {
  for (int round = 0; round < 80; ++round) {
    const DType dtype = round % 2 == 0 ? kFloat32 : random_.Pick(kFloatTypes);
    Shape shape = round == 0 ? Shape{2, 0, 9, 9} : random_.SmallShape(2 + round % 3);
    shape[1] = random_.Int(1, 70);
    const Array x = random_.Values(dtype, shape, -9, 9);
    const int64_t size = random_.OneIn(9) ? 200 : random_.Int(1, 6);
    const float alpha = random_.OneIn(2) ? 1e-4F : 0.5F;
    const float beta = random_.Pick(std::vector{0.75F, 0.5F, 1.3F, -0.4F});
    const float bias = random_.OneIn(2) ? 1 : 2;
    const Array y = Array::Generate(dtype, shape, [&](const Shape& at) {
      Real squares = 0;
      Shape other = at;
      for (other[1] = 0; other[1] < shape[1]; ++other[1]) {
        const int64_t distance = other[1] - at[1];
        if (-(size - 1) / 2 <= distance && distance <= size / 2) squares += x[other] * x[other];
      }
      return x[at] / std::pow(bias + Real{alpha} / size * squares, Real{beta});
    });
    const Attributes attributes = {
        {"size", size}, {"alpha", alpha}, {"beta", beta}, {"bias", bias}};
    EXPECT_TRUE(Computes({"LRN", {round % 3 == 0 ? Input::ChannelsLast(x) : Anyhow(x)}, attributes},
                         {y}, {16}));
  }
}

}  // namespace
}  // namespace braid::conformance
