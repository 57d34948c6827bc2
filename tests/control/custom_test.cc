#include <algorithm>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <vector>

#include "braid/braid.h"
#include "gmock/gmock.h"
#include "tests/onnx/fixtures.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using testing::ElementsAre;
using Infos = std::vector<ValueInfo>;

// Reverses all the elements by way of scratch, and adds "shift".
Operator Reverse() {
  return {.name = "test.Reverse",
          .attributes = {{"shift", 0.0F}},
          .infer = [](const Infos& inputs, const Attributes& /*attributes*/) -> StatusOr<Infos> {
            if (inputs[0].dtype == kFloat32) return inputs;
            return Status(StatusCode::kInvalidArgument, "takes only float32");
          },
          .cpu =
              [](const Infos& inputs, const Attributes& attributes) {
                int64_t size = 1;
                for (int64_t extent : inputs[0].Extents().value_or(std::vector<int64_t>()))
                  size *= extent;
                const float shift = std::get<float>(attributes.at("shift"));
                const auto launch = [size, shift](const KernelCall& call) {
                  const auto* x = static_cast<const float*>(call.inputs[0]);
                  auto* scratch = static_cast<float*>(call.scratch);
                  std::reverse_copy(x, x + size, scratch);
                  std::transform(scratch, scratch + size, static_cast<float*>(call.outputs[0]),
                                 [&](float element) { return element + shift; });
                  return Status();
                };
                return PreparedKernel{launch, size * 4};
              }};
}

Operator Launching(const std::function<Status(const KernelCall&)>& launch) {
  Operator op = Reverse();
  op.cpu = [launch](const Infos& /*inputs*/, const Attributes& /*attributes*/) {
    return PreparedKernel{launch};
  };
  return op;
}

// Applies the operator twice to "x".
StatusOr<Graph> Twice(const Operator& op, const Attributes& attributes = {},
                      DType dtype = kFloat32) {
  GraphBuilder g;
  g.Register(op);
  g.Output("y", g.Op(op.name, {g.Op(op.name, {g.Input("x", dtype, {"n"})}, attributes)}));
  return g.Build();
}

StatusOr<TensorMap> RunTwice(const Operator& op, const RunOptions& options = {}) {
  return Must(Session::Create(Must(Twice(op)), {.devices = "cpu"}))
      .Run({{"x", Floats({1}, {1})}}, options);
}

TEST(CustomOperatorTest, GetsRowMajorOperandsAndScratchOfItsOwn) {
  GraphBuilder g;
  g.Register(Reverse());
  const Value x = g.Input("x", kFloat32, {"n", 2});
  g.Output("a", g.Op("test.Reverse", {g.Transpose(x, {1, 0})}));
  g.Output("b", g.Op("test.Reverse", {x}, {{"shift", 10.0F}}));
  g.Output("c", g.Op("test.Reverse", {g.Constant(Floats({2}, {1, 2}))}));
  const Graph graph = Must(g.Build());
  EXPECT_EQ(graph.outputs()[0].ShapeText(), "[2, n]");
  const Session session = Must(Session::Create(graph, {.devices = "cpu", .streams = 3}));
  const TensorMap inputs = {{"x", Floats({2, 2}, {1, 2, 3, 4})}};
  EXPECT_TRUE(SameBits(Must(session.Run(inputs)), {{"a", Floats({2, 2}, {4, 2, 3, 1})},
                                                   {"b", Floats({2, 2}, {14, 13, 12, 11})},
                                                   {"c", Floats({2}, {2, 1})}}));
  EXPECT_THAT(Must(session.PlanFor(inputs)).ToJson(), testing::HasSubstr(":scratch"));
}

TEST(CustomOperatorTest, RunsInAnOnnxModelAndItsBodies) {
  const std::string model = fixtures::ModelBytes(R"((float[2] x) => (y) <int64 trips = {3}> {
    y = Loop(trips, "", x) <body = b (i, c, v) => (c, next) { next = test.Reverse<shift = 1.0>(v) }> })");
  EXPECT_TRUE(
      Fails(ParseOnnx(model), StatusCode::kUnimplemented, "unsupported operator: test.Reverse"));
  const Session session =
      Must(Session::Create(Must(ParseOnnx(model, "", {Reverse()})), {.devices = "cpu"}));
  EXPECT_THAT(ToVector(Must(session.Run({{"x", Floats({2}, {1, 2})}}))["y"]), ElementsAre(5, 4));
}

TEST(CustomOperatorTest, FaultsOfTheDefinitionOrTheNodeFailTheBuild) {
  const auto refused = [](void (*spoil)(Operator&), std::string_view why) {
    Operator op = Reverse();
    spoil(op);
    return Fails(Twice(op), StatusCode::kInvalidArgument, why);
  };
  EXPECT_TRUE(refused([](Operator& op) { op.name = "Relu"; }, "needs a domain"));
  EXPECT_TRUE(refused([](Operator& op) { op.name = "com.microsoft.Gelu"; }, "is built in"));
  EXPECT_TRUE(refused([](Operator& op) { op.infer = nullptr; }, "has no inference"));
  EXPECT_TRUE(refused([](Operator& op) { op.cpu = nullptr; }, "has no kernel"));
  EXPECT_TRUE(refused([](Operator& op) { op.inputs = 2; }, "needs at least 2"));
  EXPECT_TRUE(refused([](Operator& op) { op.outputs = 2; }, "must have all its 2 outputs"));
  EXPECT_TRUE(refused(
      [](Operator& op) {
        op.infer = [](const Infos& /*inputs*/, const Attributes& /*attributes*/) {
          return Infos{{.name = "", .shape = std::vector<Dimension>{"m"}}};
        };
      },
      "a symbol that no input has"));
  EXPECT_TRUE(
      Fails(Twice(Reverse(), {{"shift", 1}}), StatusCode::kInvalidArgument, "must be a float"));
  EXPECT_TRUE(Fails(Twice(Reverse(), {}, kInt32), StatusCode::kInvalidArgument,
                    "(test.Reverse): takes only float32"));
}

TEST(CustomOperatorTest, AKernelThatFailsOrThrowsFailsItsRun) {
  const auto fail = [](const KernelCall& /*call*/) {
    return Status(StatusCode::kOutOfRange, "too big");
  };
  const auto raise = [](const KernelCall& /*call*/) -> Status { throw std::runtime_error("oops"); };
  EXPECT_TRUE(
      Fails(RunTwice(Launching(fail)), StatusCode::kOutOfRange, "(test.Reverse) on [1]: too big"));
  EXPECT_TRUE(Fails(RunTwice(Launching(raise)), StatusCode::kInternal, "threw: oops"));
  EXPECT_TRUE(
      Fails(RunTwice(Launching(nullptr)), StatusCode::kInvalidArgument, "no launch function"));
}

TEST(CancellationTest, NoStepBeginsAfterTheRequest) {
  const std::stop_source source;
  int launches = 0;
  const Operator op = Launching([&](const KernelCall& /*call*/) {
    ++launches;
    source.request_stop();
    return Status();
  });
  for (int run = 0; run < 2; ++run) {
    EXPECT_TRUE(
        Fails(RunTwice(op, {.stop = source.get_token()}), StatusCode::kCancelled, "cancelled"));
    EXPECT_EQ(launches, 1);
  }
}

}  // namespace
}  // namespace braid::test
