// Composites that only the CPU keeps whole. tests/operators has them on every back end.

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "tests/conformance/spectra.h"
#include "tests/conformance/suite.h"

namespace braid::conformance {
namespace {

class WholeComposites : public Conformance {
 protected:
  static Input Count(int64_t value) {
    return Input::Constant(Array::Of(kInt64, {}, {static_cast<Real>(value)}));
  }

  // The kernel computes in double, so a float32 result is off by one rounding.
  static Tolerance ToleranceOf(DType dtype, int64_t length, bool inverse) {
    const Real size = std::pow(static_cast<Real>(length), inverse ? -0.5L : 0.5L);
    return dtype == kFloat64 ? Tolerance{16, size} : Tolerance{1, 1e-6L * size};
  }

  testing::AssertionResult Transforms(Shape shape, int64_t axis, int64_t length) {
    const bool inverse = random_.OneIn(2);
    const bool onesided = random_.OneIn(2);
    shape.push_back(onesided && !inverse ? 1 : random_.Int(1, 2));
    const Array x = random_.Independent(random_.OneIn(2) ? kFloat32 : kFloat64, shape, -1, 1);
    return Computes({"DFT",
                     {Anyhow(x), Count(length), Count(axis - std::ssize(shape))},
                     {{"inverse", int64_t{inverse}}, {"onesided", int64_t{onesided}}}},
                    {DftOf(x, axis, length, inverse, onesided)},
                    ToleranceOf(x.dtype, length, inverse));
  }
};

TEST_P(WholeComposites, DftOfEveryShortLengthAlongAnyAxis) {
  for (int64_t length = 1; length <= 150; ++length) {
    Shape shape(random_.Int(1, 3));
    for (int64_t& extent : shape) extent = random_.Int(1, 4);
    const int64_t axis = random_.Int(0, std::ssize(shape) - 1);
    shape[axis] = random_.OneIn(2) ? length : random_.Int(0, length + 5);
    EXPECT_TRUE(Transforms(shape, axis, length));
  }
}

// Powers of two, other small factors, the largest radix, primes and their multiples.
TEST_P(WholeComposites, DftOfLongSignals) {
  for (int64_t length : {509, 1024, 1031, 1155, 2 * 541, 61 * 19, 2053, 4608}) {
    EXPECT_TRUE(Transforms({length > 2000 ? 2 : 1, length}, 1, length));
  }
  EXPECT_TRUE(Transforms({9, 100}, 1, 1031));
  EXPECT_TRUE(Transforms({40}, 0, 65537));
}

TEST_P(WholeComposites, StftKeepsItsFramesApart) {
  for (int round = 0; round < 24; ++round) {
    const DType dtype = round % 2 == 0 ? kFloat32 : kFloat64;
    const bool onesided = !random_.OneIn(3);
    const int64_t length = random_.Int(1, 140);
    const int64_t hop = random_.Int(1, length + 3);
    const int64_t frames = random_.Int(1, 20);
    const int64_t parts = onesided ? 1 : random_.Int(1, 2);
    Array x = random_.Independent(dtype, {2, length + frames * hop - 1, parts}, -1, 1);
    x.values[0] = Round(dtype, 1e30L);
    const bool has_window = !random_.OneIn(3);
    const Array window = random_.Values(dtype, {length}, has_window ? 0 : 1, 1);
    Array framed = Array::Generate(kFloat64, {2, frames, length, parts}, [&](const Shape& at) {
      return x[{at[0], at[1] * hop + at[2], at[3]}] * window[{at[2]}];
    });
    framed.dtype = dtype;
    const Array y = DftOf(framed, 2, length, false, onesided);
    // Only the first frame has the loud sample.
    std::vector<Real> slack(y.values.size());
    std::fill_n(slack.begin(), 2 * y.shape[2], 1e30L * 16 * Epsilon(dtype));
    Tolerance tolerance = ToleranceOf(dtype, length, false);
    tolerance.slack = slack;
    EXPECT_TRUE(
        Computes({"STFT",
                  {Anyhow(x), Count(hop), has_window ? std::optional(Anyhow(window)) : std::nullopt,
                   Count(length)},
                  {{"onesided", int64_t{onesided}}}},
                 {y}, tolerance));
  }
}

TEST_P(WholeComposites, AffineGrid) {
  for (int round = 0; round < 24; ++round) {
    const int64_t rank = 2 + round % 2;
    const bool corners = round / 2 % 2 == 1;
    Shape shape = random_.SmallShape(static_cast<int>(rank) + 1);
    shape.push_back(rank);
    const Array theta = random_.Values(kFloat32, {shape[0], rank, rank + 1}, -1, 1);
    const Array y = Array::Generate(kFloat32, shape, [&](const Shape& at) {
      Real sum = theta[{at[0], at.back(), rank}];
      for (int64_t i = 0; i < rank; ++i) {
        const Real place = at[rank - i];
        const Real extent = shape[rank - i];
        const Real unit = corners ? place / std::max<Real>(extent - 1, 1) : (place + 0.5L) / extent;
        sum += theta[{at[0], at.back(), i}] * (2 * unit - 1);
      }
      return sum;
    });
    EXPECT_TRUE(
        Computes({"AffineGrid", {Anyhow(theta), Count(0)}, {{"align_corners", int64_t{corners}}}},
                 {y}, {4, 2}));
  }
}

TEST_P(WholeComposites, MaxUnpoolKeepsTheLastOfEqualIndices) {
  for (int round = 0; round < 12; ++round) {
    const Array x = random_.Values(kFloat32, {2, 5, random_.Int(1, 40), 30}, -9, 9);
    const int64_t area = 4 * x.shape[2] * x.shape[3];
    Array indices = Array::Generate(kInt64, x.shape, [&](const Shape& at) -> Real {
      return (at[0] * 5 + at[1]) * area + random_.Int(0, area - 1);
    });
    // Another plane's, and then one that is outside.
    if (round % 3 > 0) indices.values.back() = round % 3 == 1 ? indices.values[0] : -1;
    std::vector<Real> y(10 * area);
    for (size_t i = 0; i < x.values.size(); ++i) {
      if (indices.values[i] >= 0) y[static_cast<size_t>(indices.values[i])] = x.values[i];
    }
    EXPECT_TRUE(
        Computes({"MaxUnpool", {Anyhow(x), Anyhow(indices)}},
                 {Array::Of(kFloat32, {2, 5, 2 * x.shape[2], 60}, y)}, {},
                 round % 3 == 2 ? std::optional(engine::Fault::kIndexOutOfRange) : std::nullopt));
  }
}

INSTANTIATE_TEST_SUITE_P(, WholeComposites, testing::ValuesIn(Subjects()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace braid::conformance
