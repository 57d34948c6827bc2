// Element-wise operators, scans and means.

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>
#include <vector>

#include "tests/operators/runner.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using conformance::Epsilon;
using conformance::kFloatTypes;
using conformance::kInfinity;
using conformance::kNaN;

Array ListOf(DType dtype, const std::vector<Real>& values) {
  return Array::Generate(dtype, {std::ssize(values)}, [&](const Shape& i) { return values[i[0]]; });
}

// Each element is within so many units of its own last place, and has the right sign even if zero.
testing::AssertionResult GivesDigits(const NodeCall& call, const Array& expected, Real ulps) {
  for (const Told told : {Told::kValues, Told::kSymbols}) {
    const Array actual = Must(RunNode(call, 1, told))[0];
    if (actual.dtype != expected.dtype || actual.shape != expected.shape) {
      return Matches(actual, expected);
    }
    for (size_t i = 0; i < expected.values.size(); ++i) {
      const Real a = actual.values[i];
      const Real b = expected.values[i];
      const bool is_near =
          a == b ||
          (std::isfinite(b) && std::abs(a - b) <= ulps * Epsilon(actual.dtype) * std::abs(b));
      if (std::isnan(b) ? std::isnan(a) : is_near && std::signbit(a) == std::signbit(b)) continue;
      return testing::AssertionFailure()
             << DTypeName(actual.dtype) << " has " << a << " at " << i << ", not " << b;
    }
  }
  return testing::AssertionSuccess();
}

TEST(ArithmeticTest, Expm1AndLog1pKeepTheDigitsOfSmallNumbers) {
  std::vector<Real> values = {0.0,  -0.0, -1,   -0.999,    -2,         80,
                              88.5, 700,  3e38, kInfinity, -kInfinity, kNaN};
  for (int exponent = -149; exponent < 6; ++exponent) {
    values.insert(values.end(), {std::ldexp(1.37L, exponent), std::ldexp(-1.9L, exponent)});
  }
  for (const DType dtype : kFloatTypes) {
    const Array x = ListOf(dtype, values);
    const auto of = [&](Real (*function)(Real)) {
      return Array::Generate(dtype, x.shape, [&](const Shape& i) { return function(x[i]); });
    };
    const Real ulps = DTypeSize(dtype) == 2 ? 1 : 6;
    EXPECT_TRUE(GivesDigits({"Expm1", {x}}, of([](Real a) { return std::expm1(a); }), ulps));
    EXPECT_TRUE(GivesDigits({"Log1p", {x}}, of([](Real a) { return std::log1p(a); }), ulps));
  }
  EXPECT_TRUE(IsRefused({"Log1p", {ListOf(kInt32, {1})}}, "floating-point"));
}

TEST(ArithmeticTest, LogSoftmaxKeepsTheDigitsOfAProbabilityNearOne) {
  for (const DType dtype : {kFloat32, kFloat64}) {
    for (const int64_t peaks : {1, 2}) {
      const Array x =
          Array::Generate(dtype, {37}, [&](const Shape& i) { return i[0] < peaks ? 3 : -47; });
      const Real rest = std::log1p((peaks - 1) + (37 - peaks) * std::exp(-50.0L));
      const Array y = Array::Generate(dtype, {37}, [&](const Shape& i) { return x[i] - 3 - rest; });
      EXPECT_TRUE(GivesDigits({"LogSoftmax", {x}}, y, 16));
    }
  }
}

TEST(ArithmeticTest, GatedUnitsMultiplyAnActivationByTheirSecondOperand) {
  conformance::Random random(1);
  for (const DType dtype : kFloatTypes) {
    const Array a = random.Independent(dtype, {3, 21}, -4, 4);
    const Array b = random.Independent(dtype, a.shape, -1, 1);
    const auto gives = [&](const char* op, const Attributes& attributes, Real (*share)(Real)) {
      const Array y = Array::Generate(dtype, a.shape,
                                      [&](const Shape& i) { return a[i] * share(a[i]) * b[i]; });
      return Gives({op, {a, b}, attributes}, {y}, 8 * Epsilon(dtype));
    };
    EXPECT_TRUE(gives("SwiGLU", {}, [](Real x) { return 1 / (1 + std::exp(-x)); }));
    EXPECT_TRUE(
        gives("SwiGLU", {{"alpha", 0.5F}}, [](Real x) { return 1 / (1 + std::exp(-x / 2)); }));
    EXPECT_TRUE(gives("GeGLU", {}, [](Real x) { return (1 + std::erf(x / std::sqrt(2.0L))) / 2; }));
    EXPECT_TRUE(gives("GeGLU", {{"approximate", "tanh"}}, [](Real x) {
      const Real slope = std::sqrt(2 / std::numbers::pi_v<Real>);
      return (1 + std::tanh(slope * (x + 0.044715L * x * x * x))) / 2;
    }));
  }
  const Array three = ListOf(kFloat32, {1, 2, 3});
  const Array one = ListOf(kFloat32, {1});
  EXPECT_TRUE(IsRefused({"SwiGLU", {three, one}}, "SwiGLU"));
  EXPECT_TRUE(IsRefused({"GeGLU", {one, three}}, "GeGLU"));
  EXPECT_TRUE(IsRefused({"GeGLU", {one, one}, {{"approximate", "erf"}}}, "approximate"));
  EXPECT_TRUE(IsRefused({"GeGLU", {one, one}, {{"alpha", 1.0F}}}, "has no attribute"));
}

TEST(ArithmeticTest, TheRemainderOfFloatsHasTheSignOfTheDivisor) {
  const std::vector<std::vector<Real>> rows = {{7.5, 2, 1.5},
                                               {-7.5, 2, 0.5},
                                               {7.5, -2, -0.5},
                                               {-7.5, -2, -1.5},
                                               {-4, 2, 0},
                                               {4, -2, -0.0},
                                               {0, -3, -0.0},
                                               {-0.0, 3, 0},
                                               {3, kInfinity, 3},
                                               {-3, kInfinity, kInfinity},
                                               {3, -kInfinity, -kInfinity},
                                               {kInfinity, 2, kNaN},
                                               {1, 0, kNaN},
                                               {kNaN, 1, kNaN},
                                               {1, kNaN, kNaN}};
  for (const DType dtype : kFloatTypes) {
    const auto column = [&](int index) {
      return Array::Generate(dtype, {std::ssize(rows)},
                             [&](const Shape& i) { return rows[i[0]][index]; });
    };
    EXPECT_TRUE(GivesDigits({"Mod", {column(0), column(1)}}, column(2), 0));
  }
}

TEST(ArithmeticTest, SignedShiftsExtendTheSignAndTakeAnyCount) {
  for (const DType dtype : {kInt8, kInt16, kInt32, kInt64}) {
    const int width = 8 * DTypeSize(dtype);
    Array x =
        ListOf(dtype, {0, 1, -1, 77, -77, conformance::Lowest(dtype), conformance::Highest(dtype)});
    x.shape = {7, 1};
    const Array counts = ListOf(dtype, {0, 1, 3, width - 1.0L, width + 0.0L, 100, -1, -128});
    for (const bool left : {true, false}) {
      const Array y = Array::Generate(dtype, {7, 8}, [&](const Shape& i) {
        const int count = counts[i] < 0 ? width : std::min(static_cast<int>(counts[i]), width);
        if (!left) return std::floor(std::ldexp(x[i], -count));
        const Real modulus = std::ldexp(1.0L, width);
        const Real low = std::remainder(std::ldexp(x[i], count), modulus);
        return low == modulus / 2 ? -low : low;
      });
      EXPECT_TRUE(Gives({"BitShift", {x, counts}, {{"direction", left ? "LEFT" : "RIGHT"}}}, {y}));
    }
  }
}

TEST(ArithmeticTest, LogCumSumExpIsStableAlongEveryAxis) {
  conformance::Random random(2);
  for (const DType dtype : kFloatTypes) {
    for (int64_t axis = 0; axis < 3; ++axis) {
      // A long double holds these exponentials, and a double does not.
      const Real reach = axis == 1 ? 2000 : 3;
      const Array x = random.Independent(dtype, {3, 9, 4}, -reach, reach);
      const Array y = Array::Generate(dtype, x.shape, [&](Shape i) {
        Real sum = 0;
        for (; i[axis] >= 0; --i[axis]) sum += std::exp(x[i]);
        return std::log(sum);
      });
      EXPECT_TRUE(
          Gives({"LogCumSumExp", {x}, {{"axis", axis - 3}}}, {y}, 4 * reach * Epsilon(dtype)));
    }
  }
  const Array odd =
      ListOf(kFloat32, {-kInfinity, -kInfinity, 2, kInfinity, kInfinity, 1, kNaN, kInfinity});
  EXPECT_TRUE(
      Gives({"LogCumSumExp", {odd}}, {ListOf(kFloat32, {-kInfinity, -kInfinity, 2, kInfinity,
                                                        kInfinity, kInfinity, kNaN, kNaN})}));
  EXPECT_TRUE(IsRefused({"LogCumSumExp", {odd}, {{"axis", 1}}}, "out of range"));
}

TEST(ArithmeticTest, AScatteredMeanCountsTheOldElementAndRoundsDown) {
  conformance::Random random(3);
  for (const DType dtype : conformance::kNumberTypes) {
    // The sums of these overflow every type but float64.
    const bool is_float = Epsilon(dtype) > 0;
    const Real most = !is_float ? conformance::Highest(dtype) : dtype == kFloat16 ? 6e4 : 3e38;
    const Real least = is_float ? 0 : conformance::Lowest(dtype);
    const Array data = random.Independent(dtype, {5, 3}, least, most);
    const Array updates = random.Independent(dtype, {7, 3}, least, most);
    const Array rows = Array::Of(kInt32, {7, 1}, {0, -5, 3, 1, 0, 3, -5});
    const Array y = Array::Generate(dtype, data.shape, [&](const Shape& i) {
      std::vector<Real> group = {data[i]};
      for (int64_t row = 0; row < 7; ++row) {
        if (std::fmod(rows[{row, 0}] + 5, 5) == i[0]) group.push_back(updates[{row, i[1]}]);
      }
      Real real = 0;
      __int128 whole = 0;
      for (const Real x : group) {
        real += x;
        if (!is_float) whole += static_cast<__int128>(x);
      }
      const int64_t count = std::ssize(group);
      const __int128 floored = whole / count - (whole % count < 0 ? 1 : 0);
      return is_float ? real / count : static_cast<Real>(floored);
    });
    const Real tolerance = 2 * most * Epsilon(dtype);
    const Array each = Array::Generate(kInt64, {7, 3}, [&](const Shape& i) { return rows[i]; });
    EXPECT_TRUE(
        Gives({"ScatterND", {data, rows, updates}, {{"reduction", "mean"}}}, {y}, tolerance));
    EXPECT_TRUE(
        Gives({"ScatterElements", {data, each, updates}, {{"reduction", "mean"}}}, {y}, tolerance));
  }
  const Array flags = ListOf(kBool, {1});
  EXPECT_TRUE(
      IsRefused({"ScatterElements", {flags, ListOf(kInt64, {0}), flags}, {{"reduction", "mean"}}},
                "numeric"));
}

TEST(ArithmeticTest, MeanVarianceNormalizationAddsEpsilonToTheDeviation) {
  EXPECT_TRUE(Gives({"MeanVarianceNormalization",
                     {ListOf(kFloat32, {1, 7})},
                     {{"axes", std::vector<int64_t>{0}}, {"epsilon", 1.0F}}},
                    {ListOf(kFloat32, {-0.75, 0.75})}, 1e-6));
}

}  // namespace
}  // namespace braid::test
