// Shapes that a model states and does not mean: a name on axes of different sizes, and a body
// that its inputs do not fit.

#include <string>
#include <vector>

#include "tests/answers/fixture.h"

namespace braid::test {
namespace {

using testing::ElementsAre;

constexpr char kSharedName[] = R"((float[n, n] a, float[n] b) => (y, same) {
  y = Add(a, b) rows = Shape<end = 1>(a) length = Shape(b) same = Equal(rows, length) })";

TEST_P(AnswerTest, ANameInALoadedModelIsOnlyAHint) {
  const Graph graph = Load(kSharedName);
  EXPECT_EQ(graph.outputs()[0].ShapeText(), "[n, n]");
  const Session session = Open(graph);
  const auto run = [&](const Tensor& a, const Tensor& b) {
    const TensorMap outputs = Must(session.Run({{"a", a}, {"b", b}}));
    return std::pair(ToVector(outputs["y"]), outputs["same"].values<bool>()[0]);
  };
  const Tensor square = Floats({2, 2}, {1, 2, 3, 4});
  const Tensor two = Floats({2}, {10, 20});
  using Result = std::pair<std::vector<float>, bool>;
  for (int again = 0; again < 2; ++again) {
    EXPECT_EQ(run(square, two), Result({11, 22, 13, 24}, true));
    EXPECT_EQ(run(square, Floats({1}, {10})), Result({11, 12, 13, 14}, false));
    EXPECT_EQ(run(Floats({1, 2}, {1, 2}), two), Result({11, 22}, false));
    EXPECT_EQ(run(Floats({2, 1}, {1, 2}), two), Result({11, 21, 12, 22}, true));
  }
  EXPECT_TRUE(Fails(session.Run({{"a", square}, {"b", Floats({3}, {1, 2, 3})}}),
                    StatusCode::kInvalidArgument, "do not broadcast"));
}

TEST_P(AnswerTest, CallsThatTakeShapesTreatNamesAsHintsToo) {
  const Graph graph = Load(kSharedName);
  const ShapeMap uneven = {{"a", {5, 3}}, {"b", {3}}};
  const std::vector<ValueInfo> values = Must(graph.Infer(uneven)).values;
  EXPECT_EQ(std::ranges::find(values, "y", &ValueInfo::name)->ShapeText(), "[5, 3]");
  const Session session = Open(graph);
  EXPECT_EQ(Must(session.PlanForShapes(uneven)).outputs()[0].ShapeText(), "[5, 3]");
  ASSERT_TRUE(Succeeds(session.Warmup({{"a", {1, 2}}, {"b", {2}}}, {{"a", {8, 4}}, {"b", {4}}})));
  const int64_t plans = session.plans_built();
  for (int64_t rows : {4, 7}) {
    EXPECT_TRUE(
        Succeeds(session.Run({{"a", RandomFloats({rows, 4}, 1)}, {"b", RandomFloats({4}, 2)}})));
  }
  EXPECT_EQ(session.plans_built(), plans);
}

TEST_P(AnswerTest, WeightsMayNeedDifferentExtentsUnderOneName) {
  const Graph graph = Load(R"((float[n] a, float[n] b, float[n] c) => (y)
      <float[2] u = {1, 2}, float[3] v = {1, 1, 1}> {
    p = MatMul(a, u) q = MatMul(b, v) s = Add(p, q) y = Mul(s, c) })");
  const TensorMap inputs = {
      {"a", Floats({2}, {1, 1})}, {"b", Floats({3}, {1, 2, 3})}, {"c", Floats({1}, {2})}};
  EXPECT_THAT(ToVector(Must(Open(graph).Run(inputs))["y"]), ElementsAre(18));
}

TEST_P(AnswerTest, AGradientIsSummedWhereANameHidesABroadcast) {
  const Graph graph = Load(R"((float[n] a, float[n] b) => (loss) <float[1] w = {2}> {
    c = Mul(b, w) p = Mul(a, c) loss = ReduceSum<keepdims = 0>(p) })");
  const TensorMap inputs = {{"a", Floats({3}, {1, 2, 3})}, {"b", Floats({1}, {5})}};
  const TensorMap outputs = Must(Open(Must(Differentiate(graph, "loss", {"b", "w"}))).Run(inputs));
  EXPECT_THAT(ToVector(outputs["grad/b"]), ElementsAre(12));
  EXPECT_THAT(ToVector(outputs["grad/w"]), ElementsAre(30));

  // Steps with and without equal extents train the same weight.
  Trainer trainer = Must(Trainer::Create(graph, {.weights = {"w"},
                                                 .optimizer = Sgd{},
                                                 .learning_rate = 0.5,
                                                 .session = {.devices = Device()}}));
  EXPECT_EQ(Must(trainer.Step(inputs)).loss, 60);
  EXPECT_EQ(Must(trainer.Step({{"a", Floats({1}, {1})}, {"b", Floats({1}, {1})}})).loss, -13);
}

TEST_P(AnswerTest, ABuiltGraphsSymbolsAreBinding) {
  GraphBuilder g;
  g.Output("y", g.Add(g.Input("a", kFloat32, {"n"}), g.Input("b", kFloat32, {"n"})));
  EXPECT_TRUE(
      Fails(Open(Must(g.Build())).Run({{"a", Floats({2}, {1, 2})}, {"b", Floats({1}, {1})}}),
            StatusCode::kInvalidArgument, "but must be [n]"));
}

TEST_P(AnswerTest, ImpossibleShapesFailOnlyTheRunThatReachesThem) {
  const std::string sound = "s () => (q) { q = Neg(x) }";
  const std::string impossible[] = {
      "b () => (p) { p = MatMul(x, x) }",
      "b () => (p) <int64[1] five = {5}> { p = Reshape(x, five) }",
      "b () => (p) <float[2] u = {1, 2}, float[3] v = {1, 2, 3}> { p = Add(u, v) }",
      R"(b () => (p) { t = Softmax<axis = 4>(x)
                       p = Scan(t) <num_scan_inputs = 1, body = g (r) => (r) {}> })",
      R"(b () => (p) { p = Loop("", "", x) <body = g (i, k, v) => (k, w) { w = MatMul(v, x) }> })",
      R"(b () => (p) { p = If(c) <then_branch = t () => (u) { u = MatMul(x, x) },
                                  else_branch = e () => (v) { v = MatMul(x, x) }> })",
  };
  const auto inputs = [](bool c) {
    return TensorMap{{"c", Must(Tensor::FromValues<bool>({}, {c}))}, {"x", Floats({1, 2}, {1, 2})}};
  };
  for (const std::string& body : impossible) {
    for (const bool first : {true, false}) {
      SCOPED_TRACE(body);
      const Session session =
          Open(Load("(bool c, float[1, 2] x) => (y) { y = If(c) <then_branch = " +
                    (first ? body : sound) + ", else_branch = " + (first ? sound : body) + "> }"));
      EXPECT_TRUE(Fails(session.Run(inputs(first)), StatusCode::kInvalidArgument, "node \""));
      EXPECT_THAT(ToVector(Must(session.Run(inputs(!first)))["y"]), ElementsAre(-1, -2));
    }
  }
}

// ONNX Script writes a `break` in a `for` this way, and ONNX Runtime stops.
TEST_P(AnswerTest, ALoopWithNoFirstConditionHeedsItsBodys) {
  for (const std::string limit : {"nine", "\"\""}) {
    const Graph graph = Load("(int64 last) => (y) <int64 nine = {9}> { y = Loop(" + limit +
                             ", \"\") <body = g (i, c) => (more, i) { more = Less(i, last) }> }");
    EXPECT_EQ(graph.outputs()[0].ShapeText(), "[?]");
    const TensorMap outputs = Must(Open(graph).Run({{"last", Int64s({}, {2})}}));
    EXPECT_THAT(outputs["y"].values<int64_t>(), ElementsAre(0, 1, 2));
  }
}

TEST_P(AnswerTest, ImpossibleShapesFailOnlyALoopThatIterates) {
  const std::string body = "<body = g (i, c, v) => (c, w) { w = MatMul(v, x) }>";
  for (const std::string& nodes :
       {"n = Size(s) y = Loop(n, \"\", x) " + body,
        "n = Size(s) any = Cast<to = 9>(n) y = Loop(\"\", any, x) " + body,
        std::string(
            "y = Scan(x, s) <num_scan_inputs = 1, body = g (v, e) => (w) { w = MatMul(v, x) }>")}) {
    SCOPED_TRACE(nodes);
    const Graph graph = Load("(float[1, 2] x, float[k] s) => (y) {" + nodes + "}");
    EXPECT_TRUE(Succeeds(graph.Infer({{"s", {0}}})));
    const Session session = Open(graph);
    const Tensor x = Floats({1, 2}, {1, 2});
    EXPECT_THAT(ToVector(Must(session.Run({{"x", x}, {"s", Floats({0}, {})}}))["y"]),
                ElementsAre(1, 2));
    EXPECT_TRUE(Fails(session.Run({{"x", x}, {"s", Floats({1}, {0})}}),
                      StatusCode::kInvalidArgument, "inner dimensions differ"));
  }
}

}  // namespace
}  // namespace braid::test
