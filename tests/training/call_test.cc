// A graph that a builder takes in.

#include <map>
#include <string>

#include "braid/braid.h"
#include "gmock/gmock.h"
#include "tests/onnx/fixtures.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using testing::ElementsAre;

Graph Backbone() {
  return Must(ParseOnnx(fixtures::ModelBytes(R"(
      (float[n, 2] x) => (y) <float[2, 2] w = {1, 2, 3, -4}, float half = {0.5}> {
        a = MatMul(x, w) y = Mul(a, half) })")));
}

TensorMap RunOnCpu(const Graph& graph, const TensorMap& inputs) {
  return Must(Must(Session::Create(graph, {.devices = "cpu"})).Run(inputs));
}

TEST(CallTest, AHeadAndALossTrainWithTheModelsWeights) {
  GraphBuilder g;
  const Value y = g.Mul(g.Call(Backbone())["y"], g.Weight("gain", Floats({}, {2})));
  const Value z = g.Add(y, g.Weight("offsets", Floats({2}, {0, 2000})));
  g.Output("z", z);
  g.Output("loss", g.Op("ReduceSum", {z}));
  Trainer trainer = Must(Trainer::Create(
      Must(g.Build()), {.optimizer = Sgd{}, .learning_rate = 0.25, .session = {.devices = "cpu"}}));
  const TensorMap batch = {{"x", Floats({1, 2}, {1, 2})}};
  EXPECT_EQ(Must(trainer.Step(batch)).loss, 2001);

  const std::string path = fixtures::NewFolder() / "model.onnx";
  ASSERT_TRUE(Succeeds(SaveOnnx(Must(trainer.Trained({"z"})), path)));
  const TensorMap weights = Weights(Must(LoadOnnx(path)));
  EXPECT_THAT(ToVector(weights["w"]), ElementsAre(0.75, 1.75, 2.5, -4.5));
  EXPECT_THAT(ToVector(weights["half"]), ElementsAre(0.5));
  EXPECT_THAT(ToVector(weights["gain"]), ElementsAre(1.875));
  EXPECT_THAT(ToVector(weights["offsets"]), ElementsAre(-0.25, 1999.75));
}

TEST(CallTest, CallsWithOnePrefixShareTheirWeights) {
  const Graph backbone = Backbone();
  GraphBuilder g;
  const Value twice = g.Call(backbone, {{"x", g.Call(backbone)["y"]}})["y"];
  g.Output("twice", twice);
  g.Output("loss", g.Op("ReduceSum", {g.Add(twice, g.Call(backbone, {}, "other/")["y"])}));
  const TensorMap outputs = RunOnCpu(Must(Differentiate(Must(g.Build()), "loss", {"w", "other/w"})),
                                     {{"x", Floats({1, 2}, {2, 0})}});
  EXPECT_THAT(ToVector(outputs["twice"]), ElementsAre(3.5, -3));
  EXPECT_THAT(ToVector(outputs["grad/w"]), ElementsAre(2, 0, 1, 1));
  EXPECT_THAT(ToVector(outputs["grad/other/w"]), ElementsAre(1, 1, 0, 0));
}

TEST(CallTest, BodiesAndStatesComeAlong) {
  GraphBuilder inner;
  const Value total = inner.State("total", Floats({1, 2}, {1, 1}));
  const Value next = inner.If(
      inner.Input("grows", kBool, {}),
      [&] { return std::vector{inner.Call(Backbone(), {{"x", total}})["y"]}; },
      [&] { return std::vector{total}; })[0];
  inner.Assign(total, next);
  inner.Output("next", next);
  GraphBuilder g;
  g.Output("y", g.Add(g.Call(Must(inner.Build()), {}, "inner/")["next"], g.Ints({10})));
  const Session session = Must(Session::Create(Must(g.Build()), {.devices = "cpu"}));
  const auto run = [&](bool grows) {
    return ToVector(
        Must(session.Run({{"grows", Must(Tensor::FromValues<bool>({}, {grows}))}}))["y"]);
  };
  EXPECT_THAT(run(true), ElementsAre(12, 9));
  EXPECT_THAT(run(false), ElementsAre(12, 9));
  EXPECT_THAT(run(true), ElementsAre(9.5, 14));
}

TEST(CallTest, MistakesAreNamed) {
  const auto build = [](const std::string& name, DType type, int64_t width,
                        const std::string& output) {
    GraphBuilder g;
    g.Output("y", g.Call(Backbone(), {{name, g.Input("given", type, {1, width})}})[output]);
    return g.Build();
  };
  EXPECT_TRUE(Succeeds(build("x", kFloat32, 2, "y")));
  EXPECT_TRUE(fixtures::IsInvalid(build("z", kFloat32, 2, "y"), "needs no input \"z\""));
  EXPECT_TRUE(fixtures::IsInvalid(build("x", kInt64, 2, "y"),
                                  "input \"x\" is float32, but is given int64"));
  EXPECT_TRUE(fixtures::IsInvalid(build("x", kFloat32, 3, "y"), "MatMul"));
  EXPECT_TRUE(fixtures::IsInvalid(build("x", kFloat32, 2, "z"), "the value is empty"));
  GraphBuilder g;
  g.Output("y", g.Add(g.Call(Backbone())["y"], g.Call(Backbone())["y"]));
  EXPECT_TRUE(fixtures::IsInvalid(g.Build(), "two weights or inputs are named \"w\""));
}

}  // namespace
}  // namespace braid::test
