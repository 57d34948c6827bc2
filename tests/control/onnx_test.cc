// Control flow as ONNX writes it, and what inference makes of it.

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "braid/braid.h"
#include "gmock/gmock.h"
#include "tests/onnx/fixtures.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using testing::ElementsAre;
using testing::IsSupersetOf;

StatusOr<Graph> Load(const std::string& text, int opset = 21) {
  return ParseOnnx(fixtures::ModelBytes(text, opset));
}

TensorMap RunOnce(const StatusOr<Graph>& graph, const TensorMap& inputs,
                  SessionOptions options = {}) {
  options.devices = "cpu";
  return Must(Must(Session::Create(Must(graph), options)).Run(inputs));
}

// Such as "y [n, 2]", for every value.
std::vector<std::string> Shapes(const StatusOr<Graph>& graph) {
  std::vector<std::string> shapes;
  for (const ValueInfo& value : Must(Must(graph).Infer()).values) {
    shapes.push_back(value.name + " " + value.ShapeText());
  }
  return shapes;
}

testing::AssertionResult IsInvalid(const StatusOr<Graph>& graph, std::string_view text) {
  return Fails(graph, StatusCode::kInvalidArgument, text);
}

TEST(ControlInferenceTest, BranchesKeepWhatTheyAgreeOn) {
  const auto graph = Load(R"((bool c, float[n, 2] x) => (y, z) {
    y, z = If(c) <then_branch = a () => (p, q) { p = Concat<axis = 1>(x, x) q = Flatten<axis = 0>(x) },
                  else_branch = b () => (r, s) { r = Neg(x) s = ReduceSum<keepdims = 0>(x) }> })");
  EXPECT_THAT(Shapes(graph),
              IsSupersetOf({"y [n, ?]", "z [...]", "p [n, 4]", "q [1, 2*n]", "s []"}));
  std::vector<std::string> ops;
  for (const NodeInfo& node : Must(graph->Infer()).nodes) ops.push_back(node.op);
  EXPECT_THAT(ops, ElementsAre("If", "Concat", "Flatten", "Neg", "ReduceSum"));
}

TEST(ControlInferenceTest, WhatABranchAssumesStaysInside) {
  const auto graph = Load(R"((bool c, float[n] x) => (y) <float[3] w = {1, 1, 1}> {
    y = If(c) <then_branch = a () => (p) { p = MatMul(x, w) },
               else_branch = b () => (q) { q = ReduceMax<keepdims = 0>(x) }> })");
  const auto inputs = [](bool c) {
    return TensorMap{{"c", Must(Tensor::FromValues<bool>({}, {c}))}, {"x", Floats({2}, {4, 5})}};
  };
  EXPECT_EQ(Must(graph).inputs()[1].ShapeText(), "[n]");
  EXPECT_THAT(ToVector(RunOnce(graph, inputs(false))["y"]), ElementsAre(5));
  EXPECT_TRUE(Fails(Must(Session::Create(*graph, {.devices = "cpu"})).Run(inputs(true)),
                    StatusCode::kInvalidArgument, "[2]"));
}

TEST(ControlInferenceTest, AContradictionFailsTheLoadWhereItMustRun) {
  const std::string head =
      "(bool c, float[2, 3] x) => (y) <bool no = {0}, bool yes = {1}, int64 five = {5}> {";
  const std::string bad = "a () => (p) { p = MatMul(x, x) }";
  const std::string branches =
      "<then_branch = " + bad + ", else_branch = b () => (q) { q = Neg(x) }> }";
  const std::string fault = "node \"p\" (MatMul): inner dimensions differ: [2, 3] x [2, 3]";
  EXPECT_TRUE(IsInvalid(Load(head + "y = If(yes)" + branches), "then branch: " + fault));
  EXPECT_TRUE(IsInvalid(
      Load(head + "y = If(c) <then_branch = " + bad + ", else_branch = " + bad + "> }"), fault));
  EXPECT_TRUE(IsInvalid(
      Load(head + "y = Loop(five, yes) <body = b (i, k) => (k, p) { p = MatMul(x, x) }> }"),
      fault));
  for (const char* node : {"y = If(no)", "y = If(c)", "n = Size(x) k = Less(n, five) y = If(k)"}) {
    EXPECT_THAT(Shapes(Load(absl::StrCat(head, node, branches))), IsSupersetOf({"y [2, 3]"}));
  }
}

TEST(ControlInferenceTest, ABranchThatShapesRuleOutIsNeverRewritten) {
  const auto graph = Load(R"((float[2, 3] x) => (y) <int64 four = {4}, int64 zero = {0}> {
    n = Size(x) rest = Mod(n, four) fits = Equal(rest, zero) odd = Not(fits)
    y = If(odd) <then_branch = a () => (q) { q = Neg(x) },
      else_branch = b () => (s) { p = MatMul(x, x) s = Scan(p) <num_scan_inputs = 1, body = c (u) => (u) {}> }> })");
  EXPECT_THAT(ToVector(RunOnce(graph, {{"x", Floats({2, 3}, {1, 2, 3, 4, 5, 6})}})["y"]),
              ElementsAre(-1, -2, -3, -4, -5, -6));
}

TEST(ControlInferenceTest, CarriedShapesReachAFixedPoint) {
  // The growth of `a` reaches `b` in the second iteration, and `d` in the third.
  const auto graph = Load(R"((float[n, 2] x) => (p, q, r, s, t) <int64 trips = {5}> {
    p, q, r, s, t = Loop(trips, "", x, x, x, x) <body = b (i, c, a, b, d, e) => (c, grown, a, b, same, i) {
      grown = Concat<axis = 1>(a, x) same = Neg(e) }> })");
  EXPECT_THAT(Shapes(graph), IsSupersetOf({"p [n, ?]", "q [n, ?]", "r [n, ?]", "s [n, 2]", "t [5]",
                                           "same [n, 2]"}));
  const TensorMap outputs = RunOnce(graph, {{"x", Floats({1, 2}, {1, 2})}});
  EXPECT_THAT(outputs["r"].shape(), ElementsAre(1, 8));
  EXPECT_THAT(outputs["t"].values<int64_t>(), ElementsAre(0, 1, 2, 3, 4));
}

TEST(ControlInferenceTest, MalformedBodiesAreNamed) {
  const std::string head = "(bool c, float[2] x, float[3] z) => (y) {";
  const auto branches = [&](const std::string& then_branch) {
    return Load(head + "y = If(c) <then_branch = a " + then_branch +
                ", else_branch = b () => (x) {}> }");
  };
  EXPECT_TRUE(
      IsInvalid(branches("() => (c) {}"), "bool [] in one branch and float32 [2] in the other"));
  EXPECT_TRUE(IsInvalid(branches("() => (x, x) {}"), "a body has 2 outputs, but must have 1"));
  EXPECT_TRUE(IsInvalid(branches("(u) => (u) {}"), "a body takes 1 inputs, but is given 0"));
  EXPECT_TRUE(IsInvalid(branches("() => (p) { p = Neg(lost) }"), "\"lost\" is not defined"));
  EXPECT_TRUE(IsInvalid(branches("() => (p) { p = Neg(y) }"), "cycle"));
  EXPECT_TRUE(IsInvalid(branches("() => (p) { p = Add(x, c) }"), "input types differ"));
  EXPECT_TRUE(IsInvalid(branches("() => (p) { p = Neg<k = 1>(x) }"), "has no attribute"));
  EXPECT_TRUE(IsInvalid(Load(head + "y = If(c) }"), "\"then_branch\" is required"));
  EXPECT_TRUE(IsInvalid(Load(head + R"(y = Loop("", c, x) <body = b (i, k, v) => (k, i) {}> })"),
                        "starts as float32 [2], but comes back as int64 []"));
  EXPECT_TRUE(IsInvalid(Load(head + R"(y = Loop("", c, x) <body = b (i, k, v) => (v, v) {}> })"),
                        "must be one bool"));
  EXPECT_TRUE(
      IsInvalid(Load(head + "y = Scan(x, z) <num_scan_inputs = 2, body = b (u, v) => (u) {}> }"),
                "differ in length: [2] and [3]"));
}

TEST(ControlImportTest, ScanTakesAnyAxisAndDirection) {
  const auto graph = Load(R"((float[2] s, float[2, n] x) => (total, sums, seen) {
    total, sums, seen = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1],
      scan_output_axes = [1, 0], scan_output_directions = [1, 0],
      body = b (sum, column) => (next, next, column) { next = Add(sum, column) }> })");
  EXPECT_THAT(Shapes(graph), IsSupersetOf({"sums [2, n]", "seen [n, 2]", "column [2]"}));
  const Tensor zeros = Floats({2}, {0, 0});
  EXPECT_TRUE(SameBits(RunOnce(graph, {{"s", zeros}, {"x", Floats({2, 3}, {1, 2, 3, 10, 20, 30})}}),
                       {{"total", Floats({2}, {6, 60})},
                        {"sums", Floats({2, 3}, {6, 5, 3, 60, 50, 30})},
                        {"seen", Floats({3, 2}, {3, 30, 2, 20, 1, 10})}}));
  EXPECT_THAT(RunOnce(graph, {{"s", zeros}, {"x", Floats({2, 0}, {})}})["sums"].shape(),
              ElementsAre(2, 0));
}

TEST(ControlImportTest, BodiesAreUpgradedAndMayDeclareTheIndexAsAList) {
  const auto graph = Load(R"((double[1] x) => (y, z) <int64 trips = {3}> {
    y, z = Loop(trips, "", x) <body = b (int64[1] i, bool[1] c, v) => (c, next, i) {
      twice = Add(v, v) next = Clip<max = 5.0>(twice) }> })",
                          10);
  const TensorMap outputs = RunOnce(graph, {{"x", Must(Tensor::FromValues<double>({1}, {1}))}});
  EXPECT_THAT(outputs["y"].values<double>(), ElementsAre(5));
  EXPECT_THAT(outputs["z"].shape(), ElementsAre(3, 1));
}

TEST(ControlImportTest, ABodySeesAnOverriddenDefault) {
  const auto graph = Load(R"((float[1] x, float[1] w) => (y) <float[1] w = {2}, int64 trips = {2}> {
    y = Loop(trips, "", x) <body = b (i, c, v) => (c, next) { next = Mul(v, w) }> })");
  const Tensor one = Floats({1}, {1});
  EXPECT_THAT(ToVector(RunOnce(graph, {{"x", one}})["y"]), ElementsAre(4));
  EXPECT_THAT(
      ToVector(RunOnce(graph, {{"x", one}, {"w", Floats({1}, {3})}}, {.overrides = {"w"}})["y"]),
      ElementsAre(9));
}

TEST(ControlImportTest, ABodyInAFunctionHidesNothingThatTheCallPasses) {
  const auto graph = Load(R"((float[1] x) => (y) { y = local.Grow(x, x) }
    <domain: "local", opset_import: ["" : 21]> Grow (a, w) => (b) {
      trips = Constant<value_int = 3>()
      b = Loop(trips, "", a) <body = g (i, c, a) => (c, next) { next = Add(a, w) }> })");
  EXPECT_THAT(ToVector(RunOnce(graph, {{"x", Floats({1}, {1})}})["y"]), ElementsAre(4));
}

}  // namespace
}  // namespace braid::test
