// Models to split among ranks.

#ifndef BRAID_TESTS_RANKS_MODELS_H_
#define BRAID_TESTS_RANKS_MODELS_H_

#include <string>
#include <vector>

#include "braid/braid.h"
#include "gmock/gmock.h"
#include "tests/support/helpers.h"

namespace braid::test {

inline constexpr int64_t kModelWidth = 64;
inline constexpr Parallel kEverySplit[] = {Parallel::kData, Parallel::kTensor, Parallel::kPipeline};

// Residual MLP blocks on rows of kModelWidth.
inline Value Blocks(GraphBuilder& g, Value x, int blocks, uint64_t seed = 0) {
  for (int i = 0; i < blocks; ++i) {
    const Value up = g.MatMul(x, g.Constant(RandomFloats({kModelWidth, 256}, seed + 2 * i)));
    const Value down = g.MatMul(g.Tanh(g.Mul(up, g.Scalar(0.2F))),
                                g.Constant(RandomFloats({256, kModelWidth}, seed + 2 * i + 1)));
    x = g.Add(x, g.Mul(down, g.Scalar(0.05F)));
  }
  return x;
}

// Its Loop halves the activations until all are small, which takes as long as the data says.
inline Graph ModelWithALoop() {
  GraphBuilder g;
  const Value x = Blocks(g, g.Input("x", kFloat32, {"batch", kModelWidth}), 2);
  const auto halve = [&](Value /*index*/, const std::vector<Value>& carried) {
    const Value half = g.Mul(carried[0], g.Scalar(0.5F));
    const Value most = g.Op("ReduceMax", {half}, {{"keepdims", 0}});
    return GraphBuilder::Iteration{
        .carried = {half}, .stacked = {most}, .go_on = g.Op("Greater", {most, g.Scalar(0.3F)})};
  };
  const std::vector<Value> out = g.Loop({}, {}, {x}, halve);
  g.Output("y", Blocks(g, out[0], 2, 10));
  g.Output("largest", out[1]);
  return Must(g.Build());
}

// Each row of "x" gives four boxes, of which those that are kept go through a head.
inline Graph ModelWithNms() {
  GraphBuilder g;
  const Value x = Blocks(g, g.Input("x", kFloat32, {"batch", kModelWidth}), 3);
  const Value features = g.Reshape(x, {-1, 4, 16});
  const auto columns = [&](int64_t first, int64_t end) {
    return g.Op("Slice", {features, g.Ints({first}), g.Ints({end}), g.Ints({2})});
  };
  const Value kept =
      g.Op("NonMaxSuppression", {columns(0, 4), g.Transpose(columns(4, 5), {0, 2, 1}), g.Ints({3}),
                                 g.Scalar(0.3F), g.Scalar(0)});
  const Value picked = g.Op("GatherND", {features, g.Gather(kept, g.Ints({0, 2}), 1)});
  g.Output("y", g.MatMul(picked, g.Constant(RandomFloats({16, 8}, 20))));
  g.Output("kept", g.Cast(kept, kFloat32));
  return Must(g.Build());
}

inline TensorMap RowsOfModel(int64_t batch, uint64_t seed) {
  return {{"x", RandomFloats({batch, kModelWidth}, seed)}};
}

inline void ExpectNearOutputs(const TensorMap& actual, const TensorMap& expected) {
  for (const auto& [name, tensor] : expected) {
    EXPECT_THAT(actual[name].shape(), testing::ElementsAreArray(tensor.shape())) << name;
    EXPECT_THAT(ToVector(actual[name]),
                testing::Pointwise(testing::FloatNear(1e-4), ToVector(tensor)))
        << name;
  }
}

// Every split of both models above, with the ranks that the options give.
inline void ExpectSplitsMatchOneDevice(SessionOptions options) {
  for (const Graph& graph : {ModelWithALoop(), ModelWithNms()}) {
    const Session whole = Must(Session::Create(graph, {.devices = "cpu", .threads = 1}));
    for (const Parallel parallel : kEverySplit) {
      options.parallel = parallel;
      const Session split = Must(Session::Create(graph, options));
      for (const int64_t batch : {1, 5, 5, 2}) {
        SCOPED_TRACE(testing::Message()
                     << "split " << static_cast<int>(parallel) << " of " << batch);
        const TensorMap inputs = RowsOfModel(batch, batch);
        ExpectNearOutputs(Must(split.Run(inputs)), Must(whole.Run(inputs)));
      }
      const std::string plan = Must(split.PlanFor(RowsOfModel(5, 5))).ToJson();
      EXPECT_THAT(plan, testing::HasSubstr(parallel == Parallel::kData     ? "AllGather"
                                           : parallel == Parallel::kTensor ? "AllReduce"
                                                                           : "Broadcast"));
    }
  }
}

}  // namespace braid::test

#endif  // BRAID_TESTS_RANKS_MODELS_H_
