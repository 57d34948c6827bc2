// Which of a loaded model's constants train when the user names none.

#include <cmath>
#include <functional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "braid/braid.h"
#include "tests/onnx/fixtures.h"
#include "tests/support/helpers.h"
#include "tests/training/models.h"

namespace braid::test {
namespace {

using Names = std::set<std::string>;

Tensor Tabulated(int64_t rows, int64_t columns, const std::function<double(double, int)>& element) {
  std::vector<float> values;
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; ++column) {
      values.push_back(static_cast<float>(element(row, column)));
    }
  }
  return Floats({rows, columns}, values);
}

Tensor Repeated(int64_t size, float value) { return Floats({size}, std::vector(size, value)); }

// A file does not tell what the builder knew to be a weight.
Graph ThroughAFile(const GraphBuilder& g) {
  const std::string path = fixtures::NewFolder() / "model.onnx";
  EXPECT_TRUE(Succeeds(SaveOnnx(Must(g.Build()), path)));
  return Must(LoadOnnx(path));
}

// Applies `use` and the constant "table" to [batch, 6, 6], before or between two layers.
Graph WithTable(const Tensor& table, const std::function<Value(GraphBuilder&, Value, Value)>& use,
                bool is_first = false) {
  GraphBuilder g;
  Value x = g.Input("x", kFloat32, {"batch", 6, 6});
  if (!is_first) x = g.Tanh(g.MatMul(x, g.Weight("first", RandomFloats({6, 6}, 1))));
  x = g.MatMul(use(g, x, g.Weight("table", table)), g.Weight("second", RandomFloats({6, 6}, 2)));
  g.Output("loss", g.Op("ReduceMean", {g.Mul(x, x)}));
  return ThroughAFile(g);
}

auto Applying(const char* op) {
  return [op](GraphBuilder& g, Value x, Value table) { return g.Op(op, {x, table}); };
}

StatusOr<Trainer> PlainTrainer(const Graph& graph, std::vector<std::string> names = {},
                               const std::string& resume_from = "") {
  return Trainer::Create(graph, {.weights = std::move(names),
                                 .learning_rate = 0.1,
                                 .resume_from = resume_from,
                                 .session = {.devices = "cpu"}});
}

Names ChangedByAStep(Trainer& trainer, const TensorMap& batch) {
  const TensorMap before = WeightsNow(trainer);
  EXPECT_FALSE(Must(trainer.Step(batch)).skipped);
  Names changed;
  for (const auto& [name, now] : WeightsNow(trainer)) {
    if (ToVector(now) != ToVector(before[name])) changed.insert(name);
  }
  return changed;
}

TensorMap Squares() { return {{"x", RandomFloats({2, 6, 6}, 5)}}; }

TEST(TablesTest, AskForNamesAndThenStayAsTheyAre) {
  const auto causal = [](double open, double shut) {
    return Tabulated(6, 6, [=](double i, int j) { return j <= i ? open : shut; });
  };
  const auto angle = [](double position, int j) {
    return position / std::pow(100, std::floor(j / 2.0) / 3);
  };
  const Tensor sinusoids = Tabulated(6, 6, [&](double p, int j) {
    return j % 2 == 0 ? sin(angle(p + 2, j)) : cos(angle(p + 2, j));
  });
  const auto attend = [](GraphBuilder& g, Value x, Value t) { return g.Softmax(g.Add(x, t)); };
  const auto look_up = [](GraphBuilder& g, Value x, Value t) {
    return g.Add(x, g.Gather(t, g.Ints({0, 1, 2, 3, 4, 5})));
  };
  const auto prune = [](GraphBuilder& g, Value x, Value t) {
    return g.MatMul(x, g.Mul(g.Constant(RandomFloats({6}, 9)), t));
  };
  const Tensor means = Floats({6}, {0.485F, 0.456F, 0.406F, 0.229F, 0.224F, 0.225F});
  const std::vector<Graph> graphs = {
      WithTable(causal(1, 0), Applying("Mul")),
      WithTable(causal(1, 0), Applying("MatMul")),
      WithTable(causal(1, 1), Applying("Mul")),
      WithTable(causal(1, 0), prune),
      WithTable(Floats({6}, {1, 0, 1, 1, 0, 1}), Applying("Mul")),
      WithTable(causal(0, -INFINITY), attend),
      WithTable(causal(0, -1e4), attend),
      WithTable(causal(0, -100), Applying("Add")),
      WithTable(Tabulated(6, 6, [](double i, int j) { return -std::abs(i - j) / 4; }), attend),
      WithTable(Tabulated(6, 6, [](double i, int j) { return j <= i ? 1 / (i + 1) : 0; }),
                Applying("MatMul")),
      WithTable(sinusoids, Applying("Add")),
      WithTable(sinusoids, Applying("Mul")),
      WithTable(sinusoids, Applying("MatMul")),
      WithTable(sinusoids, look_up),
      WithTable(means, Applying("Sub"), /*is_first=*/true),
      WithTable(means, Applying("Div"), /*is_first=*/true),
      WithTable(means, Applying("Mul"), /*is_first=*/true),
      WithTable(means, Applying("Add"), /*is_first=*/true),
  };
  for (const Graph& graph : graphs) {
    SCOPED_TRACE(testing::Message() << "graph " << &graph - graphs.data());
    const StatusOr<Trainer> unnamed = PlainTrainer(graph);
    EXPECT_TRUE(fixtures::IsInvalid(unnamed, "TrainOptions::weights"));
    EXPECT_TRUE(fixtures::IsInvalid(unnamed, "\"table\""));
    EXPECT_FALSE(fixtures::IsInvalid(unnamed, "\"second\""));
    Trainer named = Must(PlainTrainer(graph, {"second"}));
    EXPECT_EQ(ChangedByAStep(named, Squares()), Names{"second"});
  }
}

TEST(TablesTest, OrdinaryModelsNeedNoNames) {
  GraphBuilder g;
  uint64_t seed = 0;
  const auto random = [&](const std::vector<int64_t>& shape) {
    ++seed;
    return g.Weight(absl::StrCat("w", seed), RandomFloats(shape, seed));
  };
  const auto filled = [&](float value) {
    return g.Weight(absl::StrCat("w", ++seed), Repeated(4, value));
  };
  const auto linear = [&](Value x) {
    const Value product = g.MatMul(x, random({4, 4}));
    return g.Add(filled(0), product);
  };
  Value x = g.Gather(random({10, 4}), g.Input("tokens", kInt64, {"batch", 5}));
  x = g.Add(x, random({1, 5, 4}));
  const Value scale = filled(1);
  x = g.LayerNorm(x, scale, filled(0));
  const Value keys = g.Transpose(g.MatMul(x, random({4, 4})), {0, 2, 1});
  const Value attention = g.Softmax(g.Div(g.MatMul(linear(x), keys), g.Constant(Floats({1}, {2}))));
  x = g.Add(x, g.MatMul(attention, linear(x)));
  const Value centered = g.Sub(x, g.Op("ReduceMean", {x, g.Ints({-1})}));
  const Value variance = g.Op("ReduceMean", {g.Mul(centered, centered), g.Ints({-1})});
  x = g.Mul(g.Div(centered, g.Op("Sqrt", {g.Add(variance, g.Scalar(1e-5F))})), filled(1));
  x = linear(g.Gelu(g.Add(x, filled(0))));
  g.Output("loss", g.Op("ReduceMean", {g.Mul(x, x)}));
  Trainer encoder = Must(PlainTrainer(ThroughAFile(g)));
  const Tensor tokens = Int64s({2, 5}, {0, 1, 2, 3, 4, 9, 8, 7, 6, 5});
  EXPECT_EQ(ChangedByAStep(encoder, {{"tokens", tokens}}).size(), seed);

  const std::string path = fixtures::NewFolder() / "cnn.onnx";
  const Trainer untrained = Must(PlainTrainer(Classifier({.normalizes = true})));
  ASSERT_TRUE(Succeeds(SaveOnnx(Must(untrained.Trained()), path)));
  Trainer cnn = Must(PlainTrainer(Must(LoadOnnx(path))));
  EXPECT_EQ(ChangedByAStep(cnn, Batch(4, 0)),
            (Names{"filters", "scale", "shift", "first", "bias", "second"}));
}

TEST(TablesTest, ClassWeightsAndMasksInConstantNodesAreFixed) {
  Trainer trainer = Must(PlainTrainer(Must(ParseOnnx(fixtures::ModelBytes(R"(
      (float[n, 2] x, int64[n] y) => (loss)
      <float[2, 2] w = {0.3, -0.8, 0.5, 0.9}, float[2] classes = {0.5, 2}> {
        mask = Constant<value = float[2, 2] {1, 0, 1, 1}>()
        a = MatMul(x, mask) z = MatMul(a, w) loss = SoftmaxCrossEntropyLoss(z, y, classes) })")))));
  EXPECT_EQ(ChangedByAStep(trainer, {{"x", RandomFloats({2, 2}, 0)}, {"y", Int64s({2}, {0, 1})}}),
            Names{"w"});
}

TEST(TablesTest, AWeightInAConstantNodeIsAskedAboutAndCanBeNamed) {
  const Graph graph = Must(ParseOnnx(fixtures::ModelBytes(R"(
      (float[n, 2] x) => (loss) <float[2, 2] w = {0.3, -0.8, 0.5, 0.9}> {
        v = Constant<value = float[2, 2] {0.7, 0.1, -0.2, 0.4}>()
        a = MatMul(x, v) z = MatMul(a, w) loss = ReduceMean(z) })")));
  EXPECT_TRUE(fixtures::IsInvalid(PlainTrainer(graph), "\"v\" is a Constant node"));
  Trainer trainer = Must(PlainTrainer(graph, {"v", "w"}));
  EXPECT_EQ(ChangedByAStep(trainer, {{"x", RandomFloats({2, 2}, 0)}}), (Names{"v", "w"}));
}

TEST(TablesTest, ACheckpointNamesWhatTrains) {
  const Graph graph = WithTable(Floats({6}, {1, 0, 1, 1, 0, 1}), Applying("Mul"));
  for (const Names& names : {Names{"first", "second"}, Names{"first", "second", "table"}}) {
    const std::string path = fixtures::NewFolder() / "run.ckpt";
    Trainer first = Must(PlainTrainer(graph, {names.begin(), names.end()}));
    Must(first.Step(Squares()));
    ASSERT_TRUE(Succeeds(first.Save(path)));
    Trainer resumed = Must(PlainTrainer(graph, {}, path));
    EXPECT_EQ(ChangedByAStep(resumed, Squares()), names);
    Must(first.Step(Squares()));
    EXPECT_TRUE(SameBits(WeightsNow(resumed), WeightsNow(first)));
  }
}

}  // namespace
}  // namespace braid::test
