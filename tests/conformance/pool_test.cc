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

// Rows of several vectors, bands of many rows, and rows that are cut into segments.
Sliding DrawWideWindow(int round, Random& random) {
  Sliding window = Sliding::Draw(1 + round % 3, random);
  window.input.back() += random.Int(0, round % 12 == 0 ? 4000 : 50);
  window.ceil_mode = random.OneIn(2);
  return window;
}

TEST_P(Conformance, PoolingOfWideRowMajorImages) {
  for (int round = 0; round < 90; ++round) {
    const auto pool = static_cast<Pool>(round / 3 % 3);
    const Sliding window = DrawWideWindow(round, random_);
    Array x = random_.Values(kFloat32, window.InputShape(2, random_.Int(1, 9)), -9, 9);
    for (Real value : {kInfinity, -kInfinity, kNaN}) {
      x.values[random_.Int(0, std::ssize(x.values) - 1)] = value;
    }
    EXPECT_TRUE(Computes(PoolCall(pool, window, Input::RowMajor(x)), {Pooled(pool, window, x)},
                         PoolTolerance(pool)));
  }
}

// Where a pixel that is numbered row-major comes in column-major order.
int64_t ColumnMajorNumber(int64_t pixel, const Shape& extents) {
  int64_t number = 0;
  for (size_t axis = extents.size(); axis-- > 0; pixel /= extents[axis]) {
    number = number * extents[axis] + pixel % extents[axis];
  }
  return number;
}

TEST_P(Conformance, NormsIndicesAndFoldsOfWideAndDeepImages) {
  for (int round = 0; round < 48; ++round) {
    const bool is_deep = round % 2 == 1;
    const Sliding window =
        is_deep ? Sliding::Draw(1 + round % 3, random_) : DrawWideWindow(round, random_);
    const int64_t channels = random_.Int(1, is_deep ? 45 : 3);
    // Whole numbers, so that there are ties.
    Array x = Array::Generate(kFloat32, window.InputShape(2, channels),
                              [&](const Shape& /*index*/) -> Real { return random_.Int(-4, 4); });
    for (Real value : {kInfinity, -kInfinity, kNaN, kNaN}) {
      x.values[random_.Int(0, std::ssize(x.values) - 1)] = value;
    }
    const int64_t p = random_.Int(1, 5);
    const bool column_major = random_.OneIn(3);
    const int64_t area = engine::ElementCount(window.input);
    const int64_t taps = engine::ElementCount(window.kernel);
    const std::vector<std::vector<Sliding::Tap>> places = window.Taps();
    const Array columns = random_.Values(kFloat32, {2, channels * taps, std::ssize(places)}, -3, 3);
    std::vector<Real> norms;
    std::vector<Real> peaks;
    std::vector<Real> folded(x.values.size());
    for (int64_t plane = 0; plane < 2 * channels; ++plane) {
      const Real* const pixels = &x.values[plane * area];
      for (int64_t place = 0; place < std::ssize(places); ++place) {
        Real sum = 0;
        int64_t peak = -1;
        for (const auto& [tap, pixel] : places[place]) {
          if (pixel < 0) continue;
          sum += std::pow(std::abs(pixels[pixel]), p);
          if (peak < 0 || !(std::isnan(pixels[peak]) || pixels[pixel] <= pixels[peak]))
            peak = pixel;
          folded[plane * area + pixel] +=
              columns.values[(plane * taps + tap) * std::ssize(places) + place];
        }
        norms.push_back(std::pow(sum, 1.0L / p));
        if (peak >= 0 && column_major) peak = ColumnMajorNumber(peak, window.input);
        peaks.push_back(peak < 0 ? -1 : plane * area + peak);
      }
    }
    const Shape shape = window.OutputShape(2, channels);
    Attributes attributes = window.ToAttributes();
    attributes["p"] = p;
    attributes["storage_order"] = int64_t{column_major};
    attributes["places"] = std::vector<int64_t>(shape.begin() + 2, shape.end());
    const Input image = is_deep ? Input::ChannelsLast(x) : Input::RowMajor(x);
    const Input unused = Input::Constant(Array::Of(kInt64, {}, {0}));
    EXPECT_TRUE(
        Computes({"LpPool", {image}, attributes}, {Array::Of(kFloat32, shape, norms)}, {8}));
    EXPECT_TRUE(
        Computes({"MaxPoolIndices", {image}, attributes}, {Array::Of(kInt64, shape, peaks)}));
    EXPECT_TRUE(Computes({"Col2Im", {Anyhow(columns), unused, unused}, attributes},
                         {Array::Of(kFloat32, x.shape, folded)}, {8, 9}));
  }
}

TEST_P(Conformance, LocalResponseNormalizationOfLargeRowMajorImages) {
  const Array x = random_.Values(kFloat32, {2, 6, 67, 71}, -9, 9);
  const Array y = Array::Generate(kFloat32, x.shape, [&](Shape at) {
    const int64_t own = at[1];
    const Real value = x[at];
    Real squares = 0;
    for (at[1] = std::max<int64_t>(own - 1, 0); at[1] < std::min<int64_t>(own + 3, 6); ++at[1]) {
      squares += x[at] * x[at];
    }
    return value / std::pow(2 + squares / 8, 0.75L);
  });
  EXPECT_TRUE(Computes({"LRN",
                        {Input::RowMajor(x)},
                        {{"size", 4}, {"alpha", 0.5F}, {"beta", 0.75F}, {"bias", 2.0F}}},
                       {y}, {16}));
}

}  // namespace
}  // namespace braid::conformance
