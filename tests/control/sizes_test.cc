// Sizes and offsets that change all the time select no plan.

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "tests/control/flow_fixture.h"

namespace braid::test {
namespace {

using Numbers = std::vector<int64_t>;

constexpr int64_t kTableRows = 23;
constexpr int64_t kTableWidth = 11;

struct BagModel {
  std::string reduce = "ReduceSum";
  bool gathers = true;
  bool weighs = false;
  bool squares = false;  // No EmbeddingBag does, so the loop stays.
};

Tensor List(const Numbers& numbers) { return Int64s({std::ssize(numbers)}, numbers); }

// As PyTorch writes EmbeddingBag with include_last_offset.
Graph Bags(const BagModel& model, const Tensor& rows) {
  GraphBuilder g;
  const Value table = g.Constant(rows);
  const Value indices = g.Input("indices", kInt64, {"n"});
  const Value weights = g.Input("weights", kFloat32, {"n"});
  const Value offsets = g.Input("offsets", kInt64, {"bounds"});
  const Value zero = g.Ints({0});
  const Value trips = g.Sub(g.Op("Shape", {offsets}), g.Ints({1}));
  const auto body = [&](Value index, const std::vector<Value>& /*carried*/) {
    const Value start = g.Op("Unsqueeze", {g.Gather(offsets, index), zero});
    const Value end = g.Gather(offsets, g.Add(index, g.Ints({1})));
    const auto bag = [&](Value list) { return g.Op("Slice", {list, start, end, zero}); };
    Value picked = model.gathers ? g.Gather(table, bag(indices)) : bag(table);
    if (model.weighs) picked = g.Mul(picked, g.Op("Unsqueeze", {bag(weights), g.Ints({1})}));
    if (model.squares) picked = g.Mul(picked, picked);
    return GraphBuilder::Iteration{
        .stacked = {g.Op(model.reduce, {picked, zero}, {{"keepdims", 0}})}};
  };
  g.Output("y", g.Loop(trips, {}, {}, body)[0]);
  return Must(g.Build());
}

// Python's list[start:end], as positions.
Numbers Positions(int64_t length, int64_t start, int64_t end) {
  Numbers positions;
  for (int64_t i = 0; i < length; ++i) {
    if (i >= (start < 0 ? start + length : start) && i < (end < 0 ? end + length : end)) {
      positions.push_back(i);
    }
  }
  return positions;
}

std::vector<float> NaiveBags(const BagModel& model, const Tensor& table, const TensorMap& inputs) {
  const std::span<int64_t> offsets = inputs["offsets"].values<int64_t>();
  const std::span<int64_t> indices = inputs["indices"].values<int64_t>();
  std::vector<float> result;
  for (size_t bag = 0; bag + 1 < offsets.size(); ++bag) {
    const Numbers positions =
        Positions(model.gathers ? std::ssize(indices) : kTableRows, offsets[bag], offsets[bag + 1]);
    for (int64_t column = 0; column < kTableWidth; ++column) {
      double sum = 0;
      double most = -std::numeric_limits<double>::infinity();
      for (const int64_t i : positions) {
        const int64_t row = model.gathers ? (indices[i] + kTableRows) % kTableRows : i;
        double value = table.values<float>()[row * kTableWidth + column];
        if (model.weighs) value *= inputs["weights"].values<float>()[i];
        if (model.squares) value *= value;
        sum += value;
        most = std::max(most, value);
      }
      if (model.reduce == "ReduceMean") sum /= std::max(static_cast<double>(positions.size()), 1.0);
      result.push_back(static_cast<float>(model.reduce == "ReduceMax" ? most : sum));
    }
  }
  return result;
}

// Offsets may fall, repeat, count from the back or lie beyond either end.
TensorMap RaggedRequest(uint64_t seed, int64_t length, int64_t bags) {
  std::mt19937_64 engine(seed);
  const auto draw = [&](int64_t count, int64_t bound) {
    Numbers numbers(count);
    for (int64_t& number : numbers) number = static_cast<int64_t>(engine() % (2 * bound)) - bound;
    return List(numbers);
  };
  return {{"indices", draw(length, kTableRows)},
          {"weights", RandomFloats({length}, seed)},
          {"offsets", draw(bags + 1, length + 3)}};
}

TEST_P(FlowTest, ALoopOverBagsIsOneStep) {
  const Tensor table = RandomFloats({kTableRows, kTableWidth}, 1);
  for (const BagModel& model : std::vector<BagModel>{{},
                                                     {.reduce = "ReduceMean"},
                                                     {.reduce = "ReduceMax"},
                                                     {.weighs = true},
                                                     {.reduce = "ReduceMean", .gathers = false}}) {
    const Session session = Open(Bags(model, table));
    const Plan plan =
        Must(session.PlanForShapes({{"indices", {9}}, {"weights", {9}}, {"offsets", {4}}}));
    EXPECT_THAT(plan.ToText(), testing::HasSubstr("EmbeddingBag"));
    for (int64_t seed = 0; seed < 8; ++seed) {
      SCOPED_TRACE(model.reduce + ", seed " + std::to_string(seed));
      const int64_t bags = (seed + 1) * 5 % 8 * 3;
      const TensorMap inputs = RaggedRequest(seed, seed * 4, bags);
      const Tensor y = Must(session.Run(inputs))["y"];
      EXPECT_THAT(y.shape(), testing::ElementsAre(bags, kTableWidth));
      EXPECT_THAT(ToVector(y),
                  testing::Pointwise(testing::FloatNear(1e-5), NaiveBags(model, table, inputs)));
    }
  }
}

TEST_P(FlowTest, OnlyAnIndexWithinABagMustBeInRange) {
  const Session session = Open(Bags({}, RandomFloats({kTableRows, kTableWidth}, 1)));
  const auto run = [&](const Numbers& offsets) {
    return session.Run({{"indices", List({0, 1, kTableRows})},
                        {"weights", RandomFloats({3}, 1)},
                        {"offsets", List(offsets)}});
  };
  EXPECT_TRUE(Fails(run({0, 1, 3}), StatusCode::kOutOfRange, "(EmbeddingBag)"));
  EXPECT_TRUE(Succeeds(run({0, 1, 2})));
}

TEST_P(FlowTest, WhereABagStartsSelectsNoPlan) {
  const Tensor table = RandomFloats({kTableRows, kTableWidth}, 1);
  const BagModel model{.weighs = true, .squares = true};
  const Session session = Open(Bags(model, table));
  for (int64_t seed = 0; seed < 4; ++seed) {
    const TensorMap inputs = RaggedRequest(seed, 16, 100);
    EXPECT_THAT(ToVector(Must(session.Run(inputs))["y"]),
                testing::Pointwise(testing::FloatNear(1e-5), NaiveBags(model, table, inputs)));
  }
  // Some 300 pairs of bounds give 17 sizes.
  EXPECT_LE(session.plans_built(), 17);
}

TEST_P(FlowTest, ALoopsIndexSelectsNoPlanOnAnyAxis) {
  constexpr int64_t kSteps = 150;
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {2, "t"});
  const auto body = [&](Value index, const std::vector<Value>& /*carried*/) {
    const Value start = g.Add(index, g.Ints({0}));
    const Value window = g.Op("Slice", {x, start, g.Add(start, g.Ints({2})), g.Ints({-1})});
    return GraphBuilder::Iteration{.stacked = {window, g.Op("Neg", {window})}};
  };
  const std::vector<Value> stacks = g.Loop(g.Ints({kSteps}), {}, {}, body);
  g.Output("windows", stacks[0]);
  g.Output("negated", stacks[1]);
  const Session session = Open(Must(g.Build()));
  const Tensor input = RandomFloats({2, kSteps + 1}, 1);
  std::vector<float> expected;
  for (int64_t step = 0; step < kSteps; ++step) {
    for (const int64_t offset : {int64_t{0}, int64_t{1}, kSteps + 1, kSteps + 2}) {
      expected.push_back(input.values<float>()[step + offset]);
    }
  }
  const TensorMap outputs = Must(session.Run({{"x", input}}));
  EXPECT_EQ(ToVector(outputs["windows"]), expected);
  for (float& element : expected) element = -element;
  EXPECT_EQ(ToVector(outputs["negated"]), expected);
  EXPECT_LE(session.plans_built(), 6);
}

TEST_P(FlowTest, AWindowThatDataPlacesSelectsNoPlan) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {40});
  const Value peak = g.Op("ArgMax", {x});
  g.Output("y", g.Op("Slice", {x, peak, g.Add(peak, g.Ints({2}))}));
  const Session session = Open(Must(g.Build()));
  for (int at = 0; at < 39; ++at) {
    std::vector<float> values(40);
    values[at] = 2;
    values[at + 1] = 1;
    EXPECT_THAT(ToVector(Must(session.Run({{"x", Floats({40}, values)}}))["y"]),
                testing::ElementsAre(2, 1));
  }
  EXPECT_EQ(session.plans_built(), 2);
}

// As a detector does with the scores of each class.
TEST_P(FlowTest, ManyIndependentCountsAreKeptApart) {
  constexpr int64_t kClasses = 12;
  constexpr int64_t kBoxes = 5;
  GraphBuilder g;
  const Value scores = g.Input("scores", kFloat32, {kClasses, kBoxes});
  std::vector<Value> kept;
  for (int64_t i = 0; i < kClasses; ++i) {
    const Value own = g.Gather(scores, g.Constant(Int64s({}, {i})));
    const Value mask = g.Op("Greater", {own, g.Scalar(0)});
    const auto pick = [&](Value list) {
      return g.Op("GatherND", {list, g.Op("Transpose", {g.Op("NonZero", {mask})})});
    };
    kept.push_back(g.Mul(pick(own), pick(g.Add(own, g.Scalar(1)))));
  }
  g.Output("y", g.Concat(kept, 0));
  const Session session = Open(Must(g.Build()), {.fuse = false});
  for (uint64_t seed = 0; seed < 6; ++seed) {
    const Tensor input = RandomFloats({kClasses, kBoxes}, seed);
    std::vector<float> expected;
    for (const float score : input.values<float>()) {
      if (score > 0) expected.push_back(score * (score + 1));
    }
    EXPECT_THAT(ToVector(Must(session.Run({{"scores", input}}))["y"]),
                testing::Pointwise(testing::FloatEq(), expected));
  }
  // Once each class has had a count, other combinations of those need at most the Concat's plan.
  const auto plans_after = [&](const auto& count_of) {
    std::vector<float> values(kClasses * kBoxes);
    for (int64_t i = 0; i < kClasses; ++i) std::fill_n(values.begin() + i * kBoxes, count_of(i), 1);
    const Plan plan = Must(session.PlanFor({{"scores", Floats({kClasses, kBoxes}, values)}}));
    EXPECT_TRUE(Succeeds(VerifyPlan(plan.ToJson())));
    return session.plans_built();
  };
  plans_after([](int64_t) { return 2; });
  const int64_t plans = plans_after([](int64_t) { return 5; });
  EXPECT_LE(plans_after([](int64_t i) { return i % 2 == 0 ? 2 : 5; }), plans + 1);
}

TEST_P(FlowTest, IdleValuesStayWithinTheCacheLimit) {
  constexpr int64_t kLimit = 1 << 12;
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"n"});
  const auto twice = [&] { return std::vector{g.Add(x, x)}; };
  g.Output("y", g.Op("Neg", g.If(g.Input("c", kBool, {}), twice, twice)));
  const Graph graph = Must(g.Build());
  const auto held_after_shrinking = [&](int64_t limit) {
    const Session session = Open(graph, {.cache_limit = limit});
    for (const int64_t length : {1 << 16, 1 << 15, 1 << 10}) {
      EXPECT_TRUE(Succeeds(session.Run(
          {{"x", RandomFloats({length}, 1)}, {"c", Must(Tensor::FromValues<bool>({}, {true}))}})));
    }
    return session.memory().temporaries;
  };
  EXPECT_EQ(held_after_shrinking(1 << 30) - held_after_shrinking(kLimit),
            4 * ((1 << 16) + (1 << 15)));
}

}  // namespace
}  // namespace braid::test
