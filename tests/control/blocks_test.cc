// Loops whose iterations run several to a plan, and Ifs that write the model's outputs.

#include <cmath>
#include <vector>

#include "gmock/gmock.h"
#include "tests/control/flow_fixture.h"

namespace braid::test {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;

// Two carried values that change places, and a row of "x" for each iteration.
Graph Recurrence() {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"n", 2});
  const auto body = [&](Value index, const std::vector<Value>& carried) {
    const Value next = g.Tanh(g.Sub(g.Gather(x, index), carried[1]));
    return GraphBuilder::Iteration{.carried = {next, carried[0]}, .stacked = {next, index}};
  };
  const std::vector<Value> out =
      g.Loop(g.Input("trips", kInt64, {}), {},
             {g.Constant(Floats({2}, {1, 2})), g.Constant(Floats({2}, {3, 4}))}, body);
  g.Output("before", out[1]);
  g.Output("all", out[2]);
  g.Output("indices", out[3]);
  return Must(g.Build());
}

TEST_P(FlowTest, AnyNumberOfIterationsFollowsTheRecurrence) {
  const Session session = Open(Recurrence());
  for (const int64_t trips : {1, 7, 8, 9, 16, 29}) {
    const Tensor x = RandomFloats({trips, 2}, trips);
    std::vector<float> states = {3, 4, 1, 2};
    for (const float element : ToVector(x)) states.push_back(std::tanh(element - states.end()[-4]));
    const TensorMap out = Must(session.Run({{"x", x}, {"trips", Int64s({}, {trips})}}));
    EXPECT_THAT(out["all"].shape(), ElementsAre(trips, 2));
    EXPECT_THAT(ToVector(out["all"]),
                Pointwise(FloatNear(1e-5), std::vector(states.begin() + 4, states.end())));
    EXPECT_THAT(ToVector(out["before"]),
                Pointwise(FloatNear(1e-5), std::vector(states.end() - 4, states.end() - 2)));
    for (int64_t i = 0; i < trips; ++i) EXPECT_EQ(out["indices"].values<int64_t>()[i], i);
  }
}

TEST_P(FlowTest, AFailureAmongManyIterationsNamesItsOwn) {
  const TensorMap inputs = {{"x", RandomFloats({11, 2}, 1)}, {"trips", Int64s({}, {32})}};
  EXPECT_TRUE(Fails(Open(Recurrence()).Run(inputs), StatusCode::kOutOfRange, "iteration 11"));
}

TEST_P(FlowTest, TheBranchThatEndsAModelNeedsNoValueBetweenSegments) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"n"});
  const auto longer = [&] { return std::vector{g.Concat({x, g.Relu(x)}, 0)}; };
  const auto negated = [&] { return std::vector{g.Op("Neg", {x})}; };
  g.Output("y", g.If(g.Input("flag", kBool, {}), longer, negated)[0]);
  const Session session = Open(Must(g.Build()));
  const auto inputs = [](bool flag) -> TensorMap {
    return {{"x", Floats({2}, {-1, 2})}, {"flag", Must(Tensor::FromValues<bool>({}, {flag}))}};
  };
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(ToVector(Must(session.Run(inputs(true)))["y"]), ElementsAre(-1, 2, 0, 2));
    EXPECT_THAT(ToVector(Must(session.Run(inputs(false)))["y"]), ElementsAre(1, -2));
  }
  EXPECT_EQ(session.plans_built(), 2);
}

}  // namespace
}  // namespace braid::test
