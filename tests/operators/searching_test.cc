// The operators whose results have a size that data settles, against naive references.

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <vector>

#include "braid/graph_builder.h"
#include "tests/operators/runner.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using conformance::ForEachIndex;
using conformance::kAllTypes;
using conformance::kNaN;
using Ints = std::vector<int64_t>;
using Reals = std::vector<Real>;

Array List(DType dtype, const Reals& values) {
  return Array::Of(dtype, {std::ssize(values)}, values);
}

class SearchingTest : public testing::Test {
 protected:
  Shape SmallShape(int rank) {
    Shape shape;
    while (std::ssize(shape) < rank) shape.push_back(random_.OneIn(12) ? 0 : random_.Int(1, 5));
    return shape;
  }

  // Few values, so that many are equal. Floats have NaN and both zeros.
  Array Repetitive(DType dtype, const Shape& shape, int64_t most = 1) {
    const bool is_float = conformance::Epsilon(dtype) > 0;
    return Array::Generate(dtype, shape, [&](const Shape& /*index*/) -> Real {
      if (is_float && random_.OneIn(5)) return random_.OneIn(2) ? kNaN : -0.0L;
      return random_.Int(conformance::Lowest(dtype) < 0 ? -most : 0, most);
    });
  }

  conformance::Random random_{7};
};

Array NonZero(const Array& x) {
  std::vector<Shape> found;
  ForEachIndex(x.shape, [&](const Shape& index) {
    if (x[index] != 0) found.push_back(index);
  });
  return Array::Generate(kInt64, {std::ssize(x.shape), std::ssize(found)},
                         [&](const Shape& index) -> Real { return found[index[1]][index[0]]; });
}

TEST_F(SearchingTest, NonZero) {
  for (int round = 0; round < 26; ++round) {
    const Array x = Repetitive(kAllTypes[round % 13], SmallShape(round % 4));
    EXPECT_TRUE(Gives({"NonZero", {x}}, {NonZero(x)}));
  }
  EXPECT_TRUE(Gives({"NonZero", {List(kFloat32, {0, -0.0L})}}, {Array::Of(kInt64, {1, 0}, {})}));
  EXPECT_TRUE(Gives({"NonZero", {Array::Of(kBool, {2, 0}, {})}}, {Array::Of(kInt64, {2, 0}, {})}));
  for (const Shape& shape : {Shape{128}, Shape{129}, Shape{128, 128}, Shape{3, 131, 97}}) {
    const Array x = Repetitive(kBool, shape);
    EXPECT_TRUE(Gives({"NonZero", {x}}, {NonZero(x)}));
  }
}

Array Take(const Array& x, int64_t axis, const Reals& positions) {
  Shape shape = x.shape;
  shape[axis] = std::ssize(positions);
  return Array::Generate(x.dtype, shape, [&](Shape index) {
    index[axis] = static_cast<int64_t>(positions[index[axis]]);
    return x[index];
  });
}

TEST_F(SearchingTest, Compress) {
  for (int round = 0; round < 26; ++round) {
    const int rank = 1 + round % 3;
    const Array x = Repetitive(kAllTypes[round % 13], SmallShape(rank));
    const bool flat = round % 4 == 0;
    const int64_t axis = flat ? 0 : random_.Int(0, rank - 1);
    const Array seen = flat ? List(x.dtype, x.values) : x;
    const Array condition =
        Repetitive(kBool, {random_.Int(seen.shape[axis] / 2, seen.shape[axis])});
    NodeCall call{"Compress", {x, condition}};
    if (!flat) call.attributes["axis"] = random_.OneIn(2) ? axis : axis - rank;
    EXPECT_TRUE(Gives(call, {Take(seen, axis, NonZero(condition).values)}));
  }
  const Array x = List(kFloat32, {5, 6});
  EXPECT_TRUE(Gives({"Compress", {x, List(kBool, {0, 1, 0})}}, {List(kFloat32, {6})}));
  EXPECT_TRUE(IsRefused({"Compress", {x, List(kBool, {0, 1, 1})}}, "out of range"));
  EXPECT_TRUE(IsRefused({"Compress", {x, Array::Of(kBool, {1, 2}, {1, 1})}}, "rank 1"));
  EXPECT_TRUE(IsRefused({"Compress", {x, List(kBool, {1})}, {{"axis", 1}}}, "axis"));
  EXPECT_TRUE(IsRefused({"Compress", {x, x}}, "bool"));
}

std::vector<Array> Unique(const Array& x, int64_t axis, bool sorted) {
  std::vector<Reals> slices(x.shape[axis]);
  ForEachIndex(x.shape, [&](const Shape& index) {
    slices[index[axis]].push_back(std::isnan(x[index]) ? conformance::kInfinity : x[index]);
  });
  std::map<Reals, Ints> groups;
  for (int64_t i = 0; i < std::ssize(slices); ++i) groups[slices[i]].push_back(i);
  std::vector<Ints> members;
  members.reserve(groups.size());
  for (const auto& [slice, positions] : groups) members.push_back(positions);
  if (!sorted) std::ranges::sort(members);
  Reals firsts;
  Reals counts;
  Reals inverse(slices.size());
  for (const Ints& group : members) {
    for (int64_t i : group) inverse[i] = firsts.size();
    firsts.push_back(group[0]);
    counts.push_back(group.size());
  }
  return {Take(x, axis, firsts), List(kInt64, firsts), List(kInt64, inverse), List(kInt64, counts)};
}

TEST_F(SearchingTest, Unique) {
  for (int round = 0; round < 39; ++round) {
    const int rank = 1 + round % 3;
    const Array x = Repetitive(kAllTypes[round % 13], SmallShape(rank));
    const bool flat = round % 4 == 0;
    const bool sorted = random_.OneIn(2);
    const int64_t axis = flat ? 0 : random_.Int(0, rank - 1);
    NodeCall call{"Unique", {x}, {{"sorted", int64_t{sorted}}}};
    if (!flat) call.attributes["axis"] = random_.OneIn(2) ? axis : axis - rank;
    std::vector<Array> expected = Unique(flat ? List(x.dtype, x.values) : x, axis, sorted);
    if (round % 5 == 0) expected.resize(random_.Int(1, 3));
    EXPECT_TRUE(Gives(call, expected));
  }
  for (const Shape& shape : {Shape{0}, Shape{3, 0}, Shape{64}, Shape{20011}, Shape{1500, 2}}) {
    const Array x = Repetitive(kFloat32, shape, shape.size() == 1 ? 3000 : 9);
    EXPECT_TRUE(Gives({"Unique", {x}, {{"axis", 0}}}, Unique(x, 0, true)));
  }
  const Array close = List(kUInt64, {0x1p64L - 1, 1, 0x1p64L - 2});
  EXPECT_TRUE(Gives({"Unique", {close}}, Unique(close, 0, true)));
  EXPECT_TRUE(IsRefused({"Unique", {close}, {{"axis", -2}}}, "axis"));
}

TEST_F(SearchingTest, OneSessionFollowsSizesThatChangeFromRunToRun) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"n"});
  const Value found = g.Transpose(g.Op("NonZero", {g.Relu(x)}), {1, 0});
  g.Output("y", g.Op("Neg", {g.Op("Unique", {g.Op("GatherND", {x, found})})}));
  Session session = Must(OpenSession(Must(g.Build())));
  for (int round = 0; round < 30; ++round) {
    std::vector<float> values(round % 3 * 40);
    for (float& value : values) value = static_cast<float>(random_.Int(-9, round % 10));
    std::vector<float> expected;
    for (int value = 1; value < 10; ++value) {
      if (std::ranges::count(values, value) > 0) expected.push_back(static_cast<float>(-value));
    }
    const TensorMap outputs = Must(session.Run({{"x", Floats({std::ssize(values)}, values)}}));
    EXPECT_EQ(ToVector(outputs["y"]), expected) << round;
  }
}

// Whole coordinates below 16, so that unit cells can be counted.
Real OverlapOf(const Array& boxes, int64_t image, int64_t a, int64_t b) {
  const auto covers = [&](int64_t box, const Shape& cell) {
    return std::ranges::all_of(Ints{0, 1}, [&](int64_t axis) {
      return (boxes[{image, box, axis}] <= cell[axis]) !=
             (boxes[{image, box, axis + 2}] <= cell[axis]);
    });
  };
  Real both = 0;
  Real either = 0;
  ForEachIndex({16, 16}, [&](const Shape& cell) {
    both += covers(a, cell) && covers(b, cell) ? 1 : 0;
    either += covers(a, cell) || covers(b, cell) ? 1 : 0;
  });
  return both > 0 ? both / either : 0;
}

Array Survivors(const Array& boxes, const Array& scores, int64_t most, Real overlap,
                std::optional<Real> least) {
  Reals rows;
  ForEachIndex({scores.shape[0], scores.shape[1]}, [&](const Shape& list) {
    const auto score = [&](int64_t box) { return scores[{list[0], list[1], box}]; };
    Ints order(scores.shape[2]);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int64_t box) {
      return std::isnan(score(box)) ? conformance::kInfinity : score(box);
    });
    Ints kept;
    for (int64_t box : order) {
      const auto hides = [&](int64_t other) {
        return OverlapOf(boxes, list[0], box, other) > overlap;
      };
      if (std::ssize(kept) >= most || (least && !(score(box) > *least))) continue;
      if (std::ranges::any_of(kept, hides)) continue;
      kept.push_back(box);
      for (int64_t index : {list[0], list[1], box}) rows.push_back(index);
    }
  });
  return Array::Of(kInt64, {std::ssize(rows) / 3, 3}, rows);
}

TEST_F(SearchingTest, NonMaxSuppression) {
  for (int round = 0; round < 24; ++round) {
    const Shape lists = SmallShape(2);
    const int64_t count = round == 0 ? 0 : random_.Int(1, 30);
    const Array corners = Array::Generate(kFloat32, {lists[0], count, 4},
                                          [&](const Shape&) -> Real { return random_.Int(0, 15); });
    const Array centers = Array::Generate(kFloat32, corners.shape, [&](const Shape& at) {
      const Real a = corners[{at[0], at[1], at[2] % 2}];
      const Real b = corners[{at[0], at[1], at[2] % 2 + 2}];
      return at[2] < 2 ? (a + b) / 2 : std::abs(a - b);
    });
    const Array scores = Repetitive(kFloat32, {lists[0], lists[1], count}, 4);
    const int64_t most = random_.Pick(Ints{-1, 0, 1, 4, 9, 100, INT64_MAX});
    const Real overlap = random_.Pick(Reals{0, 0.125, 0.25, 0.5, 1});
    NodeCall call{
        "NonMaxSuppression",
        {round % 2 == 0 ? corners : centers, scores, List(kInt64, {static_cast<Real>(most)})},
        {{"center_point_box", round % 2}}};
    call.inputs.push_back(overlap > 0 ? std::optional(Array::Of(kFloat32, {}, {overlap}))
                                      : std::nullopt);
    std::optional<Real> least;
    if (round % 3 != 0)
      call.inputs.emplace_back(List(kFloat32, {least.emplace(random_.Int(-2, 4))}));
    EXPECT_TRUE(Gives(call, {Survivors(corners, scores, most, overlap, least)})) << round;
  }
  const Array boxes = Array::Of(kFloat32, {1, 2, 4}, {0, 0, 1, 1, kNaN, 0, 1, 1});
  const Array scores = Array::Of(kFloat32, {1, 1, 2}, {1, 2});
  EXPECT_TRUE(Gives({"NonMaxSuppression", {boxes, scores}}, {Array::Of(kInt64, {0, 3}, {})}));
  EXPECT_TRUE(Gives({"NonMaxSuppression", {boxes, scores, List(kInt64, {5})}},
                    {Array::Of(kInt64, {2, 3}, {0, 0, 1, 0, 0, 0})}));
  EXPECT_TRUE(IsRefused({"NonMaxSuppression", {boxes, boxes}}, "[1, 2, 4]"));
  EXPECT_TRUE(IsRefused({"NonMaxSuppression", {boxes, scores, List(kInt64, {5, 5})}}, "[2]"));
}

int64_t Occurrences(const Array& x, Shape row, const Ints& gram, int64_t skips) {
  const int64_t length = std::ssize(gram);
  int64_t count = 0;
  for (int64_t step = 1; step <= (length == 1 ? 1 : skips + 1); ++step) {
    for (int64_t start = 0; start + (length - 1) * step < x.shape.back(); ++start) {
      bool equal = true;
      for (int64_t i = 0; i < length; ++i) {
        row.back() = start + i * step;
        equal &= x[row] == gram[i];
      }
      count += equal ? 1 : 0;
    }
  }
  return count;
}

Attributes PoolOfGrams() {
  return {{"pool_int64s", Ints{1, -1, 1, 0, -1, -1, 0, 1, 1, 1, 0, 0, -1, 1}},
          {"ngram_counts", Ints{0, 2, 8}},
          {"ngram_indexes", Ints{6, 0, 1, 2, 5, 4, 3}},
          {"weights", std::vector<float>{0.5, 1, 2, 3, 4, 5, 6}},
          {"mode", "TF"},
          {"min_gram_length", 1},
          {"max_gram_length", 3},
          {"max_skip_count", 0}};
}

TEST_F(SearchingTest, TfIdfVectorizer) {
  const std::vector<Ints> by_column = {{-1}, {1, 0}, {-1, -1}, {0, -1, 1}, {1, 1, 0}, {0, 1}, {1}};
  for (int round = 0; round < 18; ++round) {
    Shape shape = SmallShape(round % 2);
    shape.push_back(round < 2 ? 0 : random_.Int(1, 40));
    const Array x = Repetitive(random_.OneIn(2) ? kInt32 : kInt64, shape);
    const int64_t shortest = random_.Int(1, 3);
    const int64_t longest = random_.Int(shortest, 4);
    const int64_t skips = random_.Pick(Ints{0, 1, 2, 1000});
    NodeCall call{"TfIdfVectorizer", {x}, PoolOfGrams()};
    call.attributes["mode"] = std::vector<std::string>{"TF", "IDF", "TFIDF"}[round % 3];
    call.attributes["min_gram_length"] = shortest;
    call.attributes["max_gram_length"] = longest;
    call.attributes["max_skip_count"] = skips;
    shape.back() = 7;
    const Array y = Array::Generate(kFloat32, shape, [&](const Shape& index) -> Real {
      const Ints& gram = by_column[index.back()];
      if (std::ssize(gram) < shortest || std::ssize(gram) > longest) return 0;
      const Real count = Occurrences(x, index, gram, skips);
      const Real weight = std::max<Real>(index.back(), 0.5);
      return round % 3 == 0 ? count : weight * (round % 3 == 1 ? std::min<Real>(count, 1) : count);
    });
    EXPECT_TRUE(Gives(call, {y})) << round;
  }
}

TEST_F(SearchingTest, TfIdfVectorizerChecksItsPool) {
  const auto with = [](const char* attribute, Attribute value) {
    NodeCall call{"TfIdfVectorizer", {List(kInt64, {1})}, PoolOfGrams()};
    call.attributes[attribute] = std::move(value);
    return call;
  };
  EXPECT_TRUE(IsRefused(with("ngram_counts", Ints{0, 2, 99}), "whole 3-grams"));
  EXPECT_TRUE(IsRefused(with("ngram_counts", Ints{0, 3, 8}), "whole 2-grams"));
  EXPECT_TRUE(IsRefused(with("ngram_indexes", Ints{0}), "the pool has 7 n-grams"));
  EXPECT_TRUE(IsRefused(with("ngram_indexes", Ints(7, -1)), "out of range"));
  EXPECT_TRUE(IsRefused(with("weights", std::vector<float>{1}), "1 weights for 7 columns"));
  EXPECT_TRUE(IsRefused(with("pool_int64s", Ints(14, 4)), "[4] twice"));
  EXPECT_TRUE(IsRefused(with("pool_strings", "a"), "strings are not supported"));
  EXPECT_TRUE(IsRefused(with("min_gram_length", 4), "min_gram_length"));
  EXPECT_TRUE(IsRefused(with("mode", "DF"), "mode"));
}

TEST(RangeTest, SixteenBitFloatsAreCountedInWiderOnes) {
  for (DType dtype : {kFloat16, kBFloat16}) {
    const auto range = [&](Real start, Real limit, Real delta) {
      return NodeCall{"Range",
                      {Array::Of(dtype, {}, {start}), Array::Of(dtype, {}, {limit}),
                       Array::Of(dtype, {}, {delta})}};
    };
    EXPECT_TRUE(
        Gives(range(-3, 4096, 1),
              {Array::Generate(dtype, {4099}, [](const Shape& at) -> Real { return at[0] - 3; })}));
    EXPECT_TRUE(Gives(range(0x3p-24, 0, -0x1p-23), {List(dtype, {0x3p-24, 0x1p-24})}));
    EXPECT_TRUE(Gives(range(2, 1, 0.5), {List(dtype, {})}));
    EXPECT_TRUE(IsRefused(range(0, 1, 0), "delta is 0"));
    EXPECT_TRUE(IsRefused(range(0, kNaN, 1), "not a number"));
    EXPECT_TRUE(IsRefused(range(0, conformance::kInfinity, 1), "too long"));
  }
}

}  // namespace
}  // namespace braid::test
