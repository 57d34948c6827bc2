// Sequences and optional values, in the forms that PyTorch's exporters write.

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/answers/fixture.h"

namespace braid::test {
namespace {

using testing::ElementsAre;

Tensor Number(int64_t number) { return Int64s({}, {number}); }
Tensor Truth(bool truth) { return Must(Tensor::FromValues<bool>({}, {truth})); }

// Holds 0, 1, 2 and so on.
Tensor Counting(int64_t rows, int64_t columns) {
  std::vector<float> values(rows * columns);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i);
  return Floats({rows, columns}, values);
}

testing::AssertionResult HasOutput(const StatusOr<TensorMap>& outputs, const Tensor& y) {
  return outputs.ok() ? SameBits(*outputs, {{"y", y}}) : Succeeds(outputs);
}

template <class Result>
testing::AssertionResult IsRejected(const Result& result, std::string_view text) {
  return Fails(result, StatusCode::kInvalidArgument, text);
}

// Positions that are constants are followed while compiling, and those that are inputs by the host.
TEST_P(AnswerTest, RandomEditsOfAListMatchThoseOfAVector) {
  for (int seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    std::mt19937 random(seed);
    const bool is_fixed = seed % 2 == 0;
    GraphBuilder g;
    TensorMap inputs;
    const auto input = [&](const Tensor& tensor, const std::vector<Dimension>& shape) {
      const std::string name = absl::StrCat("x", inputs.size());
      inputs.Set(name, tensor);
      return g.Input(name, tensor.dtype(), shape);
    };
    using Items = std::vector<std::vector<float>>;
    // Any earlier list may be edited again.
    std::vector<std::pair<Value, Items>> lists = {{g.Op("SequenceEmpty", {}), {}}};
    TensorMap expected;
    const auto expect = [&](const Value& value, const std::vector<float>& elements) {
      const std::string name = absl::StrCat("y", expected.size());
      g.Output(name, value);
      expected.Set(name, Floats({std::ssize(elements)}, elements));
    };
    for (int step = 0; step < 10; ++step) {
      auto [list, items] = lists[random() % 3 == 0 ? random() % lists.size() : lists.size() - 1];
      const int64_t length = std::ssize(items);
      const auto position = [&](int64_t at) {
        const Tensor number = Number(at < length && random() % 2 == 0 ? at - length : at);
        return is_fixed ? g.Constant(number) : input(number, {});
      };
      if (length > 1 && random() % 3 == 0) {
        const int64_t at = random() % length;
        expect(g.Op("SequenceAt", {list, position(at)}), items[at]);
        list = at == length - 1 ? g.Op("SequenceErase", {list})
                                : g.Op("SequenceErase", {list, position(at)});
        items.erase(items.begin() + at);
      } else {
        const int64_t at = random() % 2 == 0 ? length : random() % (length + 1);
        const Tensor item = RandomFloats({static_cast<int64_t>(random() % 4)}, random());
        const Value x = input(item, {absl::StrCat("n", step)});
        list = at == length && random() % 2 == 0 ? g.Op("SequenceInsert", {list, x})
                                                 : g.Op("SequenceInsert", {list, x, position(at)});
        items.insert(items.begin() + at, ToVector(item));
      }
      lists.emplace_back(list, items);
    }
    for (const auto& [list, items] : std::span(lists).subspan(1)) {
      std::vector<float> all;
      for (const std::vector<float>& item : items) all.insert(all.end(), item.begin(), item.end());
      expect(g.Op("ConcatFromSequence", {list}, {{"axis", 0}}), all);
    }
    const Session session = Open(Must(g.Build()));
    EXPECT_TRUE(SameBits(Must(session.Run(inputs)), expected));
    ShapeMap shapes;
    for (const auto& [name, tensor] : inputs) {
      shapes[name].assign(tensor.shape().begin(), tensor.shape().end());
    }
    EXPECT_TRUE(!is_fixed || Succeeds(session.PlanForShapes(shapes)));
  }
}

TEST_P(AnswerTest, PartsOfAKnownSplitAreViewsInOnePlan) {
  const Graph graph = Load(R"((float[n, 5] x) => (y, count)
    <int64 two = {2}, int64 last = {-1}, int64[2] sizes = {1, 4}> {
    chunks = SplitToSequence<axis = 1>(x, two)
    columns = SplitToSequence<axis = -1, keepdims = 0>(x)
    parts = SplitToSequence<axis = 1>(x, sizes)
    a = SequenceAt(chunks, last) b = SequenceAt(parts, last)
    joined = SequenceConstruct(a, b)
    c = ConcatFromSequence<axis = 1>(joined)
    d = ConcatFromSequence<axis = -1, new_axis = 1>(columns)
    y = Sub(c, d)
    count = SequenceLength(chunks) })");
  EXPECT_EQ(graph.outputs()[0].ShapeText(), "[n, 5]");
  const Session session = Open(graph);
  EXPECT_TRUE(Succeeds(session.PlanForShapes({{"x", {2, 5}}})));
  EXPECT_TRUE(SameBits(Must(session.Run({{"x", Counting(1, 5)}})),
                       {{"y", Floats({1, 5}, {4, 0, 0, 0, 0})}, {"count", Number(3)}}));
}

TEST_P(AnswerTest, ASplitOfAnOpenAxisIsReadInOnePlan) {
  const Session session = Open(Load(R"((float[n, 1] x, int64 at) => (second, rest, row, count)
    <int64 two = {2}, int64 one = {1}, int64 last = {-1}> {
    chunks = SplitToSequence(x, two)
    rows = SplitToSequence<keepdims = 0>(x, one)
    second = SequenceAt(chunks, one) rest = SequenceAt(chunks, last)
    row = SequenceAt(rows, at) count = SequenceLength(chunks) })"));
  EXPECT_TRUE(Succeeds(session.PlanForShapes({{"x", {5, 1}}, {"at", {}}})));
  EXPECT_TRUE(SameBits(Must(session.Run({{"x", Counting(5, 1)}, {"at", Number(-2)}})),
                       {{"second", Floats({2, 1}, {2, 3})},
                        {"rest", Floats({1, 1}, {4})},
                        {"row", Floats({1}, {3})},
                        {"count", Number(3)}}));
  EXPECT_THAT(ToVector(Must(session.Run({{"x", Counting(8, 1)}, {"at", Number(0)}}))["rest"]),
              ElementsAre(6, 7));
  EXPECT_TRUE(IsRejected(session.Run({{"x", Counting(2, 1)}, {"at", Number(0)}}), "\"second\""));
  EXPECT_TRUE(Fails(session.Run({{"x", Counting(5, 1)}, {"at", Number(5)}}),
                    StatusCode::kOutOfRange, "\"row\""));
}

TEST_P(AnswerTest, SizesAndPositionsMayBeData) {
  const Session session = Open(Load(R"((float[2, n] x, int64[k] sizes, int64 at) => (y) {
    parts = SplitToSequence<axis = 1>(x, sizes)
    part = SequenceAt(parts, at)
    y = Neg(part) })"));
  const auto run = [&](const std::vector<int64_t>& sizes, int64_t at) {
    return session.Run(
        {{"x", Counting(2, 4)}, {"sizes", Int64s({std::ssize(sizes)}, sizes)}, {"at", Number(at)}});
  };
  EXPECT_TRUE(HasOutput(run({1, 0, 3}, -1), Floats({2, 3}, {-1, -2, -3, -5, -6, -7})));
  EXPECT_TRUE(HasOutput(run({1, 0, 3}, 1), Floats({2, 0}, {})));
  EXPECT_TRUE(IsRejected(run({2, 2}, 2), "position 2 is out of range for a sequence of 2"));
  EXPECT_TRUE(IsRejected(run({5, -1}, 0), "cannot split an extent of 4 into [5, -1]"));
}

TEST_P(AnswerTest, ALoopAppendsItemsOfDifferingExtents) {
  const Session session = Open(Load(R"((float[2, 3] x, int64 n) => (y)
    <int64[1] zero = {0}, int64[1] one = {1}> {
    empty = SequenceEmpty()
    list = Loop(n, "", empty) <body = b (i, c, before) => (c, after) {
      end = Unsqueeze(i, zero)
      item = Slice(x, zero, end, one)
      after = SequenceInsert(before, item) }>
    y = ConcatFromSequence<axis = 1>(list) })"));
  EXPECT_EQ(session.outputs()[0].ShapeText(), "[2, ?]");
  EXPECT_TRUE(HasOutput(session.Run({{"x", Counting(2, 3)}, {"n", Number(4)}}),
                        Floats({2, 6}, {0, 0, 1, 0, 1, 2, 3, 3, 4, 3, 4, 5})));
  EXPECT_TRUE(IsRejected(session.Run({{"x", Counting(2, 3)}, {"n", Number(0)}}),
                         "node \"y\" (ConcatFromSequence): the sequence is empty"));
}

TEST_P(AnswerTest, ItemsThatDoNotStackFailTheRun) {
  const Session session = Open(Load(R"((float[1] x, int64 n) => (y) {
    empty = SequenceEmpty()
    list, unused = Loop(n, "", empty, x) <body = b (i, c, before, v) => (c, after, grown) {
      grown = Concat<axis = 0>(v, x)
      after = SequenceInsert(before, v) }>
    y = ConcatFromSequence<axis = 0, new_axis = 1>(list) })"));
  const Tensor x = Floats({1}, {7});
  EXPECT_TRUE(HasOutput(session.Run({{"x", x}, {"n", Number(1)}}), Floats({1, 1}, {7})));
  EXPECT_TRUE(IsRejected(session.Run({{"x", x}, {"n", Number(2)}}),
                         "cannot join an item of [2] along axis 0 to one of [1]"));
}

// out = [x[:, 0]]; for column in x.unbind(1): if column.sum() > limit: out.append(column + out[-1])
TEST_P(AnswerTest, ALoopUnbindsAndAppendsInABranch) {
  const Session session = Open(Load(R"((float[2, n] x, float limit) => (y)
    <int64 one = {1}, int64 first = {0}, int64 last = {-1}> {
    columns = SplitToSequence<axis = 1, keepdims = 0>(x, one)
    head = SequenceAt(columns, first)
    start = SequenceConstruct(head)
    count = SequenceLength(columns)
    list = Loop(count, "", start) <body = b (i, c, before) => (c, after) {
      column = SequenceAt(columns, i)
      sum = ReduceSum<keepdims = 0>(column)
      is_large = Greater(sum, limit)
      after = If(is_large) <
        then_branch = t () => (longer) {
          previous = SequenceAt(before, last)
          item = Add(column, previous)
          longer = SequenceInsert(before, item) },
        else_branch = e () => (same) { same = Identity(before) }> }>
    y = ConcatFromSequence<axis = 0, new_axis = 1>(list) })"));
  EXPECT_TRUE(HasOutput(session.Run({{"x", Counting(2, 3)}, {"limit", Floats({}, {4})}}),
                        Floats({3, 2}, {0, 3, 1, 7, 3, 12})));
  EXPECT_TRUE(HasOutput(session.Run({{"x", Counting(2, 4)}, {"limit", Floats({}, {99})}}),
                        Floats({1, 2}, {0, 4})));
}

// Were the replaced items kept, they would pass the limit.
TEST_P(AnswerTest, AnItemThatIsReplacedGivesUpItsMemory) {
  const Session session = Open(Load(R"((float[1, 1024] x, int64 n) => (y)
    <int64 two = {2}, float one = {1}> {
    start = SequenceConstruct(x, x)
    list = Loop(n, "", start) <body = b (i, c, before) => (c, after) {
      at = Mod(i, two)
      old = SequenceAt(before, at)
      item = Add(old, one)
      rest = SequenceErase(before, at)
      after = SequenceInsert(rest, item, at) }>
    both = ConcatFromSequence<axis = 0>(list)
    axes = Constant<value_ints = [1]>()
    y = ReduceMin<keepdims = 0>(both, axes) })"),
                               {.memory_limit = 64 << 10});
  EXPECT_TRUE(
      HasOutput(session.Run({{"x", Counting(1, 1024)}, {"n", Number(51)}}), Floats({2}, {26, 25})));
}

TEST_P(AnswerTest, ShapesMayChooseBetweenLists) {
  const Session session = Open(Load(R"((float[n, 1] x) => (y) <int64 one = {1}> {
    minus = Neg(x)
    a = SequenceConstruct(x, minus) b = SequenceConstruct(x)
    size = Size(x) is_long = Greater(size, one)
    list = If(is_long) <then_branch = t () => (p) { p = Identity(a) },
                        else_branch = e () => (q) { q = Identity(b) }>
    y = ConcatFromSequence<axis = 0>(list) })"));
  EXPECT_TRUE(
      HasOutput(session.Run({{"x", Floats({2, 1}, {1, 2})}}), Floats({4, 1}, {1, 2, -1, -2})));
  EXPECT_TRUE(HasOutput(session.Run({{"x", Floats({1, 1}, {3})}}), Floats({1, 1}, {3})));
}

TEST_P(AnswerTest, SequenceMapPairsItemsAndSharesTensors) {
  const Session session = Open(Load(R"((float[n, 1] x, float[m, 1] z, float w) => (y, sizes)
    <int64 two = {2}> {
    a = SplitToSequence(x, two) b = SplitToSequence(z, two)
    sums, shapes = SequenceMap(a, w, b) <body = f (u, scale, v) => (sum, shape) {
      scaled = Mul(u, scale) sum = Add(scaled, v) shape = Shape(u) }>
    y = ConcatFromSequence<axis = 0>(sums)
    sizes = ConcatFromSequence<axis = 0>(shapes) })"));
  const Tensor w = Floats({}, {10});
  EXPECT_TRUE(SameBits(Must(session.Run({{"x", Counting(3, 1)}, {"z", Counting(3, 1)}, {"w", w}})),
                       {{"y", Floats({3, 1}, {0, 11, 22})}, {"sizes", Int64s({4}, {2, 1, 1, 1})}}));
  EXPECT_TRUE(IsRejected(session.Run({{"x", Counting(2, 1)}, {"z", Counting(4, 1)}, {"w", w}}),
                         "node \"sums\""));
}

// h = None; for row in x: h = row if h is None else h * h + row
TEST_P(AnswerTest, ALoopCarriesAnOptionalValue) {
  const Session session = Open(Load(R"((float[n, 1] x) => (y) {
    none = Optional<type = float[1]>()
    n = Size(x)
    last = Loop(n, "", none) <body = b (i, c, h) => (c, next) {
      row = Gather(x, i)
      has = OptionalHasElement(h)
      value = If(has) <
        then_branch = t () => (sum) { v = OptionalGetElement(h) w = Mul(v, v) sum = Add(w, row) },
        else_branch = e () => (row) {}>
      next = Optional(value) }>
    y = OptionalGetElement(last) })"));
  EXPECT_TRUE(HasOutput(session.Run({{"x", Floats({3, 1}, {2, 1, 3})}}), Floats({1}, {28})));
  EXPECT_TRUE(IsRejected(session.Run({{"x", Counting(0, 1)}}), "the optional value is empty"));
}

TEST_P(AnswerTest, AnOptionalValueMayHoldASequence) {
  const Session session = Open(Load(R"((bool c, float[1] x) => (y) {
    list = SequenceConstruct(x, x)
    maybe = If(c) <then_branch = t () => (some) { some = Optional(list) },
                   else_branch = e () => (none) { none = Optional<type = seq(float[1])>() }>
    has = OptionalHasElement(maybe)
    y = If(has) <
      then_branch = u () => (p) { l = OptionalGetElement(maybe) p = ConcatFromSequence<axis = 0>(l) },
      else_branch = v () => (q) { q = OptionalGetElement(x) }> })"));
  const Tensor x = Floats({1}, {5});
  EXPECT_TRUE(HasOutput(session.Run({{"c", Truth(true)}, {"x", x}}), Floats({2}, {5, 5})));
  EXPECT_TRUE(HasOutput(session.Run({{"c", Truth(false)}, {"x", x}}), x));
}

TEST_P(AnswerTest, AnOptionalInputIsThereUnlessARunSaysOtherwise) {
  const Graph graph = Load(R"((float[1] x, optional(float[1]) m) => (y) {
    has = OptionalHasElement(m)
    y = If(has) <then_branch = t () => (p) { v = OptionalGetElement(m) p = Add(x, v) },
                 else_branch = e () => (x) {}> })");
  TensorMap inputs = {{"x", Floats({1}, {1})}, {"m", Floats({1}, {2})}};
  EXPECT_TRUE(HasOutput(Open(graph).Run(inputs), Floats({1}, {3})));
  EXPECT_TRUE(Succeeds(Open(graph).PlanForShapes({{"x", {1}}, {"m", {1}}})));
  const Session session = Open(graph, {.overrides = {"m.has_value"}});
  for (const bool has_value : {false, true}) {
    inputs.Set("m.has_value", Truth(has_value));
    EXPECT_TRUE(HasOutput(session.Run(inputs), Floats({1}, {has_value ? 3.0F : 1.0F})));
  }
}

TEST_P(AnswerTest, AMisusedListFailsTheLoad) {
  const std::pair<const char*, const char*> cases[] = {
      {"y = Neg(s)", "node \"y\" (Neg): input \"s\" is sequence of float32, but must be a tensor"},
      {"y = SequenceLength(x)", "input \"x\" is float32, but must be a sequence"},
      {"t = SequenceInsert(s, two) y = SequenceLength(t)", "is int64, but must be float32"},
      {"t = SequenceConstruct(s) y = SequenceLength(t)", "but must be a tensor"},
      {"y = SequenceAt(s, two)", "position 2 is out of range for a sequence of 2"},
      {"t = SequenceEmpty() y = SequenceAt(t, two)", "the sequence is empty"},
      {"o = Optional<type = float[1]>() y = OptionalGetElement(o)", "the optional value is empty"},
      {"o = Optional<type = 1000>() y = OptionalHasElement(o)", "attribute \"type\""},
      {"y = Loop(two, \"\") <body = b (i, c) => (c, s) {}>", "cannot stack sequence of float32"},
      {"y = If(k) <then_branch = t () => (s) {}, else_branch = e () => (x) {}>",
       "sequence of float32 [2, 3] in one branch and float32 [3] in the other"},
      {"y = Identity(s)", "output \"y\" is sequence of float32, but a model's outputs must be"},
  };
  for (const auto& [nodes, error] : cases) {
    const StatusOr<Graph> graph = ParseOnnx(fixtures::ModelBytes(
        absl::StrCat("(float[3] x, bool k) => (y) <int64 two = {2}> { s = SequenceConstruct(x, x) ",
                     nodes, "}")));
    EXPECT_THAT(std::string(graph.status().message()), testing::HasSubstr(error)) << nodes;
  }
}

TEST_P(AnswerTest, ListsRunOnSeveralRanks) {
  const auto create = [](std::string_view position) {
    return Session::Create(
        Must(ParseOnnx(fixtures::ModelBytes(absl::StrCat(
            "(float[n, 4] x, int64 at) => (y) <int64 one = {1}, int64 two = {2}> {",
            "parts = SplitToSequence<axis = 1>(x, two) y = SequenceAt(parts, ", position, ") }")))),
        {.devices = "cpu:0,cpu:1", .parallel = Parallel::kData});
  };
  EXPECT_TRUE(HasOutput(Must(create("one")).Run({{"x", Counting(2, 4)}, {"at", Number(0)}}),
                        Floats({2, 2}, {2, 3, 6, 7})));
  EXPECT_TRUE(HasOutput(Must(create("at")).Run({{"x", Counting(2, 4)}, {"at", Number(0)}}),
                        Floats({2, 2}, {0, 1, 4, 5})));
}

}  // namespace
}  // namespace braid::test
