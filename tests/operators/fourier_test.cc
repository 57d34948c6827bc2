// DFT of any length, windows and mel filters. Those of constants are always decomposed.

#include <algorithm>
#include <cmath>
#include <numbers>
#include <tuple>

#include "tests/conformance/spectra.h"
#include "tests/operators/runner.h"

namespace braid::test {
namespace {

TEST(FourierTest, DftOfAnyLengthInEveryForm) {
  conformance::Random random(5);
  // A matrix; factors; a prime; twice a prime.
  for (int64_t length : {12, 130, 131, 262}) {
    for (int form = 0; form < 4; ++form) {
      const bool inverse = form / 2 == 1;
      const bool onesided = form % 2 == 1;
      const int64_t axis = random.Int(0, 1);
      Shape shape = {2, 2, onesided && !inverse ? 1 : 2};
      shape[axis] = length + random.Int(-1, 1) * 5;
      const Array x = random.Independent(form == 1 ? kFloat32 : kFloat64, shape, -1, 1);
      const auto count = [](Real value) { return Array::Of(kInt64, {}, {value}); };
      EXPECT_TRUE(Gives({"DFT",
                         {x, count(length), count(axis)},
                         {{"inverse", int64_t{inverse}}, {"onesided", int64_t{onesided}}}},
                        {conformance::DftOf(x, axis, length, inverse, onesided)},
                        x.dtype == kFloat32 ? 4e-6 : 1e-12));
    }
  }
}

TEST(FourierTest, DftOfALongPrimeLength) {
  constexpr int64_t kLength = 20011;
  const Array x = conformance::Random(6).Independent(kFloat64, {1, 50, 1}, -1, 1);
  const auto y = RunNode({"DFT", {x, Array::Of(kInt64, {}, {kLength})}}, 1, Told::kNumbers);
  ASSERT_TRUE(y.ok()) << y.status().message();
  EXPECT_TRUE(Matches(y->front(), conformance::DftOf(x, 1, kLength, false, false), 1e-12));
  EXPECT_TRUE(IsRefused({"DFT", {x, Array::Of(kInt64, {}, {0x1p31L})}}, "over the limit"));
}

TEST(FourierTest, WindowsOfAnySize) {
  constexpr Real kTurn = 2 * std::numbers::pi_v<Real>;
  for (const auto& [op, level, second] : {std::tuple("HannWindow", 0.5L, 0.0L),
                                          {"HammingWindow", 25.0L / 46, 0.0L},
                                          {"BlackmanWindow", 0.42L, 0.08L}}) {
    for (int64_t size : {2, 7, 400}) {
      for (int64_t periodic : {0, 1}) {
        const Array y = Array::Generate(kFloat32, {size}, [&](const Shape& at) {
          const Real angle = kTurn * at[0] / (size - 1 + periodic);
          return level - (1 - level - second) * std::cos(angle) + second * std::cos(2 * angle);
        });
        EXPECT_TRUE(Gives(
            {op, {Array::Of(kInt64, {}, {static_cast<Real>(size)})}, {{"periodic", periodic}}}, {y},
            1e-7));
      }
    }
  }
}

TEST(FourierTest, AHammingWindowTakesItsCoefficients) {
  EXPECT_TRUE(
      Gives({"HammingWindow", {Array::Of(kInt64, {}, {4})}, {{"alpha", 0.75F}, {"beta", 0.25F}}},
            {Array::Of(kFloat32, {4}, {0.5, 0.75, 1, 0.75})}, 1e-7));
}

TEST(FourierTest, MelWeightsAreTrianglesBetweenBins) {
  constexpr int64_t kLength = 200;
  constexpr int64_t kRate = 16000;
  // With many bands, the low ones have sides of no width.
  for (int64_t bands : {5, 60}) {
    const auto mel = [](Real hertz) { return 2595 * std::log10(1 + hertz / 700); };
    const auto corner = [&](int64_t i) {
      const Real mels = mel(20) + (mel(7600) - mel(20)) * i / (bands + 2);
      return std::floor((kLength + 1) * 700 * (std::pow(10.0L, mels / 2595) - 1) / kRate);
    };
    const Array y =
        Array::Generate(kFloat32, {kLength / 2 + 1, bands}, [&](const Shape& at) -> Real {
          const Real peak = corner(at[1] + 1);
          const Real foot = corner(at[0] < peak ? at[1] : at[1] + 2);
          if (at[0] == peak) return 1;
          return foot == peak ? 0 : std::max<Real>((at[0] - foot) / (peak - foot), 0);
        });
    const auto number = [](DType dtype, Real value) { return Array::Of(dtype, {}, {value}); };
    EXPECT_TRUE(Gives({"MelWeightMatrix",
                       {number(kInt64, bands), number(kInt64, kLength), number(kInt64, kRate),
                        number(kFloat32, 20), number(kFloat32, 7600)}},
                      {y}, 1e-7));
  }
}

}  // namespace
}  // namespace braid::test
