// Casting and moving the storage types, and the operators that refuse them.

#include <cmath>
#include <string>
#include <utility>

#include "tests/storage/reference.h"

namespace braid::test {
namespace {

Tensor ListOf(DType dtype, const Numbers& numbers) {
  return TensorOf(dtype, {std::ssize(numbers)}, numbers);
}

Numbers AfterCast(const Tensor& x, DType to, Attributes attributes = {}) {
  attributes["to"] = int64_t{to};
  return NumbersIn(ResultOfNode("Cast", {x}, attributes));
}

TEST(StorageCastTest, EveryCodeWidensExactly) {
  for (const DType dtype : kStorageTypes) {
    const Numbers numbers = NumbersByCode(dtype);
    for (const bool is_folded : {false, true}) {
      const Tensor y = ResultOfNode("Cast", {ListOf(dtype, numbers)}, {{"to", 1}}, is_folded);
      EXPECT_THAT(NumbersIn(y), AreNumbers(numbers)) << DTypeName(dtype);
    }
  }
}

TEST(StorageCastTest, FloatsRoundToTheNearestAtAndAroundEveryTie) {
  for (const DType dtype : kSmallFloats) {
    Numbers inputs = {NAN, INFINITY, -INFINITY, 1e30, -1e-30};
    const Numbers numbers = NumbersByCode(dtype);
    for (size_t code = 1; code < numbers.size(); ++code) {
      const double step = (numbers[code] - numbers[code - 1]) / 2;
      for (const double tie : {numbers[code] - step, numbers[code], numbers[code] + step}) {
        const auto x = static_cast<float>(tie);
        inputs.insert(inputs.end(), {std::nextafter(x, -INFINITY), x, std::nextafter(x, INFINITY)});
      }
    }
    const Tensor x = ListOf(kFloat32, inputs);
    for (const int saturate : {0, 1}) {
      Numbers wanted = NumbersIn(x);
      for (double& y : wanted) y = NearestNumber(y, dtype, saturate != 0);
      const Attributes attributes = {{"saturate", saturate}};
      EXPECT_THAT(AfterCast(x, dtype, attributes), AreNumbers(wanted)) << DTypeName(dtype);
      EXPECT_THAT(NumbersIn(ResultOfNode("CastLike", {x, ListOf(dtype, {0})}, attributes)),
                  AreNumbers(wanted))
          << DTypeName(dtype);
    }
  }
}

TEST(StorageCastTest, ADoubleRoundsOnce) {
  // As a float32 it is the tie between 1 and 1.125.
  const Tensor x = Must(Tensor::FromValues<double>({1}, {1.0625 + 1e-12}));
  EXPECT_THAT(AfterCast(x, kFloat8E4M3FN), AreNumbers({1.125}));
}

TEST(StorageCastTest, PowersOfTwoHeedTheRoundingMode) {
  constexpr double kLeast = 0x1p-127;
  constexpr double kMost = 0x1p127;
  const Tensor x = ListOf(kFloat32, {1, 1.25, 1.5, kLeast, 0, 1.25 * kMost, INFINITY, NAN});
  const auto rounded = [&](const char* mode, int saturate) {
    return AfterCast(x, kFloat8E8M0, {{"round_mode", mode}, {"saturate", saturate}});
  };
  EXPECT_THAT(rounded("up", 1), AreNumbers({1, 2, 2, kLeast, kLeast, kMost, kMost, NAN}));
  EXPECT_THAT(rounded("down", 1), AreNumbers({1, 1, 1, kLeast, kLeast, kMost, kMost, NAN}));
  EXPECT_THAT(rounded("nearest", 0), AreNumbers({1, 1, 2, kLeast, NAN, NAN, NAN, NAN}));
  EXPECT_TRUE(Fails(GraphOfNode("Cast", {x}, {{"to", 24}, {"round_mode", "even"}}, false),
                    StatusCode::kInvalidArgument, "round_mode"));
}

TEST(StorageCastTest, IntegersWrapAround) {
  const Tensor reals = ListOf(kFloat32, {0.7, 1.5, 2.5, -2.6, 9, NAN, INFINITY});
  EXPECT_THAT(AfterCast(reals, kInt4), AreNumbers({1, 2, 2, -3, -7, 0, 0}));
  EXPECT_THAT(AfterCast(reals, kUInt2), AreNumbers({1, 2, 2, 1, 1, 0, 0}));
  EXPECT_THAT(AfterCast(Int64s({2}, {(int64_t{1} << 60) + 3, -1}), kUInt4), AreNumbers({3, 15}));
  const Tensor small = ListOf(kInt4, {-8, -1, 6});
  EXPECT_THAT(AfterCast(small, kUInt8), AreNumbers({248, 255, 6}));
  EXPECT_THAT(AfterCast(small, kInt2), AreNumbers({0, -1, -2}));
  EXPECT_THAT(AfterCast(small, kFloat4E2M1), AreNumbers({-6, -1, 6}));
}

TEST(StorageCastTest, FloatsBecomeIntegersAndBoolsAsWiderOnesDo) {
  const Tensor x = ListOf(kFloat8E4M3FN, {-1.75, 0.5, 0, 448, NAN});
  EXPECT_THAT(AfterCast(x, kInt8), AreNumbers({-1, 0, 0, 127, 0}));
  const Tensor y = ResultOfNode("Cast", {x}, {{"to", int64_t{kBool}}});
  EXPECT_THAT(y.values<bool>(), testing::ElementsAre(true, true, false, true, true));
}

TEST(StorageCastTest, ACastAmongElementwiseStepsKeepsItsMeaning) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"n"});
  g.Output("y", g.Add(g.Cast(g.Cast(g.Mul(x, x), kFloat4E2M1), kFloat32), x));
  const Session session = OpenOnTestDevice(Must(g.Build()));
  EXPECT_THAT(NumbersIn(Must(session.Run({{"x", Floats({3}, {1.5, 3, -1})}}))["y"]),
              AreNumbers({3.5, 9, 0}));
}

TEST(StorageMoveTest, ElementsMoveAsFloatsDo) {
  std::mt19937 random(1);
  const auto moved = [](const Tensor& tensor) {
    GraphBuilder g;
    Value x = g.Input("x", tensor.dtype(), {"n", 4});
    const Value corner = g.Op("Slice", {g.Reshape(x, {-1}), g.Ints({0}), g.Ints({1})});
    x = g.Concat({g.Transpose(x, {1, 0}), g.Reshape(x, {4, -1})}, 1);
    x = g.Op("Tile", {g.Gather(x, g.Ints({3, -1, 0, 1}), 1), g.Ints({1, 2})});
    x = g.Op("Pad", {x, g.Ints({1, 0, 1, 2}), corner});
    x = g.Op("GatherElements", {x, g.Constant(Int64s({2, 2}, {5, 0, 1, 2}))});
    x = g.Op("ScatterND", {x, g.Constant(Int64s({1, 2}, {1, 0})), corner});
    x = g.Loop(g.Ints({3}), {}, {x}, [&](Value /*index*/, const std::vector<Value>& carried) {
      return GraphBuilder::Iteration{{g.Transpose(carried[0], {1, 0})}, carried};
    })[1];
    g.Output("y", g.Op("Identity", {x}));
    return NumbersIn(Must(OpenOnTestDevice(Must(g.Build())).Run({{"x", tensor}}))["y"]);
  };
  for (const DType dtype : kStorageTypes) {
    const Tensor x = DrawTensor(dtype, {3, 4}, random);
    EXPECT_THAT(moved(x), AreNumbers(moved(TensorOf(kFloat32, {3, 4}, NumbersIn(x)))))
        << DTypeName(dtype);
  }
}

TEST(StorageMoveTest, RanksExchangeThem) {
  GraphBuilder g;
  g.Output("y", g.AllGather(g.Input("x", kInt4, {3})));
  const Session session = Must(Session::Create(Must(g.Build()), {.devices = "cpu:0,cpu:1"}));
  EXPECT_THAT(NumbersIn(Must(session.Run({{"x", ListOf(kInt4, {-8, 7, 1})}}))["y"]),
              AreNumbers({-8, 7, 1, -8, 7, 1}));
}

TEST(StorageMoveTest, OtherOperatorsRefuseThemByName) {
  const std::pair<const char*, size_t> kOperators[] = {
      {"Add", 2},     {"Equal", 2},     {"Max", 2},       {"MatMul", 2},       {"Relu", 1},
      {"NonZero", 1}, {"ReduceMax", 1}, {"ArgMax", 1},    {"Trilu", 1},        {"Unique", 1},
      {"IsNaN", 1},   {"Range", 3},     {"AllReduce", 1}, {"MatMulInteger", 2}};
  const auto is_refused = [](const StatusOr<Graph>& graph, const std::string& op) {
    return Fails(graph, StatusCode::kUnimplemented, "a storage type") &&
           Fails(graph, StatusCode::kUnimplemented, "(" + op + ")");
  };
  const Tensor ids = Int64s({2, 2}, {0, 1, 1, 0});
  for (const DType dtype : kStorageTypes) {
    SCOPED_TRACE(DTypeName(dtype));
    const Tensor x = TensorOf(dtype, {2, 2}, {1, 1, 1, 1});
    for (const auto& [op, inputs] : kOperators) {
      EXPECT_TRUE(is_refused(GraphOfNode(op, std::vector(inputs, x), {}, true), op)) << op;
    }
    EXPECT_TRUE(
        is_refused(GraphOfNode("EyeLike", {ids}, {{"dtype", int64_t{dtype}}}, false), "EyeLike"));
    EXPECT_TRUE(
        is_refused(GraphOfNode("ScatterElements", {x, ids, x}, {{"reduction", "add"}}, false),
                   "ScatterElements"));
    GraphBuilder g;
    g.Output("y", g.Mul(g.Constant(ids), g.Constant(x)));
    EXPECT_TRUE(is_refused(g.Build(), "Mul"));
  }
}

TEST(StorageMoveTest, BitCastTakesWholeBytes) {
  EXPECT_THAT(NumbersIn(ResultOfNode("BitCast", {ListOf(kUInt8, {0x38, 0xc0})}, {{"to", 17}})),
              AreNumbers({1, -2}));
  const Tensor x = ListOf(kInt4, {-1});
  EXPECT_TRUE(Fails(GraphOfNode("BitCast", {x}, {{"to", int64_t{kInt8}}}, false),
                    StatusCode::kInvalidArgument, "differ in size"));
  EXPECT_TRUE(Fails(GraphOfNode("BitCast", {x}, {{"to", int64_t{kUInt4}}}, false),
                    StatusCode::kUnimplemented, "under 8 bits"));
}

}  // namespace
}  // namespace braid::test
