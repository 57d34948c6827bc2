// The kernels of kernels/generic.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <string>
#include <vector>

#include "tests/conformance/sliding.h"
#include "tests/conformance/suite.h"

namespace braid::conformance {
namespace {

constexpr auto kOutOfRange = engine::Fault::kIndexOutOfRange;
constexpr const char* kScatterReductions[] = {"none", "add", "mul", "max", "min"};

Real& At(Array& array, const Shape& index) {
  int64_t offset = 0;
  for (size_t i = 0; i < index.size(); ++i) offset = offset * array.shape[i] + index[i];
  return array.values.at(offset);
}

Shape Moved(Shape index, int64_t axis, int64_t to) {
  index[axis] = to;
  return index;
}

int64_t FromFront(Real index, int64_t extent) {
  return static_cast<int64_t>(index) + (index < 0 ? extent : 0);
}

void Reduce(const std::string& reduction, Array& y, const Shape& index, Real update) {
  Real& held = At(y, index);
  if (reduction == "none") held = update;
  if (reduction == "add") held = Round(y.dtype, held + update);
  if (reduction == "mul") held = Round(y.dtype, held * update);
  if (reduction == "max" && (update > held || std::isnan(update))) held = update;
  if (reduction == "min" && (update < held || std::isnan(update))) held = update;
}

Input Scalar(Real value) { return Input::Constant(Array::Of(kInt64, {1}, {value})); }

TEST_P(Conformance, GatherAndScatterOfElements) {
  for (int round = 0; round < 100; ++round) {
    const int rank = 1 + round % 3;
    const Array x = random_.Values(random_.Pick(kAllTypes), random_.SmallShape(rank), -2, 2);
    const int64_t axis = random_.Int(0, rank - 1);
    Shape shape = x.shape;
    for (int64_t& extent : shape) extent = random_.Int(1, extent);
    shape[axis] = random_.Int(1, round < 5 ? 3000 / engine::ElementCount(shape) + 1 : 9);
    const Array indices = random_.Values(random_.OneIn(2) ? kInt32 : kInt64, shape, -x.shape[axis],
                                         x.shape[axis] - 1);
    const auto target = [&](const Shape& i) {
      return Moved(i, axis, FromFront(indices[i], x.shape[axis]));
    };
    EXPECT_TRUE(Computes({"GatherElements", {Anyhow(x), Anyhow(indices)}, {{"axis", axis}}},
                         {Array::Generate(x.dtype, shape, [&](auto& i) { return x[target(i)]; })}));

    const std::string reduction = round < 5 ? "none" : random_.Pick(kScatterReductions);
    Array updates = random_.Values(x.dtype, shape, -2, 2);
    if (engine::IsFloat(x.dtype) && random_.OneIn(2)) updates.values[0] = kNaN;
    Array y = x;
    ForEachIndex(shape, [&](const Shape& i) { Reduce(reduction, y, target(i), updates[i]); });
    EXPECT_TRUE(Computes({"ScatterElements",
                          {Anyhow(x), Anyhow(indices), Anyhow(updates)},
                          {{"axis", axis}, {"reduction", reduction}}},
                         {y}, {x.dtype == kFloat64 ? 8.0L : 0.0L, 9}));
  }
}

TEST_P(Conformance, GatherAndScatterOfSlices) {
  for (int round = 0; round < 90; ++round) {
    const int rank = 2 + round % 3;
    const Array x = random_.Values(random_.Pick(kAllTypes), random_.SmallShape(rank), -2, 2);
    const int64_t batch = round % 2;
    const int64_t length = random_.Int(1, rank - batch);
    Shape shape = {batch == 1 ? x.shape[0] : 2, random_.Int(1, 4)};
    const Array indices = Array::Generate(kInt64, {shape[0], shape[1], length}, [&](auto& i) {
      return static_cast<Real>(random_.Int(-x.shape[batch + i[2]], x.shape[batch + i[2]] - 1));
    });
    shape.insert(shape.end(), x.shape.begin() + batch + length, x.shape.end());
    const auto target = [&](const Shape& i) {
      Shape index(i.begin(), i.begin() + batch);
      for (int64_t j = 0; j < length; ++j) {
        index.push_back(FromFront(indices[{i[0], i[1], j}], x.shape[batch + j]));
      }
      index.insert(index.end(), i.begin() + 2, i.end());
      return index;
    };
    EXPECT_TRUE(Computes({"GatherND", {Anyhow(x), Anyhow(indices)}, {{"batch_dims", batch}}},
                         {Array::Generate(x.dtype, shape, [&](auto& i) { return x[target(i)]; })}));
    if (batch == 1) continue;

    const std::string reduction = random_.Pick(kScatterReductions);
    const Array updates = random_.Values(x.dtype, shape, -2, 2);
    Array y = x;
    ForEachIndex(shape, [&](const Shape& i) { Reduce(reduction, y, target(i), updates[i]); });
    EXPECT_TRUE(Computes(
        {"ScatterND", {Anyhow(x), Anyhow(indices), Anyhow(updates)}, {{"reduction", reduction}}},
        {y}, {x.dtype == kFloat64 ? 8.0L : 0.0L, 9}));
  }
}

TEST_P(Conformance, IndicesOutOfRangeAreFaultsAndTouchNothing) {
  const auto floats = [](const Shape& shape, std::vector<Real> values) {
    return Array::Of(kFloat32, shape, std::move(values));
  };
  const auto faults = [&](const Call& call, const Array& y) {
    EXPECT_TRUE(Computes(call, {y}, {}, kOutOfRange));
  };
  for (Real bad : {3.0L, -3.0L, Highest(kInt64), Lowest(kInt64)}) {
    const Input list = Anyhow(Array::Of(kInt64, {2}, {1, bad}));
    const Input tuples = Anyhow(Array::Of(kInt64, {2, 1}, {1, bad}));
    const Input x = Anyhow(floats({2}, {5, 6}));
    faults({"GatherElements", {x, list}, {{"axis", 0}}}, floats({2}, {6, 0}));
    faults({"GatherND", {x, tuples}, {{"batch_dims", 0}}}, floats({2}, {6, 0}));
    faults({"ScatterElements", {x, list, x}, {{"axis", 0}, {"reduction", "none"}}},
           floats({2}, {5, 5}));
    faults({"ScatterND", {x, tuples, x}, {{"reduction", "add"}}}, floats({2}, {5, 11}));

    const Input square = Anyhow(floats({2, 2}, {1, 2, 3, 4}));
    faults({"ReverseSequence", {square, list}, {{"batch_axis", 0}, {"time_axis", 1}}},
           square.array);
    const Input update = Anyhow(floats({2, 1}, {8, 9}));
    faults({"TensorScatter", {square, update, list}, {{"axis", 1}, {"mode", "linear"}}},
           floats({2, 2}, {1, 8, 3, 4}));

    const Input images = Anyhow(floats({2, 1, 1, 1}, {5, 6}));
    faults({"MaxRoiPool",
            {images, Anyhow(floats({2, 5}, {1, 0, 0, 0, 0, bad, 0, 0, 0, 0}))},
            {{"spatial_scale", 1.0F}}},
           floats({2, 1, 1, 1}, {6, 0}));
    // The first region is vast, and nearly all of its samples fall outside the image.
    faults({"RoiAlign",
            {images, Anyhow(floats({2, 4}, {0, 0, 1e30L, 1e30L, 0, 0, 1, 1})), list},
            {{"spatial_scale", 1.0F},
             {"sampling_ratio", 0},
             {"mode", "max"},
             {"coordinate_transformation_mode", "half_pixel"}}},
           floats({2, 1, 1, 1}, {6, 0}));
  }
}

TEST_P(Conformance, ARegionWithAnEdgeThatIsNotFinitePoolsNothing) {
  const Input image = Anyhow(Array::Of(kFloat32, {1, 1, 1, 1}, {5}));
  for (Real edge :
       {std::numeric_limits<Real>::quiet_NaN(), std::numeric_limits<Real>::infinity()}) {
    const Input regions = Anyhow(Array::Of(kFloat32, {2, 5}, {0, 0, 0, edge, 0, 0, 0, 0, 0, 0}));
    EXPECT_TRUE(Computes({"MaxRoiPool", {image, regions}, {{"spatial_scale", 1.0F}}},
                         {Array::Of(kFloat32, {2, 1, 1, 1}, {0, 5})}, {}));
  }
}

TEST_P(Conformance, SequencesAreWrittenAndReversed) {
  for (int round = 0; round < 30; ++round) {
    const Array x = random_.Values(random_.Pick(kAllTypes), random_.SmallShape(3), -9, 9);
    const int64_t axis = random_.Int(1, 2);
    const int64_t room = x.shape[axis];
    const bool circular = round % 2 == 0;
    const Array update = random_.Values(x.dtype, Moved(x.shape, axis, random_.Int(1, room)), -9, 9);
    const Array starts = random_.Values(kInt64, {x.shape[0]}, circular ? -99 : 0,
                                        circular ? 99 : room - update.shape[axis]);
    Array y = x;
    ForEachIndex(update.shape, [&](const Shape& i) {
      const int64_t place = static_cast<int64_t>(starts.values[i[0]]) + i[axis] + 99 * room;
      At(y, Moved(i, axis, place % room)) = update[i];
    });
    EXPECT_TRUE(Computes({"TensorScatter",
                          {Anyhow(x), Anyhow(update), Anyhow(starts)},
                          {{"axis", axis}, {"mode", circular ? "circular" : "linear"}}},
                         {y}));

    const int64_t time = round % 2;
    const Array lengths = random_.Values(kInt64, {x.shape[1 - time]}, 0, x.shape[time]);
    y = Array::Generate(x.dtype, x.shape, [&](const Shape& i) {
      const int64_t mirrored = static_cast<int64_t>(lengths.values[i[1 - time]]) - 1 - i[time];
      return x[mirrored < 0 ? i : Moved(i, time, mirrored)];
    });
    EXPECT_TRUE(Computes({"ReverseSequence",
                          {Anyhow(x), Anyhow(lengths)},
                          {{"time_axis", time}, {"batch_axis", 1 - time}}},
                         {y}));
  }
}

TEST_P(Conformance, CumulativeSumsAndProducts) {
  for (int round = 0; round < 64; ++round) {
    const bool product = round % 2 == 1;
    const int exclusive = round / 2 % 2;
    const int reverse = round / 4 % 2;
    const Array x = random_.Values(random_.Pick(kNumberTypes), random_.SmallShape(1 + round % 3),
                                   product ? -1 : -99, product ? 1 : 99);
    const int64_t axis = random_.Int(0, std::ssize(x.shape) - 1);
    const Array y = Array::Generate(x.dtype, x.shape, [&](const Shape& i) {
      Real total = product ? 1 : 0;
      for (int64_t j = 0; j < x.shape[axis]; ++j) {
        if ((reverse == 1 ? j - i[axis] : i[axis] - j) < exclusive) continue;
        total = product ? total * x[Moved(i, axis, j)] : total + x[Moved(i, axis, j)];
      }
      return total;
    });
    EXPECT_TRUE(Computes({product ? "CumProd" : "CumSum",
                          {Anyhow(x), Scalar(axis)},
                          {{"axis", axis}, {"exclusive", exclusive}, {"reverse", reverse}}},
                         {y}, {16, product ? 0.0L : 500.0L}));
  }
}

TEST_P(Conformance, TopKPutsEqualElementsInOrder) {
  for (int round = 0; round < 60; ++round) {
    Shape shape = random_.SmallShape(1 + round % 3);
    const int64_t axis = random_.Int(0, std::ssize(shape) - 1);
    // These rows are cut into parts.
    if (round % 6 == 0) shape[axis] = random_.Int(600, 3000);
    Array x = random_.Values(random_.Pick(kNumberTypes), shape, -20, 20);
    if (engine::IsFloat(x.dtype)) x.values[x.values.size() / 2] = kNaN;
    const int64_t k = random_.Int(1, std::min<int64_t>(shape[axis], 80));
    const int largest = random_.OneIn(2) ? 1 : 0;
    Array values = random_.Values(x.dtype, Moved(shape, axis, k), 0, 0);
    Array indices = random_.Values(kInt64, values.shape, 0, 0);
    ForEachIndex(Moved(shape, axis, 1), [&](const Shape& row) {
      const auto key = [&](int64_t j) {
        const Real value = x[Moved(row, axis, j)];
        return (std::isnan(value) ? kInfinity : value) * (largest == 1 ? -1 : 1);
      };
      std::vector<int64_t> order(shape[axis]);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, {}, key);
      for (int64_t j = 0; j < k; ++j) {
        At(values, Moved(row, axis, j)) = x[Moved(row, axis, order[j])];
        At(indices, Moved(row, axis, j)) = order[j];
      }
    });
    EXPECT_TRUE(Computes({"TopK", {Anyhow(x), Scalar(k)}, {{"axis", axis}, {"largest", largest}}},
                         {values, indices}));
  }
}

TEST_P(Conformance, DeterminantIsTheSumOverPermutations) {
  for (int n = 0; n < 15; ++n) {
    const Array x = random_.Values(random_.Pick(kFloatTypes), {3, n % 5, n % 5}, -1, 1);
    const Array y = Array::Generate(x.dtype, {3}, [&](const Shape& matrix) {
      Shape columns = engine::RowMajorOrder(n % 5);
      Real sum = 0;
      do {
        Real term = 1;
        for (int64_t row = 0; row < n % 5; ++row) {
          term *= x[{matrix[0], row, columns[row]}];
          for (int64_t above = 0; above < row; ++above)
            term *= columns[above] > columns[row] ? -1 : 1;
        }
        sum += term;
      } while (std::next_permutation(columns.begin(), columns.end()));
      return sum;
    });
    EXPECT_TRUE(Computes({"Det", {Anyhow(x)}}, {y}, {8, 4}));
  }
}

TEST_P(Conformance, WindowsGiveNormsAndIndicesAndFoldBack) {
  for (int round = 0; round < 45; ++round) {
    const Sliding window = Sliding::Draw(1 + round % 3, random_);
    const Array x = random_.Values(random_.Pick(kFloatTypes), window.InputShape(2, 2), -3, 3);
    const Shape shape = window.OutputShape(2, 2);
    const int64_t area = engine::ElementCount(window.input);
    const int64_t taps = engine::ElementCount(window.kernel);
    const std::vector<std::vector<Sliding::Tap>> places = window.Taps();
    const Array columns = random_.Values(x.dtype, {2, 2 * taps, std::ssize(places)}, -3, 3);
    const int p = static_cast<int>(random_.Int(1, 3));
    std::vector<Real> norms;
    std::vector<Real> peaks;
    std::vector<Real> folded(x.values.size());
    for (int64_t plane = 0; plane < 4; ++plane) {
      for (int64_t place = 0; place < std::ssize(places); ++place) {
        Real sum = 0;
        int64_t peak = -1;
        for (const Sliding::Tap& tap : places[place]) {
          if (tap.pixel < 0) continue;
          const int64_t i = plane * area + tap.pixel;
          sum += std::pow(std::abs(x.values[i]), p);
          if (peak < 0 || x.values[i] > x.values[peak]) peak = i;
          folded[i] += columns[{plane / 2, plane % 2 * taps + tap.index, place}];
        }
        norms.push_back(std::pow(sum, 1.0L / p));
        peaks.push_back(peak);
      }
    }
    Attributes attributes = window.ToAttributes();
    attributes["p"] = p;
    attributes["places"] = std::vector<int64_t>(shape.begin() + 2, shape.end());
    EXPECT_TRUE(
        Computes({"LpPool", {Anyhow(x)}, attributes}, {Array::Of(x.dtype, shape, norms)}, {8}));
    EXPECT_TRUE(
        Computes({"MaxPoolIndices", {Anyhow(x)}, attributes}, {Array::Of(kInt64, shape, peaks)}));
    EXPECT_TRUE(Computes({"Col2Im", {Anyhow(columns), Scalar(0), Scalar(0)}, attributes},
                         {Array::Of(x.dtype, x.shape, folded)}, {8, 9}));
  }
}

TEST_P(Conformance, GridSampleWeighsPixelsByTheirDistance) {
  for (int round = 0; round < 24; ++round) {
    const Array x = random_.Values(random_.Pick(kFloatTypes), {2, 3, 4, 5}, -1, 1);
    Array grid = random_.Values(kFloat32, {2, 3, 6, 2}, -1.6, 1.6);
    grid.values[0] = kInfinity;
    grid.values[3] = -0x1p100L;
    const int corners = round % 2;
    const bool border = round / 2 % 2 == 1;
    const Array y = Array::Generate(x.dtype, {2, 3, 3, 6}, [&](const Shape& i) {
      const auto weight = [&](int64_t coordinate, Real extent, Real pixel) {
        const Real unit = (grid[{i[0], i[2], i[3], coordinate}] + 1) / 2;
        Real at = corners == 1 ? unit * (extent - 1) : unit * extent - 0.5L;
        if (border) at = std::clamp<Real>(at, 0, extent - 1);
        return std::max<Real>(1 - std::abs(at - pixel), 0);
      };
      Real sum = 0;
      ForEachIndex({4, 5}, [&](const Shape& j) {
        sum += x[{i[0], i[1], j[0], j[1]}] * weight(1, 4, j[0]) * weight(0, 5, j[1]);
      });
      return sum;
    });
    EXPECT_TRUE(Computes({"GridSample",
                          {Anyhow(x), Anyhow(grid)},
                          {{"mode", "linear"},
                           {"padding_mode", border ? "border" : "zeros"},
                           {"align_corners", corners}}},
                         {y}, {8, 2}));
  }
}

}  // namespace
}  // namespace braid::conformance
