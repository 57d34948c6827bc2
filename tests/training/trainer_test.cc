// The trainer on the CPU: ranks, plans, what trains, and what it leaves behind.

#include "engine/training/trainer.h"

#include <cmath>
#include <set>
#include <string>
#include <vector>

#include "braid/braid.h"
#include "engine/api/access.h"
#include "gmock/gmock.h"
#include "tests/onnx/fixtures.h"
#include "tests/support/helpers.h"
#include "tests/training/models.h"

namespace braid::test {
namespace {

using fixtures::IsInvalid;
using fixtures::IsUnsupported;
using testing::Lt;

TrainOptions On(const std::string& devices, TrainOptions options = {}) {
  options.session = {.devices = devices, .threads = 1};
  return options;
}

std::unique_ptr<engine::Trainer> Inside(const Graph& graph, const TrainOptions& options) {
  return Must(engine::Trainer::Create(
      {engine::Access::Source(graph), engine::Access::WeightsOf(graph).ids, {.has_file = false}},
      options, engine::LinkedBackends(), engine::LinkedTransports()));
}

void ExpectClose(const TensorMap& actual, const TensorMap& expected) {
  for (const auto& [name, tensor] : expected) {
    for (int64_t i = 0; i < tensor.size(); ++i) {
      ASSERT_NEAR(actual[name].values<float>()[i], tensor.values<float>()[i], 1e-5) << name << i;
    }
  }
}

TEST(TrainerTest, UnevenAndEmptyShardsTrainAsOneRankDoes) {
  const TrainOptions options = {.optimizer = Sgd{0.9}, .learning_rate = 0.3, .bucket_bytes = 200};
  Trainer one = Must(Trainer::Create(Classifier(), On("cpu", options)));
  Trainer three = Must(Trainer::Create(Classifier(), On("cpu:0,cpu:1,cpu:2", options)));
  for (int64_t rows : {7, 6, 2, 1, 8}) {
    const StepResult result = Must(three.Step(Batch(rows, rows)));
    EXPECT_NEAR(result.loss, Must(one.Step(Batch(rows, rows))).loss, 1e-6);
    ASSERT_EQ(result.outputs.size(), 3);
    EXPECT_EQ(result.outputs[0].size(), 2);
    EXPECT_EQ(result.outputs[0]["logits"].shape()[0], (rows + 2) / 3);
  }
  const TensorMap batch = Batch(9, 0);
  const auto part = [&](int64_t begin, int64_t end) {
    return TensorMap{{"x", Must(batch["x"].Slice(0, begin, end))},
                     {"label", Must(batch["label"].Slice(0, begin, end))}};
  };
  EXPECT_NEAR(Must(three.StepEach({part(0, 1), part(1, 7), part(7, 9)})).loss,
              Must(one.Step(batch)).loss, 1e-6);
  EXPECT_NEAR(Must(three.StepEach({part(0, 0), part(0, 7), part(7, 9)})).loss,
              Must(one.Step(batch)).loss, 1e-6);
  ExpectClose(WeightsNow(three), WeightsNow(one));
}

TEST(TrainerTest, ASumIsDividedByAllRanksTerms) {
  GraphBuilder g;
  const Value mask = g.Input("mask", kFloat32, {"batch", 2});
  g.Output("loss", g.Op("ReduceSum", {g.Mul(mask, g.Weight("w", Floats({2}, {4, 8})))}));
  g.Output("terms", g.Op("ReduceSum", {g.Cast(mask, kInt64)}));
  Trainer trainer = Must(Trainer::Create(
      Must(g.Build()),
      On("cpu:0,cpu:1,cpu:2", {.count = "terms", .optimizer = Sgd{}, .learning_rate = 1})));
  EXPECT_EQ(Must(trainer.Step({{"mask", Floats({4, 2}, {1, 1, 1, 0, 0, 0, 1, 0})}})).loss, 5);
  EXPECT_EQ(ToVector(WeightsNow(trainer)["w"]), (std::vector{3.25F, 7.75F}));
  EXPECT_EQ(Must(trainer.Step({{"mask", Floats({1, 2}, {0, 1})}})).loss, 7.75);
}

TEST(TrainerTest, TheBatchNeedNotBeTheFirstInput) {
  GraphBuilder g;
  const Value scales = g.Input("scales", kFloat32, {1});
  const Value x = g.Mul(g.Input("x", kFloat32, {"batch"}), scales);
  g.Output("loss", g.Op("ReduceMean", {g.Mul(x, g.Weight("w", Floats({}, {1})))}));
  Trainer trainer = Must(Trainer::Create(Must(g.Build()), On("cpu:0,cpu:1")));
  const Tensor two = Floats({1}, {2});
  EXPECT_EQ(Must(trainer.StepEach({{{"scales", two}, {"x", Floats({1}, {5})}},
                                   {{"scales", two}, {"x", Floats({3}, {1, 1, 1})}}}))
                .loss,
            4);
}

TEST(TrainerTest, ReplicasStayIdenticalAndSkipOrFailTogether) {
  const auto trainer = Inside(Classifier({.dropout = 0.2F, .normalizes = true}), On("cpu:0,cpu:1"));
  for (int step = 0; step < 3; ++step) EXPECT_FALSE(Must(trainer->Step(Batch(7, step))).skipped);
  const TensorMap before = Must(trainer->States(0));
  const TensorMap poisoned = Batch(7, 0);
  poisoned["x"].values<float>().back() = NAN;
  EXPECT_TRUE(Must(trainer->Step(poisoned)).skipped);
  const TensorMap mislabelled = Batch(7, 0);
  mislabelled["label"].values<int64_t>().back() = 4;
  EXPECT_TRUE(Fails(trainer->Step(mislabelled), StatusCode::kOutOfRange, "rank 1"));
  for (size_t rank : {0, 1}) EXPECT_TRUE(SameBits(Must(trainer->States(rank)), before));
  EXPECT_EQ(trainer->progress().steps, 4);
  EXPECT_EQ(trainer->progress().updates, 3);
}

TEST(TrainerTest, BucketsLeaveEarlyWithNoCopyAndUpdatesRunInPlace) {
  const auto trainer = Inside(Classifier(), On("cpu:0,cpu:1", {.bucket_bytes = 128}));
  const engine::Plan plan = Must(trainer->PlanFor(Batch(8, 0))).plan;
  std::vector<int64_t> ready;  // The step that each bucket waits for.
  int64_t last_product = 0;
  int updates = 0;
  for (const engine::Plan::Step& step : plan.steps) {
    const engine::Plan::Stream& stream = plan.streams[step.stream];
    if (stream.rank != 0) continue;
    if (step.collective && step.collective->dtype == kFloat32) {
      EXPECT_EQ(stream.role, engine::Role::kCommunication);
      EXPECT_EQ(step.reads[0].offset, step.writes[0].offset);
      ready.push_back(step.waits.at(0));
    }
    EXPECT_FALSE(step.name == "step" && step.op == "Concat");
    if (step.op == "MatMul") last_product = step.id;
    if (plan.buffers[step.writes[0].buffer].kind != engine::BufferKind::kState) continue;
    EXPECT_EQ(step.op, "FusedPointwise");
    EXPECT_EQ(ready.size(), 3);
    ++updates;
  }
  // The second layer's weights, the first's with its bias, and the filters.
  EXPECT_THAT(ready, testing::ElementsAre(Lt(ready.at(1)), Lt(last_product), last_product));
  EXPECT_EQ(updates, 3 * 4);
}

TEST(TrainerTest, ANewLearningRateNeedsNoNewPlan) {
  Trainer trainer = Must(Trainer::Create(Classifier(), On("cpu")));
  for (double rate : {0.1, 0.0, 0.2}) {
    const TensorMap before = WeightsNow(trainer);
    ASSERT_TRUE(Succeeds(trainer.SetLearningRate(rate)));
    Must(trainer.Step(Batch(4, 0)));
    EXPECT_EQ(static_cast<bool>(SameBits(WeightsNow(trainer), before)), rate == 0);
  }
  EXPECT_EQ(trainer.plans_built(), 1);
  EXPECT_TRUE(IsInvalid(trainer.SetLearningRate(NAN), "the learning rate is nan"));
  EXPECT_EQ(trainer.learning_rate(), 0.2);
}

TEST(TrainerTest, DropoutDiffersByStepAndRank) {
  Trainer trainer = Must(Trainer::Create(Classifier({.width = 64, .dropout = 0.5F}),
                                         On("cpu:0,cpu:1", {.learning_rate = 0})));
  std::set<std::vector<float>> seen;
  for (int step = 0; step < 3; ++step) {
    const StepResult result = Must(trainer.StepEach({Batch(2, 0), Batch(2, 0)}));
    for (const TensorMap& outputs : result.outputs) seen.insert(ToVector(outputs["logits"]));
  }
  EXPECT_EQ(seen.size(), 6);
}

TEST(TrainerTest, OnlyTheChosenWeightsTrain) {
  const Graph graph = Must(ParseOnnx(fixtures::ModelBytes(R"((float[n] x) => (loss)
      <float[1] a = {1}, float[1] b = {1}, float scale = {2}, float[1] unused = {1}> {
        p = Mul(x, a) q = Add(p, b) r = Mul(q, scale) loss = ReduceMean(r) })")));
  const auto after_a_step = [&](std::vector<std::string> names) {
    Trainer trainer = Must(Trainer::Create(
        graph, On("cpu", {.weights = std::move(names), .optimizer = Sgd{}, .learning_rate = 1})));
    Must(trainer.Step({{"x", Floats({1}, {3})}}));
    std::vector<float> values;
    for (const auto& weight : WeightsNow(trainer)) values.push_back(ToVector(weight.tensor)[0]);
    return values;
  };
  EXPECT_EQ(after_a_step({}), (std::vector<float>{-5, -1, 2, 1}));
  EXPECT_EQ(after_a_step({"scale", "b"}), (std::vector<float>{1, -1, -2, 1}));
  EXPECT_TRUE(IsInvalid(Trainer::Create(graph, {.weights = {"unused"}}), "no gradient reaches"));
  EXPECT_TRUE(IsInvalid(Trainer::Create(graph, {.weights = {"x"}}), "no weight"));
}

TEST(TrainerTest, SixteenBitWeightsKeepUpdatesThatTheyCannotHold) {
  const Graph graph = Must(ParseOnnx(
      fixtures::ModelBytes("() => (loss) <float16[1] w = {15360}> { loss = Cast<to = 1>(w) }")));
  Trainer trainer =
      Must(Trainer::Create(graph, On("cpu", {.optimizer = Sgd{}, .learning_rate = 0x1p-14})));
  for (int step = 0; step < 8; ++step) Must(trainer.Step({}));
  EXPECT_EQ(Must(trainer.Step({})).loss, 1 - 0x1p-11);
  EXPECT_EQ(WeightsNow(trainer)["w"].dtype(), kFloat16);
}

TEST(TrainerTest, RefusesWhatCannotWork) {
  const auto create = [](const TrainOptions& options) {
    return Trainer::Create(Classifier(), options);
  };
  EXPECT_TRUE(IsInvalid(create({.loss = "logits"}), "must be one number"));
  EXPECT_TRUE(IsInvalid(create({.count = "n"}), "no output \"n\""));
  EXPECT_TRUE(IsInvalid(create({.optimizer = Sgd{1}}), "momentum is 1"));
  EXPECT_TRUE(IsInvalid(create({.optimizer = AdamW{.epsilon = 0}}), "epsilon is 0"));
  EXPECT_TRUE(IsInvalid(create({.learning_rate = -1}), "the learning rate is -1"));
  EXPECT_TRUE(IsInvalid(create({.session = {.parallel = Parallel::kData}}), "`parallel`"));
  Trainer trainer = Must(create(On("cpu:0,cpu:1")));
  EXPECT_TRUE(IsInvalid(trainer.Step(Batch(0, 0)), "the batch is empty"));
  EXPECT_TRUE(IsInvalid(trainer.Step({{"x", Batch(4, 0)["x"]}, {"label", Batch(5, 0)["label"]}}),
                        "has 5 rows"));
  EXPECT_TRUE(IsInvalid(trainer.Step({{"x", Batch(4, 0)["x"]}}), "label"));
  EXPECT_TRUE(IsInvalid(trainer.StepEach({Batch(4, 0)}), "2 ranks"));
  EXPECT_FALSE(Must(trainer.Step(Batch(4, 0))).skipped);
}

TEST(TrainerTest, TheTrainedGraphIsForInferenceAndSurvivesAFile) {
  Trainer trainer =
      Must(Trainer::Create(Classifier({.dropout = 0.5F, .normalizes = true}), On("cpu")));
  Must(trainer.Step(Batch(6, 0)));
  const Graph trained = Must(trainer.Trained({"logits"}));
  ASSERT_EQ(trained.inputs().size(), 1);
  EXPECT_NE(ToVector(Weights(trained)["variance"])[0], 1);
  const std::string path = fixtures::NewFolder() / "trained.onnx";
  ASSERT_TRUE(Succeeds(SaveOnnx(trained, path)));
  const Graph loaded = Must(LoadOnnx(path));
  EXPECT_TRUE(SameBits(Weights(loaded), Weights(trained)));

  // Now a row's result depends neither on its place nor on the others.
  const Tensor x = Batch(5, 1)["x"];
  const auto logits = [](const Graph& graph, const Tensor& rows) {
    return Must(Must(Session::Create(graph, {.devices = "cpu"})).Run({{"x", rows}}))["logits"];
  };
  ExpectClose({{"y", logits(loaded, Must(x.Slice(0, 3, 4)))}},
              {{"y", Must(logits(trained, x).Slice(0, 3, 4))}});
}

TEST(SaveOnnxTest, OldOpsetsAndClashingNamesComeBackAlike) {
  const Graph old = Must(ParseOnnx(fixtures::ModelBytes(R"((float[n, 2, 3] x) => (y, x, w)
      <float[1] w = {5}> {
        a, b = Split<axis = 1>(x) s = Softmax(b) p = Pad<pads = [0, 0, 1, 0, 0, 0], value = 2.0>(s) y = ReduceMean<axes = [2]>(p) })",
                                                        9)));
  const std::string path = fixtures::NewFolder() / "model.onnx";
  ASSERT_TRUE(Succeeds(SaveOnnx(old, path)));
  const auto outputs = [](const Graph& graph) {
    return Must(
        Must(Session::Create(graph, {.devices = "cpu"})).Run({{"x", RandomFloats({2, 2, 3}, 0)}}));
  };
  EXPECT_TRUE(SameBits(outputs(Must(LoadOnnx(path))), outputs(old)));

  GraphBuilder g;
  const Value state = g.State("sum", Floats({1}, {0}));
  g.Assign(state, g.Tanh(state));
  g.Output("y", state);
  const std::string before = fixtures::Contents(path);
  EXPECT_TRUE(IsUnsupported(SaveOnnx(Must(g.Build()), path), "state \"sum\" is assigned"));
  GraphBuilder narrow;
  const Value bytes = narrow.Input("x", kInt8, {2, 2});
  narrow.Output("y", narrow.MatMul(bytes, bytes));
  EXPECT_TRUE(IsUnsupported(SaveOnnx(Must(narrow.Build()), path), "int8"));
  EXPECT_EQ(fixtures::Contents(path), before);
  EXPECT_TRUE(IsInvalid(SaveOnnx(old, path + "/deeper.onnx"), "cannot write"));
}

}  // namespace
}  // namespace braid::test
