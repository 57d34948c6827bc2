// SessionOptions::outputs.

#include <string>
#include <vector>

#include "braid/braid.h"
#include "gmock/gmock.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using testing::ElementsAre;

std::vector<std::string> NamesOf(const std::vector<ValueInfo>& values) {
  std::vector<std::string> names;
  names.reserve(values.size());
  for (const ValueInfo& value : values) names.push_back(value.name);
  return names;
}

// "found" mixes the rows, and "picked" fails for an index out of range.
Graph FourOutputs() {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"n"});
  const Value index = g.Input("index", kInt64, {"m"});
  g.Output("picked", g.Gather(x, index));
  g.Output("negated", g.Op("Neg", {x}));
  g.Output("found", g.Op("NonZero", {x}));
  g.Output("doubled", g.Add(x, x));
  return Must(g.Build());
}

StatusOr<Session> OpenWith(const Graph& graph, SessionOptions options) {
  if (options.devices.empty()) options.devices = "cpu";
  return Session::Create(graph, options);
}

TEST(OutputsTest, OnlyThoseAreComputedAndTheirOrderIsKept) {
  const Session session = Must(OpenWith(FourOutputs(), {.outputs = {"doubled", "negated"}}));
  EXPECT_THAT(NamesOf(session.outputs()), ElementsAre("doubled", "negated"));
  const TensorMap outputs =
      Must(session.Run({{"x", Floats({2}, {1, 2})}, {"index", Int64s({1}, {99})}}));
  ASSERT_EQ(outputs.size(), 2);
  EXPECT_THAT(ToVector(outputs[0]), ElementsAre(2, 4));
  EXPECT_THAT(ToVector(outputs[1]), ElementsAre(-1, -2));
}

TEST(OutputsTest, AnInputThatOnlyOthersNeedMayBeLeftOut) {
  const Session session = Must(OpenWith(FourOutputs(), {.outputs = {"negated"}}));
  EXPECT_THAT(NamesOf(session.inputs()), ElementsAre("x"));
  const Tensor x = Floats({1}, {3});
  EXPECT_THAT(ToVector(Must(session.Run({{"x", x}}))["negated"]), ElementsAre(-3));
  EXPECT_TRUE(Succeeds(session.PlanForShapes({{"x", {2}}})));
  EXPECT_TRUE(Succeeds(session.PlanForShapes({{"x", {3}}, {"index", {1}}})));
  EXPECT_TRUE(Succeeds(session.Warmup({{"x", {1}}, {"index", {1}}}, {{"x", {9}}, {"index", {9}}})));
  EXPECT_TRUE(Fails(session.Run({{"x", x}, {"y", x}}), StatusCode::kInvalidArgument, "no input"));
  EXPECT_TRUE(Fails(session.PlanForShapes({{"index", {1}}, {"x", {2}}, {"y", {2}}}),
                    StatusCode::kInvalidArgument, "no input"));

  const Session segments = Must(OpenWith(FourOutputs(), {.outputs = {"found"}}));
  EXPECT_EQ(Must(segments.Run({{"x", x}, {"index", Int64s({1}, {99})}}))["found"].size(), 1);
}

TEST(OutputsTest, WhatOnlyOthersNeedDoesNotKeepAModelFromItsRanks) {
  const Session session = Must(
      OpenWith(FourOutputs(),
               {.devices = "cpu:0,cpu:1", .parallel = Parallel::kData, .outputs = {"doubled"}}));
  const TensorMap outputs =
      Must(session.Run({{"x", Floats({3}, {1, 2, 3})}, {"index", Int64s({1}, {99})}}));
  EXPECT_THAT(ToVector(outputs["doubled"]), ElementsAre(2, 4, 6));
}

TEST(OutputsTest, KeptValuesFollowAndStateIsStillAssigned) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {1});
  const Value total = g.State("total", Floats({1}, {0}));
  g.Assign(total, g.Add(total, g.Input("step", kFloat32, {1})));
  g.Output("negated", g.Op("Neg", {x}));
  g.Output("seen", g.Mul(total, x));
  const Session session =
      Must(OpenWith(Must(g.Build()), {.keep = {"negated", "seen"}, .outputs = {"seen", "seen"}}));
  EXPECT_THAT(NamesOf(session.outputs()), ElementsAre("seen", "negated"));
  const TensorMap inputs = {{"x", Floats({1}, {2})}, {"step", Floats({1}, {5})}};
  EXPECT_THAT(ToVector(Must(session.Run(inputs))["seen"]), ElementsAre(0));
  EXPECT_THAT(ToVector(Must(session.Run(inputs))["seen"]), ElementsAre(10));
}

TEST(OutputsTest, BadOptionsAreNamed) {
  const auto fails = [](const SessionOptions& options, std::string_view text) {
    return Fails(OpenWith(FourOutputs(), options), StatusCode::kInvalidArgument, text);
  };
  EXPECT_TRUE(fails({.outputs = {"dubled"}}, R"(did you mean "doubled"?)"));
  EXPECT_TRUE(fails({.outputs = {"x"}}, "use keep"));
  EXPECT_TRUE(fails({.cache_limit = -1}, "the cache limit is negative"));
}

}  // namespace
}  // namespace braid::test
