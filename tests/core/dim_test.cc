#include "engine/core/dim.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "gtest/gtest.h"

namespace braid::engine {
namespace {

TEST(DimTest, EqualExpressionsHaveOneForm) {
  const Dim a = Dim::Symbol("a");
  const Dim b = Dim::Symbol("b");
  EXPECT_EQ((a + b) * (a - b), a * a - b * b);
  EXPECT_EQ(a + 1 - a, 1);
  EXPECT_EQ(Dim::FloorDiv(a * b * 12, b * 4), a * 3);
  EXPECT_EQ(Dim::Broadcast(a, 1), a);
  EXPECT_EQ(Dim::Broadcast(Dim::Broadcast(a, b), a), Dim::Broadcast(b, a));
  EXPECT_EQ((a * 2 + 1).ToString(), "2*a + 1");
}

TEST(DimTest, DivisionsInARowBecomeOne) {
  const Dim a = Dim::Symbol("a");
  const Dim twice = Dim::FloorDiv(Dim::FloorDiv(a - 7, 3) - 1, 4);
  EXPECT_EQ(twice.ToString(), "floor((a - 10)/12)");
  for (int64_t value = 0; value < 40; ++value) {
    const double expected = std::floor((std::floor(static_cast<double>(value - 7) / 3) - 1) / 4);
    EXPECT_EQ(twice.Substitute([&](const Dim&) { return value; }), static_cast<int64_t>(expected));
  }
}

TEST(DimTest, UnknownsDifferFromOneAnother) {
  EXPECT_EQ(Dim::Unknown(1), Dim::Unknown(1));
  EXPECT_NE(Dim::Unknown(1), Dim::Unknown(2));
  EXPECT_TRUE((Dim::Unknown(1) + Dim::Symbol("a")).HasUnknown());
}

TEST(DimTest, SimplifiedExpressionsKeepTheirValues) {
  struct Both {
    Dim dim;
    int64_t value;
  };
  for (int seed = 0; seed < 3000; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&](size_t bound) { return static_cast<int64_t>(random() % bound); };
    const int64_t a = below(6);
    const int64_t b = below(6);
    const int64_t number = below(9) - 4;
    std::vector<Both> pool = {
        {Dim::Symbol("a"), a}, {Dim::Symbol("b"), b}, {number, number}, {2, 2}};
    for (int step = 0; step < 7; ++step) {
      const Both x = pool[below(pool.size())];
      const Both y = pool[below(pool.size())];
      std::vector<Both> results = {{x.dim + y.dim, x.value + y.value},
                                   {x.dim - y.dim, x.value - y.value},
                                   {Dim::Min(x.dim, y.dim), std::min(x.value, y.value)},
                                   {Dim::Max(x.dim, y.dim), std::max(x.value, y.value)}};
      if (std::abs(x.value * y.value) < 1000) results.push_back({x.dim * y.dim, x.value * y.value});
      if (y.value != 0) {
        const double quotient = static_cast<double>(x.value) / static_cast<double>(y.value);
        results.push_back(
            {Dim::FloorDiv(x.dim, y.dim), static_cast<int64_t>(std::floor(quotient))});
      }
      const Both& result = pool.emplace_back(results[below(results.size())]);
      const Dim value =
          result.dim.Substitute([&](const Dim& v) { return v == pool[0].dim ? a : b; });
      ASSERT_EQ(value.ToString(), std::to_string(result.value))
          << "seed " << seed << ": " << result.dim.ToString() << " at a = " << a << ", b = " << b;
      ASSERT_TRUE(result.value >= 0 || !result.dim.IsNonNegative()) << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace braid::engine
