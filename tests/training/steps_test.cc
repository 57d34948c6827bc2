// Training steps on each back end.

#include <algorithm>
#include <cmath>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "braid/braid.h"
#include "tests/onnx/fixtures.h"
#include "tests/support/helpers.h"
#include "tests/training/models.h"

namespace braid::test {
namespace {

class StepTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    for (const DeviceInfo& device : ListDevices()) {
      if (device.available && device.name == GetParam() + ":0") return;
    }
    GTEST_SKIP() << "there is no " << GetParam();
  }

  static Trainer Open(const Graph& graph, TrainOptions options = {}) {
    options.session = {.devices = GetParam(), .fallback = false};
    return Must(Trainer::Create(graph, options));
  }
};

// One weight under an optimizer, as PyTorch's manual writes it.
struct Reference {
  void Step(const Optimizer& optimizer, double rate, double gradient) {
    if (const Sgd* sgd = std::get_if<Sgd>(&optimizer)) {
      mean = sgd->momentum * mean + gradient + sgd->weight_decay * weight;
      weight -= rate * mean;
      return;
    }
    const auto& adam = std::get<AdamW>(optimizer);
    ++steps;
    weight -= rate * adam.weight_decay * weight;
    mean = adam.beta1 * mean + (1 - adam.beta1) * gradient;
    square = adam.beta2 * square + (1 - adam.beta2) * gradient * gradient;
    weight -= rate * mean / (1 - std::pow(adam.beta1, steps)) /
              (std::sqrt(square / (1 - std::pow(adam.beta2, steps))) + adam.epsilon);
  }

  double weight = 0;
  double mean = 0;
  double square = 0;
  int steps = 0;
};

TEST_P(StepTest, OptimizersFollowTheirFormulasThroughNewRatesAndASkippedStep) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"batch", 2});
  const Value error = g.Sub(g.Weight("w", Floats({2}, {1, -2})), x);
  g.Output("loss", g.Op("ReduceMean", {g.Mul(error, error)}));
  const Graph graph = Must(g.Build());
  for (const Optimizer& optimizer : std::vector<Optimizer>{
           Sgd{}, Sgd{.momentum = 0.9, .weight_decay = 0.1}, AdamW{},
           AdamW{.beta1 = 0.5, .beta2 = 0.7, .epsilon = 0.1, .weight_decay = 0.3}}) {
    Trainer trainer = Open(graph, {.optimizer = optimizer});
    Reference references[] = {{1}, {-2}};
    for (int step = 0; step < 6; ++step) {
      const double rate = 0.1 + 0.05 * step;
      ASSERT_TRUE(Succeeds(trainer.SetLearningRate(rate)));
      const std::vector<float> targets = {step == 2 ? INFINITY : 0.5F * static_cast<float>(step),
                                          3};
      const StepResult result = Must(trainer.Step({{"x", Floats({1, 2}, targets)}}));
      EXPECT_EQ(result.skipped, step == 2);
      const std::vector<float> weights = ToVector(WeightsNow(trainer)["w"]);
      double loss = 0;
      for (int i : {0, 1}) {
        const double gradient = references[i].weight - targets[i];
        loss += gradient * gradient / 2;
        if (step != 2) references[i].Step(optimizer, rate, gradient);
        EXPECT_NEAR(weights[i], references[i].weight, 2e-6) << "step " << step;
      }
      EXPECT_TRUE(result.loss == loss || std::abs(result.loss - loss) < 1e-5) << result.loss;
    }
    EXPECT_EQ(trainer.steps(), 6);
  }
}

TEST_P(StepTest, AResumedRunContinuesBitForBit) {
  const std::string path = fixtures::NewFolder() / "run.ckpt";
  const Graph graph = Classifier({.dropout = 0.3F, .normalizes = true});
  Trainer first = Open(graph);
  ASSERT_TRUE(Succeeds(first.SetLearningRate(0.02)));
  for (int step = 0; step < 3; ++step) Must(first.Step(Batch(6, step)));
  ASSERT_TRUE(Succeeds(first.Save(path)));
  Trainer second = Open(graph, {.resume_from = path});
  EXPECT_EQ(second.steps(), 3);
  for (int step = 3; step < 6; ++step) {
    EXPECT_EQ(Must(first.Step(Batch(6, step))).loss, Must(second.Step(Batch(6, step))).loss);
  }
  EXPECT_TRUE(SameBits(WeightsNow(first), WeightsNow(second)));
}

TEST_P(StepTest, OneStepOfSgdMovesEachWeightByItsGradient) {
  const Graph graph = Classifier();
  const TensorMap gradients =
      Must(Must(Session::Create(Must(Differentiate(graph, "loss")), {.devices = "cpu"}))
               .Run(Batch(5, 0)));
  Trainer trainer = Open(graph, {.optimizer = Sgd{}, .learning_rate = 1, .bucket_bytes = 200});
  Must(trainer.Step(Batch(5, 0)));
  for (const auto& [name, now] : WeightsNow(trainer)) {
    const std::vector<float> before = ToVector(Weights(graph)[name]);
    const std::vector<float> slope = ToVector(gradients["grad/" + name]);
    for (size_t i = 0; i < before.size(); ++i) {
      ASSERT_NEAR(now.values<float>()[i], before[i] - slope[i], 1e-6) << name << i;
    }
  }
}

TEST_P(StepTest, TwoRanksAverageOverTheLabelsThatCount) {
  const std::string second = GetParam() + ":1";
  if (GetParam() != "cpu" && std::ranges::count(ListDevices(), second, &DeviceInfo::name) == 0) {
    GTEST_SKIP() << "there is no " << second;
  }
  GraphBuilder g;
  const Value scores =
      g.Mul(g.Input("x", kFloat32, {"batch", 2}), g.Weight("w", Floats({2}, {1, 1})));
  g.Output("loss", g.Op("NegativeLogLikelihoodLoss", {scores, g.Input("label", kInt64, {"batch"})},
                        {{"ignore_index", -1}}));
  const Graph graph = Must(g.Build());
  for (const auto& [last, loss, weights] : {std::tuple(1, -4.0, std::vector{7 / 3.0, 11 / 3.0}),
                                            std::tuple(-1, -2.0, std::vector{3.0, 1.0})}) {
    Trainer trainer = Must(Trainer::Create(
        graph, {.optimizer = Sgd{},
                .learning_rate = 1,
                .session = {.devices = GetParam() + ":0," + second, .fallback = false}}));
    EXPECT_NEAR(Must(trainer.Step({{"x", Floats({4, 2}, {1, 2, 3, 4, 5, 6, 7, 8})},
                                   {"label", Int64s({4}, {0, 0, -1, last})}}))
                    .loss,
                loss, 1e-6);
    for (int i : {0, 1}) EXPECT_NEAR(ToVector(WeightsNow(trainer)["w"])[i], weights[i], 1e-6);
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, StepTest, testing::Values("cpu", "cuda"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace braid::test
