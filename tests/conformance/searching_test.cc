// Searches, sorts, running totals and draws, with rows around every vector and block length.

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "tests/conformance/lines.h"
#include "tests/conformance/suite.h"

namespace braid::conformance {
namespace {

using Line = std::vector<Real>;

constexpr DType kSearchedTypes[] = {kFloat32, kFloat32, kFloat64, kInt32, kInt64};
constexpr int64_t kLineLengths[] = {1, 2, 3, 4, 7, 8, 9, 16, 21, 33, 64, 100, 257, 513, 1100, 5003};

struct Lines {
  Array x;
  int64_t axis = 0;
};

// Distinct, repetitive or sorted, perhaps with NaNs, both zeros and the type's extremes.
Lines DrawLines(Random& random, int64_t length) {
  const DType dtype = random.Pick(kSearchedTypes);
  const int64_t axis = random.Int(0, 2);
  Shape shape(3, random.Int(1, 3));
  shape[axis] = length;
  shape[(axis + random.Int(1, 2)) % 3] = random.Int(1, std::min<int64_t>(6000 / length, 1200));
  const int64_t spread = random.Pick(Shape{0, 2, 1000000});
  const int64_t slope = random.Pick(Shape{0, 0, 0, 9, -9});
  const bool has_oddities = random.OneIn(2);
  const auto element = [&](const Shape& i) -> Real {
    if (has_oddities && random.OneIn(length + 2)) {
      return random.Pick(
          Line{Lowest(dtype), Highest(dtype), -0.0L, engine::IsFloat(dtype) ? kNaN : 0});
    }
    return slope * i[axis] + random.Int(-spread, spread);
  };
  return {Array::Generate(dtype, shape, element), axis};
}

// What a kernel writes, for results that are only partly defined, or that chance settles.
Array FirstOutput(engine::Device& device, Call call, DType dtype, const Shape& shape) {
  call.outputs = {engine::TensorDesc::RowMajor(dtype, shape)};
  const Preparation prepared = Prepare(device, call).value();
  const auto bound = BoundCall::Bind(device, call, prepared, {}).value();
  EXPECT_TRUE(bound->Launch().ok() && bound->CheckBounds().ok() && !bound->fault())
      << call.Describe();
  return bound->Outputs()[0];
}

// The start of a list whose last element says how much of it counts.
Line Counted(const Array& list) {
  const auto count = std::clamp<Real>(list.values.back(), 0, list.values.size());
  return {list.values.begin(), list.values.begin() + static_cast<int64_t>(count)};
}

// Positions by falling value, or by rising, with NaN as the largest. Equal ones keep their order.
Line Ranking(const Line& line, bool largest) {
  Line order(line.size());
  std::iota(order.begin(), order.end(), 0);
  const auto key = [&](Real position) {
    const Real value = line[static_cast<size_t>(position)];
    return std::pair(std::isnan(value), std::isnan(value) ? 0 : value);
  };
  std::ranges::stable_sort(
      order, [&](Real a, Real b) { return largest ? key(a) > key(b) : key(a) < key(b); });
  return order;
}

TEST_P(Conformance, ArgMaxArgMinAndHardmax) {
  if (!device_->shares_host_memory()) GTEST_SKIP() << "a GPU has them decomposed";
  for (int round = 0; round < 160; ++round) {
    const auto [x, axis] = DrawLines(random_, kLineLengths[round % 16]);
    const auto extreme = [](const Line& line, bool largest, bool last) {
      int64_t best = last ? std::ssize(line) - 1 : 0;
      for (int64_t i = best; i >= 0 && i < std::ssize(line) && !std::isnan(line[best]);
           i += last ? -1 : 1) {
        if (std::isnan(line[i]) || (largest ? line[i] > line[best] : line[i] < line[best]))
          best = i;
      }
      return best;
    };
    const bool largest = random_.OneIn(2);
    const bool last = random_.OneIn(2);
    Array y = MapLines(x, axis, kInt64, 1,
                       [&](const Line& line) { return Line(1, extreme(line, largest, last)); });
    const bool keeps = random_.OneIn(2);
    if (!keeps) y.shape.erase(y.shape.begin() + axis);
    EXPECT_TRUE(Computes(
        {largest ? "ArgMax" : "ArgMin",
         {Anyhow(x)},
         {{"axis", axis}, {"keepdims", int64_t{keeps}}, {"select_last_index", int64_t{last}}}},
        {y}));
    if (x.dtype != kFloat32) continue;
    const Array hot = MapLines(x, axis, x.dtype, x.shape[axis], [&](const Line& line) {
      Line ones(line.size());
      ones[extreme(line, true, false)] = 1;
      return ones;
    });
    EXPECT_TRUE(Computes({"Hardmax", {Anyhow(x)}, {{"axis", axis}}}, {hot}));
  }
}

TEST_P(Conformance, TopKOfAnyShareOfARow) {
  for (int round = 0; round < 128; ++round) {
    const int64_t length = kLineLengths[round % 16];
    const auto [x, axis] = DrawLines(random_, length);
    const int64_t k = std::clamp<int64_t>(
        random_.Pick(Shape{1, random_.Int(2, 20), length / 5, length / 2, length}), 1, length);
    const bool largest = random_.OneIn(2);
    const Array positions =
        MapLines(x, axis, kInt64, k, [&](const Line& line) { return Ranking(line, largest); });
    const Array values = Array::Generate(x.dtype, positions.shape, [&](const Shape& i) {
      return x[Replaced(i, axis, static_cast<int64_t>(positions[i]))];
    });
    const Input count = Input::Constant(Array::Of(kInt64, {1}, {static_cast<Real>(k)}));
    EXPECT_TRUE(
        Computes({"TopK", {Anyhow(x), count}, {{"axis", axis}, {"largest", int64_t{largest}}}},
                 round % 5 == 0 ? std::vector{values} : std::vector{values, positions}));
  }
}

TEST_P(Conformance, RunningTotalsOfManyRows) {
  for (int round = 0; round < 48; ++round) {
    const bool product = round % 2 == 1;
    const int64_t exclusive = round / 2 % 2;
    const int64_t reverse = round / 4 % 2;
    const Shape shape = {random_.Int(1, 3), random_.Int(1, 12),
                         random_.Int(5, round % 3 == 0 ? 1300 : 200)};
    const int64_t axis = random_.Int(0, 2);
    const Array x =
        Array::Generate(random_.Pick(kSearchedTypes), shape, [&](const Shape& /*index*/) -> Real {
          return product ? random_.Pick(Shape{-1, 1}) : random_.Int(-99, 99);
        });
    const Array y = MapLines(x, axis, x.dtype, shape[axis], [&](Line line) {
      if (reverse == 1) std::ranges::reverse(line);
      Real total = product ? 1 : 0;
      for (Real& value : line) {
        const Real before = std::exchange(total, product ? total * value : total + value);
        value = exclusive == 1 ? before : total;
      }
      if (reverse == 1) std::ranges::reverse(line);
      return line;
    });
    const Input given = Input::Constant(Array::Of(kInt64, {}, {static_cast<Real>(axis)}));
    EXPECT_TRUE(Computes({product ? "CumProd" : "CumSum",
                          {Anyhow(x), given},
                          {{"axis", axis}, {"exclusive", exclusive}, {"reverse", reverse}}},
                         {y}));
  }
}

TEST_P(Conformance, TruePositionsOfAnyDensity) {
  for (int64_t size : {0, 1, 63, 64, 65, 4097, 100003}) {
    for (int64_t rarity : {1, 2, 5000}) {
      const Array mask = Array::Generate(kBool, {size}, [&](const Shape& /*index*/) {
        return random_.OneIn(rarity) ? 1.0L : 0.0L;
      });
      Line expected;
      for (int64_t i = 0; i < size; ++i) {
        if (mask.values[i] != 0) expected.push_back(i);
      }
      EXPECT_EQ(
          Counted(FirstOutput(*device_, {"TruePositions", {Anyhow(mask)}}, kInt64, {size + 1})),
          expected);
    }
  }
}

TEST_P(Conformance, EqualElementsAreGrouped) {
  for (int round = 0; round < 48; ++round) {
    const Array drawn = DrawLines(random_, kLineLengths[round % 16]).x;
    const int64_t count = std::min<int64_t>(std::ssize(drawn.values), kLineLengths[round % 16]);
    const Line line(drawn.values.begin(), drawn.values.begin() + count);
    Line groups = Ranking(line, false);
    groups.resize(3 * count);
    for (int64_t i = 0; i < count; ++i) {
      const auto is_equal = [&](Real other) {
        return other == line[i] || (std::isnan(other) && std::isnan(line[i]));
      };
      const int64_t first = std::ranges::find_if(line, is_equal) - line.begin();
      groups[count + i] = first;
      groups[2 * count + first] += 1;
    }
    EXPECT_TRUE(Computes({"GroupSlices", {Anyhow(Array::Of(drawn.dtype, {count}, line))}},
                         {Array::Of(kInt64, {3, count}, groups)}));
  }
}

TEST_P(Conformance, BoxesAreKeptFromLongLists) {
  for (int round = 0; round < 12; ++round) {
    const int64_t count = random_.Int(1, 400);
    // Squares with an edge of 4 and whole corners. Two overlap by more than 0.3 if they share 8
    // cells.
    const Array corners = random_.Independent(kInt64, {2, count, 2}, 0, round % 2 == 0 ? 12 : 60);
    const Array boxes = Array::Generate(kFloat32, {2, count, 4}, [&](const Shape& i) {
      return corners[{i[0], i[1], i[2] % 2}] + (i[2] / 2 == i[1] % 2 ? 4 : 0);
    });
    const Array scores =
        Array::Generate(kFloat32, {2, 3, count}, [&](const Shape& /*index*/) -> Real {
          return random_.OneIn(99) ? kNaN : random_.Int(-20, 20);
        });
    Line limits = {static_cast<Real>(random_.Pick(Shape{0, 3, 30, 1000})), 0.3L};
    if (round % 3 > 0) limits.push_back(round % 3 == 1 ? -5 : -5 - 1e-9L);
    Line expected;
    for (int64_t list = 0; list < 6; ++list) {
      const Line own(scores.values.begin() + list * count,
                     scores.values.begin() + (list + 1) * count);
      std::vector<int64_t> kept;
      for (Real position : Ranking(own, true)) {
        const auto box = static_cast<int64_t>(position);
        const auto hides = [&](int64_t other) {
          const auto side = [&](int64_t axis) {
            return std::max<Real>(
                4 - std::abs(corners[{list / 3, box, axis}] - corners[{list / 3, other, axis}]), 0);
          };
          return side(0) * side(1) >= 8;
        };
        if (std::ssize(kept) >= limits[0] || (limits.size() > 2 && !(own[box] > limits[2])) ||
            std::ranges::any_of(kept, hides))
          continue;
        kept.push_back(box);
        expected.push_back(list * count + box);
      }
    }
    const Call call{
        "KeptBoxes",
        {Anyhow(boxes), Anyhow(scores), Anyhow(Array::Of(kFloat64, {std::ssize(limits)}, limits))},
        {{"center_point_box", 0}}};
    EXPECT_EQ(Counted(FirstOutput(*device_, call, kInt64, {6 * count + 1})), expected) << round;
  }
}

// The CPU has vector kernels for float32, and every back end draws float64 alike.
TEST_P(Conformance, DrawsDoNotDependOnTheType) {
  const Input counter = Input::RowMajor(Array::Of(kInt64, {}, {5}));
  for (int64_t count : {1, 7, 257, 5003}) {
    const Call normal{
        "RandomNormal", {std::nullopt, counter}, {{"key", count}, {"mean", 1.0F}, {"scale", 3.0F}}};
    EXPECT_TRUE(Computes(
        normal,
        {Array::Of(kFloat32, {count}, FirstOutput(*device_, normal, kFloat64, {count}).values)},
        {1, 1}));

    Array logits = random_.Independent(kFloat32, {5, count}, -9, 9);
    for (Real odd : {kNaN, kInfinity, -kInfinity, -900.0L})
      logits.values[random_.Int(0, 5 * count - 1)] = odd;
    const auto draw = [&](DType dtype) {
      return Call{"Multinomial",
                  {Anyhow(Array::Of(dtype, logits.shape, logits.values)), counter},
                  {{"key", count}}};
    };
    EXPECT_TRUE(Computes(draw(kFloat32), {FirstOutput(*device_, draw(kFloat64), kInt32, {5, 40})}));
  }
}

}  // namespace
}  // namespace braid::conformance
