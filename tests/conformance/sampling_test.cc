// The samplers, against their definitions for one element of the result.

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "tests/conformance/sliding.h"
#include "tests/conformance/suite.h"

namespace braid::conformance {
namespace {

// A pixel of one axis, which may be outside, and its weight.
using AxisTaps = std::vector<std::pair<Real, Real>>;

// Few channels or several vectors of them, in any layout, and at times with values that are not
// finite.
Input DrawImage(Shape shape, Random& random) {
  shape[1] *= random.Int(1, random.OneIn(2) ? 4 : 75);
  Array x = random.Values(random.OneIn(8) ? kFloat64 : kFloat32, shape, -1, 1);
  if (random.OneIn(3)) {
    for (Real value : {kInfinity, kNaN}) x.values[random.Int(0, std::ssize(x.values) - 1)] = value;
  }
  return random.OneIn(2) ? Input::ChannelsLast(x) : Input::Anyhow(x, random);
}

// Multiples of 1/64 are exact, so ties are ties for every kernel.
Array DrawCoordinates(DType dtype, const Shape& shape, Real low, Real high, Random& random) {
  return Array::Generate(dtype, shape, [&](const Shape& /*index*/) {
    return std::round(random.Uniform(low, high) * 64) / 64;
  });
}

// Calls `visit` with each weighted pixel. One that is outside or has no weight gives 0.
void ForEachTerm(const Array& x, Shape index, const std::vector<AxisTaps>& taps,
                 absl::FunctionRef<void(Real)> visit) {
  Shape counts;
  for (const AxisTaps& axis : taps) counts.push_back(std::ssize(axis));
  index.resize(x.shape.size());
  ForEachIndex(counts, [&](const Shape& picks) {
    Real weight = 1;
    for (size_t axis = 0; axis < taps.size(); ++axis) {
      const auto [pixel, own] = taps[axis][picks[axis]];
      if (!(pixel >= 0 && pixel < x.shape[2 + axis]) || own == 0) return visit(0);
      index[2 + axis] = static_cast<int64_t>(pixel);
      weight *= own;
    }
    visit(weight * x[index]);
  });
}

Real WeightedSum(const Array& x, const Shape& plane, const std::vector<AxisTaps>& taps) {
  Real sum = 0;
  ForEachTerm(x, plane, taps, [&](Real term) { sum += term; });
  return sum;
}

AxisTaps LinearTaps(Real at) {
  return {{std::floor(at), std::floor(at) + 1 - at}, {std::floor(at) + 1, at - std::floor(at)}};
}

AxisTaps GridTaps(const std::string& mode, const std::string& padding, bool corners, Real unit,
                  Real extent) {
  const Real at = corners ? (unit + 1) / 2 * (extent - 1) : ((unit + 1) * extent - 1) / 2;
  const auto padded = [&](Real pixel) {
    const Real low = corners ? 0 : -0.5L;
    const Real high = extent - 1 - low;
    while (padding == "reflection" && low < high && (pixel < low || pixel > high)) {
      pixel = 2 * (pixel < low ? low : high) - pixel;
    }
    return padding == "zeros" ? pixel : std::clamp<Real>(pixel, 0, extent - 1);
  };
  if (mode == "nearest") return {{std::nearbyint(padded(at)), 1}};
  AxisTaps taps;
  for (int i = mode == "cubic" ? -1 : 0; i < (mode == "cubic" ? 3 : 2); ++i) {
    const Real d = std::abs(std::floor(at) + i - at);
    const Real cubic = d <= 1 ? 1.25L * d * d * d - 2.25L * d * d + 1
                              : -0.75L * d * d * d + 3.75L * d * d - 6 * d + 3;
    taps.emplace_back(padded(std::floor(at) + i), mode == "cubic" ? cubic : 1 - d);
  }
  return taps;
}

TEST_P(Conformance, GridSampleInEveryMode) {
  constexpr const char* kModes[] = {"nearest", "linear", "cubic"};
  constexpr const char* kPaddings[] = {"zeros", "border", "reflection"};
  for (int round = 0; round < 72; ++round) {
    const std::string mode = kModes[round % 3];
    const std::string padding = kPaddings[round / 3 % 3];
    const bool corners = random_.OneIn(2);
    const int64_t rank = round / 9 % 4 == 0 ? 1 : round / 9 % 4 == 1 ? 3 : 2;
    Shape shape = {random_.Int(1, 2), 1};
    Shape points = {shape[0]};
    for (int axis = 0; axis < rank; ++axis) {
      shape.push_back(random_.Int(1, 6));
      points.push_back(random_.Int(1, rank == 1 ? 150 : rank == 2 ? 13 : 3));
    }
    const Input image = DrawImage(shape, random_);
    shape = points;
    shape.insert(shape.begin() + 1, image.array.shape[1]);
    points.push_back(rank);
    Array grid = DrawCoordinates(kFloat32, points, -1.5, random_.OneIn(4) ? 9 : 1.5, random_);
    if (random_.OneIn(3)) grid.values.back() = kNaN;
    const Array y = Array::Generate(image.array.dtype, shape, [&](const Shape& at) {
      Shape point = at;
      point.erase(point.begin() + 1);
      point.push_back(0);
      std::vector<AxisTaps> taps;
      for (int axis = 0; axis < rank; ++axis) {
        point.back() = rank - 1 - axis;
        if (std::isnan(grid[point])) return kNaN;
        taps.push_back(GridTaps(mode, padding, corners, grid[point], image.array.shape[2 + axis]));
      }
      return WeightedSum(image.array, at, taps);
    });
    EXPECT_TRUE(
        Computes({"GridSample",
                  {image, Anyhow(grid)},
                  {{"mode", mode}, {"padding_mode", padding}, {"align_corners", int64_t{corners}}}},
                 {y}, {mode == "nearest" ? 0.0L : 8.0L, 2}));
  }
}

TEST_P(Conformance, DeformedColumnsShiftEachTap) {
  for (int round = 0; round < 24; ++round) {
    const int rank = round % 4 == 3 ? 2 : 1 + round % 4;
    const Sliding window = Sliding::Draw(rank, random_);
    const int64_t groups = random_.Int(1, 2);
    const Input image = DrawImage(window.InputShape(rank == 2 ? 1 : 2, groups), random_);
    const Array& x = image.array;
    const int64_t taps = engine::ElementCount(window.kernel);
    Array shifts = DrawCoordinates(x.dtype, window.OutputShape(x.shape[0], groups * taps * rank),
                                   -2, 2, random_);
    if (round % 5 == 0) shifts.values.back() = round % 2 == 0 ? kNaN : kInfinity;
    const Array mask = random_.Values(x.dtype, window.OutputShape(x.shape[0], groups * taps), 0, 1);
    const bool has_mask = random_.OneIn(2);
    const Shape places(mask.shape.begin() + 2, mask.shape.end());
    std::vector<Real> values;
    ForEachIndex({x.shape[0], x.shape[1]}, [&](const Shape& plane) {
      int64_t row = plane[1] / (x.shape[1] / groups) * taps;
      ForEachIndex(window.kernel, [&](const Shape& tap) {
        ForEachIndex(places, [&](Shape at) {
          at.insert(at.begin(), {plane[0], row});
          Real scale = has_mask ? mask[at] : 1;
          std::vector<AxisTaps> around;
          for (int axis = 0; axis < rank; ++axis) {
            at[1] = row * rank + axis;
            if (std::isnan(shifts[at])) scale = kNaN;
            around.push_back(LinearTaps(at[2 + axis] * window.strides[axis] - window.pads[axis] +
                                        tap[axis] * window.dilations[axis] + shifts[at]));
          }
          values.push_back(scale * WeightedSum(x, plane, around));
        });
        ++row;
      });
    });
    Call call{"DeformedColumns", {image, Anyhow(shifts)}, window.ToAttributes()};
    if (has_mask) call.inputs.emplace_back(Anyhow(mask));
    call.attributes["offset_group"] = groups;
    const Shape shape = {x.shape[0], x.shape[1], taps, engine::ElementCount(places)};
    EXPECT_TRUE(Computes(call, {Array::Of(x.dtype, shape, values)}, {8, 1}));
  }
}

// The taps of each sample of a bin, on one axis.
std::vector<AxisTaps> BinSamples(Real low, Real high, bool half_pixel, int64_t ratio, int64_t bins,
                                 int64_t bin, Real extent) {
  const Real size = (half_pixel ? high - low : std::max<Real>(high - low, 1)) / bins;
  const auto count = ratio > 0 ? ratio : static_cast<int64_t>(std::ceil(size));
  std::vector<AxisTaps> samples;
  for (int64_t i = 0; i < count; ++i) {
    const Real at = low - (half_pixel ? 0.5L : 0) + bin * size + (i + 0.5L) * size / count;
    samples.push_back(
        LinearTaps(at < -1 || at > extent ? -9 : std::clamp<Real>(at, 0, extent - 1)));
  }
  return samples;
}

TEST_P(Conformance, RoiAlignPoolsSamplesOfEachBin) {
  for (int round = 0; round < 36; ++round) {
    const Input image = DrawImage({2, 1, random_.Int(1, 12), random_.Int(1, 12)}, random_);
    const Array& x = image.array;
    const bool takes_max = round % 2 == 1;
    const bool half_pixel = random_.OneIn(2);
    const int64_t ratio = round / 2 % 3;
    const int64_t most_bins = round % 9 == 0 ? 11 : 3;
    const Shape shape = {3, x.shape[1], random_.Int(most_bins - 2, most_bins),
                         random_.Int(most_bins - 2, most_bins)};
    Array regions = random_.Independent(x.dtype, {3, 4}, -6, 28);
    for (int edge : {0, 1, 4, 5}) regions.values[edge] = Round(x.dtype, regions.values[edge] / 4);
    if (round % 7 == 0) regions.values.back() = kNaN;
    const Array images = random_.Values(random_.OneIn(2) ? kInt32 : kInt64, {3}, 0, 1);
    const Array y = Array::Generate(x.dtype, shape, [&](const Shape& at) {
      if (std::isnan(regions[{at[0], 3}])) return kNaN;
      const auto samples = [&](int axis, int64_t edge) {
        return BinSamples(regions[{at[0], edge}] / 2, regions[{at[0], edge + 2}] / 2, half_pixel,
                          ratio, shape[axis], at[axis], x.shape[axis]);
      };
      std::vector<Real> terms;
      for (const AxisTaps& row : samples(2, 1)) {
        for (const AxisTaps& column : samples(3, 0)) {
          ForEachTerm(x, {static_cast<int64_t>(images[{at[0]}]), at[1]}, {row, column},
                      [&](Real term) { terms.push_back(term); });
        }
      }
      Real total = takes_max && !terms.empty() ? -kInfinity : 0;
      for (Real term : terms) {
        if (std::isnan(term)) return kNaN;
        total = takes_max ? std::max(total, term) : total + 4 * term / std::ssize(terms);
      }
      return total;
    });
    // In float64, the rounding of coordinates up to 14 shows.
    EXPECT_TRUE(Computes(
        {"RoiAlign",
         {image, Anyhow(regions), Anyhow(images)},
         {{"spatial_scale", 0.5F},
          {"sampling_ratio", ratio},
          {"mode", takes_max ? "max" : "avg"},
          {"coordinate_transformation_mode", half_pixel ? "half_pixel" : "output_half_pixel"}}},
        {y}, {8, x.dtype == kFloat64 ? 14.0L : 1.0L}));
  }
}

TEST_P(Conformance, MaxRoiPoolTakesThePeakOfEachBin) {
  for (int round = 0; round < 20; ++round) {
    const Input image = DrawImage({2, 1, random_.Int(1, 12), random_.Int(1, 12)}, random_);
    const Array& x = image.array;
    const Shape shape = {3, x.shape[1], random_.Int(1, 4), random_.Int(1, 4)};
    const Array regions = Array::Generate(x.dtype, {3, 5}, [&](const Shape& at) -> Real {
      return at[1] == 0 ? random_.Int(0, 1) : random_.Int(-4, at[1] < 3 ? 10 : 28);
    });
    const Array y = Array::Generate(x.dtype, shape, [&](const Shape& at) {
      // A pixel belongs to each bin that it overlaps.
      const auto overlaps = [&](int axis, int64_t edge, int64_t pixel) {
        const Real low = std::round(regions[{at[0], edge}] / 2);
        const Real size = std::max<Real>(std::round(regions[{at[0], edge + 2}] / 2) - low + 1, 1);
        return (pixel + 1 - low) * shape[axis] > at[axis] * size &&
               (pixel - low) * shape[axis] < (at[axis] + 1) * size;
      };
      Real peak = -kInfinity;
      ForEachIndex({x.shape[2], x.shape[3]}, [&](const Shape& pixel) {
        if (!overlaps(2, 2, pixel[0]) || !overlaps(3, 1, pixel[1])) return;
        const Real value =
            x[{static_cast<int64_t>(regions[{at[0], 0}]), at[1], pixel[0], pixel[1]}];
        peak = std::isnan(value) ? value : std::max(peak, value);
      });
      return peak == -kInfinity ? 0 : peak;
    });
    EXPECT_TRUE(Computes({"MaxRoiPool", {image, Anyhow(regions)}, {{"spatial_scale", 0.5F}}}, {y}));
  }
}

}  // namespace
}  // namespace braid::conformance
