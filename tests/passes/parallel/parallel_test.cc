#include "engine/passes/partition/parallel.h"

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "engine/api/access.h"
#include "engine/graph/print.h"
#include "engine/ops/infer.h"
#include "engine/ops/schema.h"
#include "gmock/gmock.h"
#include "tests/passes/parallel/lockstep.h"
#include "tests/passes/parallel/models.h"
#include "tests/support/helpers.h"
#include "tests/support/random_graph.h"

namespace braid::test {
namespace {

using testing::Contains;
using testing::Field;
using testing::HasSubstr;

// Splits a model, and checks every rank's outputs against those of the whole.
Ranks SplitAndCompare(const Graph& model, const TensorMap& inputs, Mode mode, int ranks) {
  const TensorMap expected = Must(Ranks::Split(model, inputs, mode, 1)).Run(inputs)[0];
  Ranks split = Must(Ranks::Split(model, inputs, mode, ranks));
  for (const TensorMap& outputs : split.Run(inputs)) {
    for (const auto& [name, tensor] : expected) {
      EXPECT_TRUE(reference::Near(outputs[name], reference::Array::Of(tensor), 1e-4))
          << name << " on " << ranks << " ranks:\n"
          << engine::GraphToString(split.graphs[0]);
    }
  }
  return split;
}

TensorMap X(std::vector<int64_t> shape) { return {{"x", RandomFloats(std::move(shape), 99)}}; }

TensorMap Tokens(int64_t batch, int64_t width) {
  TensorMap inputs = X({batch, 5, width});
  std::vector<int64_t> mask(batch * 5);
  for (size_t i = 0; i < mask.size(); ++i) mask[i] = i % 3 == 0 ? 0 : 1;
  inputs.Set("mask", Int64s({batch, 5}, mask));
  return inputs;
}

double WeightShare(const Graph& model, const TensorMap& inputs, const Ranks& split, int rank) {
  return static_cast<double>(split.WeightBytes(rank)) /
         static_cast<double>(Must(Ranks::Split(model, inputs, Mode::kTensor, 1)).WeightBytes(0));
}

auto Says(const std::string& text) {
  return Contains(Field(&engine::Plan::Split::how, HasSubstr(text)));
}

constexpr MlpStyle kMlpStyles[] = {MlpStyle::kPlain, MlpStyle::kGemm, MlpStyle::kGated,
                                   MlpStyle::kFusedGate};
constexpr Attention kAttentions[] = {
    {},
    {.projection = Attention::kSplit},
    {.projection = Attention::kSliced, .rotary = true},
    {.projection = Attention::kStacked},
    {.key_heads = 6, .rotary = true},
    {.projection = Attention::kSplit, .key_heads = 4},
    {.merges_batch = true},
    {.is_operator = true},
    {.key_heads = 6, .is_operator = true},
};

TEST(SplitWeights, CutsAnMlpByColumnsAndThenByRows) {
  for (MlpStyle style : kMlpStyles) {
    SCOPED_TRACE(static_cast<int>(style));
    const Graph model = Mlp(style, 16, 62);
    const TensorMap inputs = X({2, 3, 16});
    for (int ranks : {2, 3, 5}) {
      const Ranks split = SplitAndCompare(model, inputs, Mode::kTensor, ranks);
      EXPECT_EQ(split.Count("AllReduce"), 1);
      EXPECT_EQ(split.Count("AllGather"), 0);
      EXPECT_LT(WeightShare(model, inputs, split, 0), (1.0 / ranks) + 0.03);
      EXPECT_THAT(split.splits, Says("by columns"));
      EXPECT_THAT(split.splits, Says("by rows"));
      EXPECT_THAT(split.splits, Says("replicated: node"));
    }
  }
}

TEST(SplitWeights, CutsAttentionByHeads) {
  for (const Attention& attention : kAttentions) {
    SCOPED_TRACE(&attention - kAttentions);
    const Graph model = attention.Build();
    const TensorMap inputs = Tokens(3, attention.width());
    for (int ranks : {2, 3, 5, 8, 13}) {
      const Ranks split = SplitAndCompare(model, inputs, Mode::kTensor, ranks);
      EXPECT_EQ(split.Count("AllReduce"), 1) << ranks;
      EXPECT_EQ(split.Count("AllGather"), 0) << ranks;
      if (ranks == 2) {
        EXPECT_LT(WeightShare(model, inputs, split, 1), 0.52);
      }
    }
  }
}

TEST(SplitWeights, RanksBeyondTheHeadsComputeNothing) {
  const Attention attention{.heads = 2, .key_heads = 2};
  const Ranks split =
      SplitAndCompare(attention.Build(), Tokens(3, attention.width()), Mode::kTensor, 64);
  EXPECT_EQ(split.Count("MatMul", 1), 4);
  EXPECT_EQ(split.Count("MatMul", 2), 0);
  EXPECT_THAT(split.splits, Says("on 2 of the ranks"));
}

TEST(SplitWeights, PrefersQueryHeadsToKeyHeadsWhenRanksOutnumberBoth) {
  const Attention attention{.heads = 4, .key_heads = 2};
  EXPECT_THAT(
      SplitAndCompare(attention.Build(), Tokens(2, attention.width()), Mode::kTensor, 5).splits,
      Says("on 4 of the ranks"));
}

TEST(SplitWeights, KeepsALoneKeyHeadWhole) {
  const Attention attention{.key_heads = 1};
  const Ranks split =
      SplitAndCompare(attention.Build(), Tokens(2, attention.width()), Mode::kTensor, 4);
  EXPECT_THAT(split.splits, Says("by columns"));
  EXPECT_THAT(split.splits, Says("(MatMul) is too small"));
}

TEST(SplitWeights, CutsPairsOfConvolutionsByChannel) {
  for (int ranks : {2, 3, 5}) {
    const Ranks split = SplitAndCompare(Cnn(), X({2, 3, 4, 4}), Mode::kTensor, ranks);
    EXPECT_EQ(split.Count("AllReduce"), 2);
    EXPECT_THAT(split.splits, Says("by input channels"));
  }
}

TEST(SplitWeights, GathersTheColumnsOfALoneProductOnlyIfItIsLarge) {
  for (int64_t columns : {11, 1031}) {
    Layers g;
    const Graph model = g.Finish(g.Linear(g.Input("x", kFloat32, {"batch", 64}), 64, columns));
    const Ranks split = SplitAndCompare(model, X({5, 64}), Mode::kTensor, 3);
    EXPECT_EQ(split.Count("AllGather"), columns == 11 ? 0 : 1);
    EXPECT_THAT(split.splits, Says(columns == 11 ? "too small" : "by columns: gathered"));
  }
}

TEST(SplitWeights, LeavesWholeWhatSomethingElseNeedsWhole) {
  for (bool is_output : {false, true}) {
    Layers g;
    Value inner = g.Linear(g.Input("x", kFloat32, {"batch", 8}), 8, 12);
    if (is_output) {
      g.Output("inner", inner);
    } else {
      inner = g.Softmax(inner);
    }
    const Graph model = g.Finish(g.Linear(inner, 12, 8));
    EXPECT_EQ(SplitAndCompare(model, X({3, 8}), Mode::kTensor, 2).Count("AllReduce"), 0);
  }
}

TEST(SplitWeights, ShapeArithmeticStillSeesTheWhole) {
  Layers g;
  const Value inner = g.Linear(g.Input("x", kFloat32, {"batch", 8}), 8, 7);
  g.Output("size", g.Cast(g.Op("Size", {inner}), kFloat32));
  g.Output("shape", g.Cast(g.Op("Shape", {inner}), kFloat32));
  const Graph model = g.Finish(g.Linear(inner, 7, 8));
  EXPECT_EQ(SplitAndCompare(model, X({3, 8}), Mode::kTensor, 3).Count("AllReduce"), 1);
}

TEST(Splitting, RefusesAGraphThatCommunicatesAlready) {
  Layers g;
  const Graph model = g.Finish(g.AllReduce(g.Input("x", kFloat32, {"batch", 8})));
  for (Mode mode : {Mode::kTensor, Mode::kData}) {
    EXPECT_TRUE(Fails(Ranks::Split(model, X({4, 8}), mode, 2), StatusCode::kInvalidArgument,
                      "(AllReduce): a graph that communicates or pins nodes"));
  }
}

TEST(SplitBatch, DealsOutTheRows) {
  for (const auto& [batch, ranks] : {std::pair(4, 2), {7, 3}, {2, 5}, {1, 3}}) {
    SCOPED_TRACE(testing::Message() << batch << " rows");
    for (MlpStyle style : kMlpStyles) {
      const Ranks split = SplitAndCompare(Mlp(style, 8, 12), X({batch, 3, 8}), Mode::kData, ranks);
      EXPECT_EQ(split.Count("AllGather"), batch > 1 ? 1 : 0);
    }
    for (const Attention& attention : kAttentions) {
      SplitAndCompare(attention.Build(), Tokens(batch, attention.width()), Mode::kData, ranks);
    }
    const Ranks split = SplitAndCompare(Cnn(), X({batch, 3, 4, 4}), Mode::kData, ranks);
    int64_t rows = 0;
    for (const engine::Graph& graph : split.graphs) {
      if (graph.nodes.size() > 1) rows += ConcreteShape(graph, graph.nodes[1].outputs[0])[0];
    }
    EXPECT_EQ(rows, batch > 1 ? batch : ranks);
  }
}

TEST(SplitBatch, FollowsAFixedBatchToOtherAxesAndSlicesWhatMeetsIt) {
  Layers g;
  const Value x = g.Add(g.Input("x", kFloat32, {5, 3, 4}), g.Weight({5, 1, 4}));
  const Value merged = g.Reshape(g.Transpose(x, {1, 0, 2}), {15, 4});
  const Graph model = g.Finish(g.Softmax(g.Mul(merged, g.Weight({15, 4}))));
  for (int ranks : {2, 3, 7}) {
    EXPECT_EQ(SplitAndCompare(model, X({5, 3, 4}), Mode::kData, ranks).Count("AllGather"), 1);
  }
}

TEST(SplitBatch, KeepsBookkeepingWhole) {
  Layers g;
  const Value x = g.Input("x", kFloat32, {"batch", 5, 2});
  const Value mask = g.Input("mask", kInt64, {"batch", 5});
  const auto scalar = [&](int64_t value) { return g.Constant(Int64s({}, {value})); };
  const Value places = g.Op("Range", {scalar(0), g.Op("Size", {mask}), scalar(1)});
  const Value picked = g.Gather(g.Reshape(mask, {-1}), g.Reshape(places, {-1, 5, 1}));
  const Graph model = g.Finish(g.Mul(x, g.Cast(picked, kFloat32)));
  EXPECT_EQ(SplitAndCompare(model, Tokens(17, 2), Mode::kData, 3).Count("AllGather"), 1);
}

TEST(SplitBatch, GathersTheRowsForANodeThatMayKeepThemApart) {
  Layers g;
  const Value tokens = g.Reshape(g.Linear(g.Input("x", kFloat32, {"batch", 5, 2}), 2, 3), {-1, 3});
  const Graph model = g.Finish(g.Gather(tokens, g.Input("last", kInt64, {"batch"})));
  TensorMap inputs = X({3, 5, 2});
  inputs.Set("last", Int64s({3}, {4, 5, 12}));
  for (int ranks : {2, 5}) {
    EXPECT_EQ(SplitAndCompare(model, inputs, Mode::kData, ranks).Count("AllGather"), 1);
  }
}

TEST(SplitBatch, TakesASliceWhoseBoundsKeepEveryRow) {
  Layers g;
  const Graph model = g.Finish(g.Slice(g.Tanh(g.Input("x", kFloat32, {"batch", 4})), 0, 1000, 0));
  EXPECT_EQ(SplitAndCompare(model, X({5, 4}), Mode::kData, 2).Count("AllGather"), 1);
}

TEST(SplitBatch, SplitsEveryInputWhoseUnnamedExtentIsTheBatch) {
  Layers g;
  g.Output("light", g.Tanh(g.Input("k", kFloat32, {Dimension(), 2})));
  const Graph model = g.Finish(g.Linear(g.Input("x", kFloat32, {Dimension(), 4}), 4, 4));
  TensorMap inputs = X({6, 4});
  inputs.Set("k", RandomFloats({6, 2}, 1));
  EXPECT_EQ(SplitAndCompare(model, inputs, Mode::kData, 2).Count("AllGather"), 2);
}

TEST(SplitBatch, PassesThroughOperatorsThatKeepRowsApart) {
  using Ints = std::vector<int64_t>;
  Layers g;
  const Value x = g.Input("x", kFloat32, {"batch", 2, 4, 4});
  const std::vector<Value> top = g.MultiOutputOp("TopK", {x, g.Ints({2})}, 2);
  const Value places = g.Op("Min", {g.Reshape(top[1], {0, 16, 1}), g.Ints({1})});
  const Value grid = g.Transpose(x, {0, 2, 3, 1});
  const Attributes window = {{"kernel_shape", Ints{2, 2}}};
  const std::vector<Value> layer = g.MultiOutputOp(
      "LSTM",
      {g.Transpose(g.Reshape(x, {0, 8, 4}), {1, 0, 2}), g.Weight({2, 12, 4}), g.Weight({2, 12, 3})},
      3, {{"direction", "bidirectional"}});
  const std::vector<Value> results = {
      top[0],
      g.Op("GatherElements", {x, top[1]}, {{"axis", 3}}),
      g.Op("ScatterElements", {x, top[1], g.Tanh(top[0])}, {{"axis", 3}}),
      g.Op("GatherND", {x, places}, {{"batch_dims", 1}}),
      g.Op("GatherND", {g.Weight({2, 3}), places}),
      g.Op("CumSum", {x, g.Constant(Int64s({}, {1}))}),
      g.Op("CumProd", {x, g.Constant(Int64s({}, {-1}))}),
      g.Op("GridSample", {x, grid}),
      g.Op("Col2Im", {g.Reshape(x, {0, 8, 4}), g.Ints({3, 3}), g.Ints({2, 2})}),
      g.Op("LpPool", {x}, window),
      g.Op("AveragePool", {x}, window),
      g.Op("LRN", {x}, {{"size", 3}}),
      g.Op("LogSoftmax", {x}),
      g.Op("Pad", {x, g.Ints({0, 0, 1, 1, 0, 0, 1, 1})}),
      g.Op("Resize", {x, Value(), g.Constant(Floats({4}, {1, 1, 2, 2}))}, {{"mode", "linear"}}),
      g.Op("ConvTranspose", {x, g.Weight({2, 3, 2, 2})}, {{"strides", Ints{2, 2}}}),
      g.Op("Resize",
           {x, Value(), Value(), g.Concat({g.Op("Shape", {x}, {{"end", 2}}), g.Ints({3, 5})}, 0)}),
      g.Op("GlobalLpPool", {x}),
      layer[0],
      layer[1],
      layer[2],
      g.Op("Tile", {x, g.Ints({1, 2, 1, 1})}),
  };
  for (size_t i = 0; i < results.size(); ++i) g.Output("y" + std::to_string(i), results[i]);
  EXPECT_EQ(SplitAndCompare(Must(g.Build()), X({5, 2, 4, 4}), Mode::kData, 3).Count("AllGather"),
            results.size());
}

TEST(SplitBatch, NamesTheNodeThatMixesRowsWhateverTheBatch) {
  using Mixer = std::function<Value(Layers&, Value)>;
  const std::pair<const char*, Mixer> mixers[] = {
      {"(Softmax)", [](Layers& g, Value x) { return g.Softmax(x, 0); }},
      {"(ReduceSum)", [](Layers& g, Value x) { return g.Op("ReduceSum", {x}); }},
      {"(MatMul)", [](Layers& g, Value x) { return g.MatMul(g.Transpose(x, {1, 0}), x); }},
      {"(MatMul)", [](Layers& g, Value x) { return g.MatMul(x, g.Transpose(x, {1, 0})); }},
      {"(Gather)", [](Layers& g, Value x) { return g.Gather(x, g.Ints({0})); }},
      {"(Concat)", [](Layers& g, Value x) { return g.Concat({x, x}, 0); }},
      {"(Slice)", [](Layers& g, Value x) { return g.Slice(x, 1, 100, 0); }},
      {"state \"last\"",
       [](Layers& g, Value x) {
         const Value state = g.State("last", RandomFloats({4, 4}, 1));
         g.Assign(state, g.Add(state, x));
         return x;
       }},
  };
  for (const auto& [culprit, mix] : mixers) {
    for (const auto& [batch, fixed] : {std::pair(1, false), {4, false}, {4, true}}) {
      const bool is_state = culprit[0] != '(';
      if (is_state && batch == 1) continue;
      Layers g;
      const Value x = g.Input("x", kFloat32, {fixed ? Dimension(batch) : Dimension("batch"), 4});
      const Graph model = g.Finish(mix(g, g.Relu(x)));
      EXPECT_TRUE(Fails(Ranks::Split(model, X({batch, 4}), Mode::kData, 2),
                        StatusCode::kInvalidArgument, culprit))
          << culprit << " at " << batch;
      engine::Graph graph = engine::Access::Source(model);
      ASSERT_TRUE(Succeeds(engine::InferGraph(graph)));
      EXPECT_EQ(engine::CheckBatch(graph).ok(), is_state && !fixed) << culprit;
    }
  }
}

TEST(SplitBatch, RefusesAtOneRowWhatOnlyNumbersShow) {
  Layers g;
  const Graph model = g.Finish(g.Reshape(g.Input("x", kFloat32, {"batch", 6}), {3, -1}));
  for (int batch : {1, 2}) {
    EXPECT_TRUE(Fails(Ranks::Split(model, X({batch, 6}), Mode::kData, 2),
                      StatusCode::kInvalidArgument, "(Reshape)"));
  }
}

// The products and collectives in their order, as a letter each.
std::string Rhythm(const engine::Graph& graph) {
  std::string rhythm;
  for (const engine::Node& node : graph.nodes) {
    if (node.op.ends_with("MatMul")) rhythm += 'm';
    if (node.op.starts_with("All")) rhythm += 'C';
  }
  return rhythm;
}

TEST(ChunkCollectives, AlternatesChainsAndCollectivesOverSharedWeights) {
  for (MlpStyle style : {MlpStyle::kPlain, MlpStyle::kGemm}) {
    const Graph model = Mlp(style, 256, 6);
    const int64_t uncut =
        Must(Ranks::Split(model, X({1, 4, 256}), Mode::kTensor, 2)).WeightBytes(0);
    for (const auto& [batch, seq] : {std::pair(1, 1031), {8, 128}, {3, 344}}) {
      const Ranks split = SplitAndCompare(model, X({batch, seq, 256}), Mode::kTensor, 2);
      EXPECT_EQ(Rhythm(split.graphs[0]), "mmCmmCmmCmmCmmCmmCmmCmmC");
      EXPECT_EQ(split.WeightBytes(0), uncut);
    }
  }
}

TEST(ChunkCollectives, RanksWithUnevenSharesOrNoneAgree) {
  const Ranks split =
      SplitAndCompare(Mlp(MlpStyle::kPlain, 256, 3), X({1, 300, 256}), Mode::kTensor, 4);
  EXPECT_EQ(Rhythm(split.graphs[0]), "mmCmmC");
  EXPECT_EQ(Rhythm(split.graphs[3]), "CC");
}

TEST(ChunkCollectives, CutsALoneProductBeforeItsGather) {
  Layers g;
  const Graph model = g.Finish(g.Linear(g.Input("x", kFloat32, {"batch", 64}), 64, 1031));
  EXPECT_EQ(Rhythm(SplitAndCompare(model, X({97, 64}), Mode::kTensor, 2).graphs[1]), "mCmCmC");
}

TEST(ChunkCollectives, CutsAttentionByBatchOrByQuery) {
  const Attention attention{.heads = 128, .key_heads = 128};
  for (const auto& [batch, seq] : {std::pair(26, 5), {1, 129}}) {
    TensorMap inputs = X({batch, seq, attention.width()});
    inputs.Set("mask", Int64s({batch, seq}, std::vector<int64_t>(int64_t{batch} * seq, 1)));
    const Ranks split = SplitAndCompare(attention.Build(), inputs, Mode::kTensor, 2);
    EXPECT_EQ(Rhythm(split.graphs[0]), batch > 1 ? "mmmmCmmmmC" : "mmmmCmmmC");
  }
}

TEST(Splitting, RandomGraphsAreRefusedOrRight) {
  for (Mode mode : {Mode::kTensor, Mode::kData}) {
    int communicated = 0;
    for (uint64_t seed = 0; seed < 400; ++seed) {
      SCOPED_TRACE(testing::Message() << "seed " << seed);
      const RandomGraph random = RandomGraph::Make(seed);
      const auto split =
          Ranks::Split(random.graph, random.inputs, mode, 2 + static_cast<int>(seed % 4));
      if (!split.ok()) {
        EXPECT_EQ(mode, Mode::kData) << split.status();
        EXPECT_THAT(split.status().message(), HasSubstr("): cannot split the batch"));
      } else if (split->Count("AllReduce") + split->Count("AllGather") > 0) {
        ++communicated;
        for (const TensorMap& outputs : split->Run(random.inputs)) {
          ASSERT_TRUE(random.IsMatchedBy(outputs));
        }
      }
    }
    EXPECT_GE(communicated, mode == Mode::kData ? 40 : 1);
  }
}

// Random steps between two products, so that a cut has to find its way back through them.
TEST(SplitWeights, RandomViewsBetweenTwoProductsAreRight) {
  int summed = 0;
  for (uint64_t seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const Graph model = RandomBlock(seed);
    const int ranks = 2 + static_cast<int>(seed % 3);
    summed += SplitAndCompare(model, X({3, 4}), Mode::kTensor, ranks).Count("AllReduce");
    SplitAndCompare(model, X({3, 4}), Mode::kData, ranks);
  }
  EXPECT_GE(summed, 30);
}

}  // namespace
}  // namespace braid::test
