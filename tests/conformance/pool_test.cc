#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "tests/conformance/sliding.h"
#include "tests/conformance/suite.h"

namespace braid::conformance {
namespace {

enum Pool { kMax, kAverage, kAverageWithPadding };

Array Pooled(Pool pool, const Sliding& window, const Array& x) {
  const int64_t area = engine::ElementCount(window.input);
  const std::vector<std::vector<Sliding::Tap>> all_taps = window.Taps();
  std::vector<Real> values;
  for (int64_t plane = 0; plane < x.shape[0] * x.shape[1]; ++plane) {
    for (const std::vector<Sliding::Tap>& taps : all_taps) {
      Real peak = Lowest(x.dtype);
      Real sum = 0;
      int64_t count = 0;
      for (const Sliding::Tap& tap : taps) {
        if (tap.pixel < 0) continue;
        const Real value = x.values[plane * area + tap.pixel];
        peak = std::isnan(value) ? value : std::max(peak, value);
        sum += value;
        ++count;
      }
      const Real mean = count == 0 ? 0 : sum / (pool == kAverage ? count : std::ssize(taps));
      values.push_back(pool == kMax ? peak : mean);
    }
  }
  return Array::Of(x.dtype, window.OutputShape(x.shape[0], x.shape[1]), values);
}

Call PoolCall(Pool pool, const Sliding& window, Input x) {
  Call call{pool == kMax ? "MaxPool" : "AveragePool", {std::move(x)}, window.ToAttributes()};
  call.attributes["ceil_mode"] = window.ceil_mode ? 1 : 0;
  if (pool != kMax) call.attributes["count_include_pad"] = pool == kAverageWithPadding ? 1 : 0;
  return call;
}

Tolerance PoolTolerance(Pool pool) { return pool == kMax ? Tolerance() : Tolerance{2, 9}; }

TEST_P(Conformance, PoolingWithAnyWindow) {
  for (int round = 0; round < 360; ++round) {
    const auto pool = static_cast<Pool>(round % 3);
    DType dtype = pool == kMax ? random_.Pick(kNumberTypes) : random_.Pick(kFloatTypes);
    if (round % 2 == 0) dtype = kFloat32;
    Sliding window =
        Sliding::Draw(random_.OneIn(2) ? 2 : static_cast<int>(random_.Int(1, 3)), random_);
    window.ceil_mode = random_.OneIn(2);
    const int64_t channels = random_.Int(1, random_.OneIn(3) ? 70 : 3);
    Array x = random_.Values(dtype, window.InputShape(random_.Int(1, 2), channels), -9, 9);
    if (engine::IsFloat(dtype) && random_.OneIn(4)) x.values[x.values.size() / 2] = kNaN;
    EXPECT_TRUE(
        Computes(PoolCall(pool, window, random_.OneIn(2) ? Input::ChannelsLast(x) : Anyhow(x)),
                 {Pooled(pool, window, x)}, PoolTolerance(pool)));
  }
}

TEST_P(Conformance, PoolingOfLargeAndOfEmptyImages) {
  for (Pool pool : {kMax, kAverage, kAverageWithPadding}) {
    for (const Sliding& window : {Sliding::Square(37, 29, 3, 2, 1), Sliding::Square(7, 7, 7, 1, 0),
                                  Sliding::Square(0, 4, 2, 1, 1)}) {
      const Array x = random_.Values(kFloat32, window.InputShape(2, 80), -9, 9);
      EXPECT_TRUE(Computes(PoolCall(pool, window, Input::ChannelsLast(x)),
                           {Pooled(pool, window, x)}, PoolTolerance(pool)));
    }
  }
}

}  // namespace
}  // namespace braid::conformance
