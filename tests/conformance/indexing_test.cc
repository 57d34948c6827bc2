// Gathers, scatters, bags and patterns, at sizes that threads share and with whole rows.

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "tests/conformance/lines.h"
#include "tests/conformance/suite.h"

namespace braid::conformance {
namespace {

constexpr DType kMovedTypes[] = {kFloat32, kFloat32, kFloat64, kInt32, kInt64, kUInt8, kFloat16};
constexpr const char* kReductions[] = {"none", "add", "mul", "max", "min"};

// Some 20,000 elements, with any axis the long one.
Shape LargeShape(Random& random, int rank) {
  Shape shape(rank);
  for (int64_t& extent : shape) extent = random.Int(1, rank > 3 ? 9 : 40);
  int64_t& longest = shape[random.Int(0, rank - 1)];
  longest = std::max(longest, 20000 / engine::ElementCount(shape) * longest);
  return shape;
}

// Small powers of two, whose sums and products do not depend on the precision.
Array Updates(Random& random, DType dtype, const Shape& shape) {
  return Array::Generate(dtype, shape, [&](const Shape& /*index*/) -> Real {
    if (engine::IsFloat(dtype) && random.OneIn(500)) return kNaN;
    return random.Pick(Shape{1, 1, -1, -1, 1, 0, 2});
  });
}

void Update(const std::string& reduction, Array& y, const Shape& index, Real update) {
  Real& held = y.values[OffsetIn(y.shape, index)];
  const bool wins = std::isnan(update) || (reduction == "max" ? update > held : update < held);
  if (reduction == "add" || reduction == "mul") {
    held = Round(y.dtype, reduction == "add" ? held + update : held * update);
  } else if (reduction == "none" || wins) {
    held = update;
  }
}

int64_t Wrapped(Real index, int64_t extent) {
  return (static_cast<int64_t>(index) + extent) % extent;
}

TEST_P(Conformance, GatherOfRowsOfAnyWidth) {
  // The last tables are too large for a cache, or have rows that threads share.
  const std::vector<Shape> tables = {{7, 1},  {7, 2},  {7, 3},   {7, 5},     {7, 9},   {7, 17},
                                     {7, 33}, {7, 70}, {7, 300}, {3000, 48}, {3, 9000}};
  for (const Shape& shape : tables) {
    for (DType dtype : {kUInt8, kFloat32}) {
      const Array table = random_.Independent(dtype, shape, 0, 255);
      const int64_t count = std::min<int64_t>(40000 / shape[1], 3000);
      const Array indices =
          random_.Independent(random_.OneIn(2) ? kInt32 : kInt64, {count}, -shape[0], shape[0] - 1);
      const Array y = Array::Generate(dtype, {count, shape[1]}, [&](const Shape& i) {
        return table[{Wrapped(indices.values[i[0]], shape[0]), i[1]}];
      });
      EXPECT_TRUE(
          Computes({"Gather", {Input::RowMajor(table), Anyhow(indices)}, {{"axis", 0}}}, {y}));
    }
  }
}

TEST_P(Conformance, GatherOfChannelsLastImages) {
  const Array x = random_.Independent(kFloat32, {2, 24, 19, 21}, -1, 1);
  for (int64_t axis = 0; axis < 4; ++axis) {
    const Array indices = random_.Independent(kInt64, {17}, 0, x.shape[axis] - 1);
    const Array y = Array::Generate(x.dtype, Replaced(x.shape, axis, 17), [&](const Shape& i) {
      return x[Replaced(i, axis, Wrapped(indices.values[i[axis]], x.shape[axis]))];
    });
    EXPECT_TRUE(
        Computes({"Gather", {Input::ChannelsLast(x), Anyhow(indices)}, {{"axis", axis}}}, {y}));
  }
}

TEST_P(Conformance, GatherAndScatterOfManyElements) {
  for (int round = 0; round < 30; ++round) {
    const int rank = 1 + round % 4;
    const Shape shape = LargeShape(random_, rank);
    const int64_t axis = random_.Int(0, rank - 1);
    const int64_t choices = std::max<int64_t>(shape[axis] / 2, 1);
    const Array x = Updates(random_, random_.Pick(kMovedTypes), Replaced(shape, axis, choices));
    // Every other time, one index serves all the other axes.
    const bool by_rows = round / 4 % 2 == 0;
    const Array drawn = random_.Independent(
        random_.OneIn(2) ? kInt32 : kInt64,
        by_rows ? Replaced(Shape(rank, 1), axis, shape[axis]) : shape, -choices, choices - 1);
    const Array indices =
        Array::Generate(drawn.dtype, shape, [&](const Shape& i) { return drawn[i]; });
    const Shape order = random_.OneIn(2) ? engine::RowMajorOrder(rank) : random_.Permutation(rank);
    const Input picks = by_rows ? Input{indices, Replaced(Shape(rank, 0), axis, 1)}
                                : Input::Ordered(indices, order);
    const auto target = [&](const Shape& i) {
      return Replaced(i, axis, Wrapped(indices[i], choices));
    };
    EXPECT_TRUE(
        Computes({"GatherElements", {Input::Ordered(x, order), picks}, {{"axis", axis}}},
                 {Array::Generate(x.dtype, shape, [&](const Shape& i) { return x[target(i)]; })}));

    const std::string reduction = kReductions[round % 5];
    const Array updates = Updates(random_, x.dtype, shape);
    Array y = x;
    ForEachIndex(shape, [&](const Shape& i) { Update(reduction, y, target(i), updates[i]); });
    EXPECT_TRUE(Computes({"ScatterElements",
                          {Input::Ordered(x, order), picks, Input::Ordered(updates, order)},
                          {{"axis", axis}, {"reduction", reduction}}},
                         {y}));
  }
}

TEST_P(Conformance, ScatterOfManySlices) {
  for (int round = 0; round < 30; ++round) {
    const int64_t width = Shape{1, 3, 8, 37, 130, 2100}[round % 6];
    const int64_t count = std::min<int64_t>(30000 / width, 4000);
    const Array x = Updates(random_, random_.Pick(kMovedTypes), {3, count / 6 + 1, width});
    const Array tuples = Array::Generate(kInt64, {count, 2}, [&](const Shape& i) {
      return static_cast<Real>(random_.Int(-x.shape[i[1]], x.shape[i[1]] - 1));
    });
    const auto target = [&](const Shape& i) {
      return Shape{Wrapped(tuples[{i[0], 0}], x.shape[0]), Wrapped(tuples[{i[0], 1}], x.shape[1]),
                   i[1]};
    };
    const std::string reduction = kReductions[round % 5];
    const Array updates = Updates(random_, x.dtype, {count, width});
    Array y = x;
    ForEachIndex(updates.shape,
                 [&](const Shape& i) { Update(reduction, y, target(i), updates[i]); });
    EXPECT_TRUE(Computes({"ScatterND",
                          {Input::RowMajor(x), Anyhow(tuples), Input::RowMajor(updates)},
                          {{"reduction", reduction}}},
                         {y}));
    EXPECT_TRUE(Computes(
        {"GatherND", {Anyhow(x), Anyhow(tuples)}, {{"batch_dims", 0}}},
        {Array::Generate(x.dtype, updates.shape, [&](const Shape& i) { return x[target(i)]; })}));
  }
}

TEST_P(Conformance, ARowWithABadIndexIsAFaultAndTheOthersAreMoved) {
  const Array x = random_.Independent(kFloat32, {4000, 40}, 1, 2);
  Array tuples = Array::Generate(kInt64, {500, 1}, [](const Shape& i) -> Real { return i[0]; });
  tuples.values[321] = 4000;
  const Array rows =
      Array::Generate(kFloat32, {500, 40}, [&](const Shape& i) { return i[0] == 321 ? 0 : x[i]; });
  EXPECT_TRUE(Computes({"GatherND", {Input::RowMajor(x), Anyhow(tuples)}, {{"batch_dims", 0}}},
                       {rows}, {}, engine::Fault::kIndexOutOfRange));
  const Array y = Array::Generate(kFloat32, x.shape, [&](const Shape& i) {
    return i[0] < 500 && i[0] != 321 ? 2 * x[i] : x[i];
  });
  EXPECT_TRUE(Computes({"ScatterND",
                        {Input::RowMajor(x), Anyhow(tuples), Input::RowMajor(rows)},
                        {{"reduction", "add"}}},
                       {y}, {}, engine::Fault::kIndexOutOfRange));
}

TEST_P(Conformance, EmbeddingBagOfAnyWidth) {
  constexpr int64_t kRows = 9;
  constexpr int64_t kPadding = 4;
  for (int round = 0; round < 48; ++round) {
    const std::string mode = std::vector{"sum", "mean", "max"}[round % 3];
    const bool pads = round / 3 % 2 == 0;
    const bool weighs = round / 6 % 2 == 0;
    const bool zeros = round / 12 % 2 == 0;
    const bool is_open = !pads && random_.OneIn(2);
    const bool is_exact = pads && round % 2 == 1;
    const int64_t bags = random_.Int(1, 40);
    Array table = random_.Independent(round % 7 == 0 ? kFloat64 : kFloat32,
                                      {kRows, random_.Int(1, 170)}, -1, 1);
    table.values[0] = kNaN;
    std::vector<Real> ends;
    Real end = 0;
    for (int64_t bag = 0; bag < bags; ++bag) {
      ends.push_back(end);
      ends.push_back(end += random_.Int(0, random_.OneIn(5) ? 70 : 3));
    }
    const int64_t length = static_cast<int64_t>(end) + 2;
    const DType index_type = random_.OneIn(3) ? kInt32 : kInt64;
    const Array bounds = Array::Of(index_type, {bags, 2}, ends);
    const Array indices = random_.Independent(index_type, {length}, -kRows, kRows - 1);
    const Array weights = random_.Independent(table.dtype, {length}, -1, 1);
    const Array y =
        Array::Generate(table.dtype, {bags, table.shape[1]}, [&](const Shape& i) -> Real {
          const auto first = static_cast<int64_t>(ends[2 * i[0]]);
          const auto last = static_cast<int64_t>(ends[2 * i[0] + 1]);
          const bool runs_on = is_open && i[0] + 1 == bags && first < last;
          std::vector<Real> terms;
          for (int64_t entry = first; entry < (runs_on && mode == "max" ? length : last); ++entry) {
            const int64_t row = Wrapped(indices.values[entry], kRows);
            if (!pads || (is_exact ? indices.values[entry] : row) != kPadding)
              terms.push_back(table[{row, i[1]}] * (weighs ? weights.values[entry] : 1));
          }
          if (terms.empty()) return mode == "max" && !zeros ? -kInfinity : 0;
          Real sum = 0;
          for (Real term : terms) sum += term;
          if (mode == "max") return std::isnan(sum) ? sum : std::ranges::max(terms);
          return mode == "sum" ? sum : sum / (runs_on ? length - first : std::ssize(terms));
        });
    Call call{"EmbeddingBag", {Anyhow(table), Anyhow(bounds), Anyhow(indices)}, {{"mode", mode}}};
    if (weighs) call.inputs.emplace_back(Anyhow(weights));
    if (pads) call.attributes["padding_idx"] = kPadding;
    if (zeros) call.attributes["zero_if_empty"] = 1;
    if (is_exact) call.attributes["exact_padding"] = 1;
    if (is_open) call.attributes["open_end"] = 1;
    EXPECT_TRUE(Computes(call, {y}, {4, 70}));
  }
}

TEST_P(Conformance, PadOfImagesThatThreadsShare) {
  for (int round = 0; round < 16; ++round) {
    const std::string mode = std::vector{"constant", "edge", "reflect", "wrap"}[round % 4];
    const Array x = random_.Independent(round % 3 == 0 ? kUInt8 : kFloat32,
                                        {1, random_.Int(3, 20), 41, random_.Int(30, 90)}, 0, 99);
    const Array pads = Array::Generate(
        kInt64, {8}, [&](const Shape& i) -> Real { return i[0] % 4 < 2 ? 0 : random_.Int(0, 9); });
    const auto pad = [&](int i) { return static_cast<int64_t>(pads.values[i]); };
    const Shape shape = {1, x.shape[1], x.shape[2] + pad(2) + pad(6), x.shape[3] + pad(3) + pad(7)};
    const Array y = Array::Generate(x.dtype, shape, [&](Shape i) -> Real {
      for (int axis : {2, 3}) {
        const int64_t last = x.shape[axis] - 1;
        int64_t& place = i[axis] -= pad(axis);
        if (mode == "constant" && (place < 0 || place > last)) return 7;
        if (mode == "reflect") place = last - std::abs(last - std::abs(place));
        place = mode == "wrap" ? Wrapped(place, last + 1) : std::clamp<int64_t>(place, 0, last);
      }
      return x[i];
    });
    EXPECT_TRUE(Computes(
        {"Pad",
         {round / 4 % 2 == 0 ? Input::ChannelsLast(x) : Input::RowMajor(x), Input::Constant(pads)},
         {{"mode", mode}, {"value", 7.0F}}},
        {y}));
  }
}

TEST_P(Conformance, TriluAndOneHot) {
  if (!device_->shares_host_memory()) GTEST_SKIP() << "a GPU has them decomposed";
  for (int round = 0; round < 60; ++round) {
    const int rank = 2 + round % 3;
    const Shape shape = round % 10 == 0 ? LargeShape(random_, rank) : random_.SmallShape(rank);
    const Array x = random_.Values(random_.Pick(kAllTypes), shape, 1, 9);
    const int upper = round % 2;
    const Real k =
        round % 7 == 0 ? (random_.OneIn(2) ? Highest : Lowest)(kInt64) : random_.Int(-5, 5);
    const Array kept = Array::Generate(x.dtype, shape, [&](const Shape& i) {
      const int64_t diagonal = i[rank - 1] - i[rank - 2];
      return (upper == 1 ? diagonal >= k : diagonal <= k) ? x[i] : 0;
    });
    Call call{"Trilu", {Anyhow(x)}, {{"upper", upper}}};
    if (k != 0) call.inputs.emplace_back(Anyhow(Array::Of(kInt64, {}, {k})));
    EXPECT_TRUE(Computes(call, {kept}));

    const int64_t axis = random_.Int(0, rank - 1);
    const int64_t depth = shape[axis];
    const auto others = [&](Shape list) {
      list.erase(list.begin() + axis);
      return list;
    };
    const Array indices =
        random_.Values(random_.OneIn(2) ? kInt32 : kInt64, others(shape), -depth - 1, depth);
    const Array values = Array::Of(x.dtype, {2}, {round % 2 == 0 ? 0.0L : 3.0L, 1});
    const Array hot = Array::Generate(x.dtype, shape, [&](const Shape& i) {
      return values
          .values[indices[others(i)] == i[axis] || indices[others(i)] == i[axis] - depth ? 1 : 0];
    });
    EXPECT_TRUE(Computes(
        {"OneHot",
         {Anyhow(indices), Input::Constant(Array::Of(kInt64, {}, {static_cast<Real>(depth)})),
          Anyhow(values)},
         {{"axis", axis}}},
        {hot}));
  }
}

}  // namespace
}  // namespace braid::conformance
