// Several ranks give the loss and the gradients of the whole batch, or refuse.

#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "braid/braid.h"
#include "tests/onnx/fixtures.h"
#include "tests/support/helpers.h"
#include "tests/training/models.h"

namespace braid::test {
namespace {

constexpr int64_t kIgnored = -100;

// `loss` ends a model in which "z" is [rows, 3], "y" has its labels, and "each" their losses.
Graph ModelWithLoss(const std::string& loss, const std::string& rows = "n") {
  const std::string text = absl::StrCat(
      R"((float[ROWS, 2] x, int64[ROWS] y, float[ROWS] mask) => (loss)
      <float[2, 3] w = {0.3, -0.8, 0.5, 0.9, 0.2, -0.4}, float[3] classes = {0.5, 2, 3.5},
       float half = {0.5}, float one = {1}, float three = {3}, int64 zero = {0},
       int64[1] first = {0}, int64[1] second = {1}, int64[1] end = {1000000}> {
        z = MatMul(x, w)
        each = SoftmaxCrossEntropyLoss<reduction = "none", ignore_index = -100>(z, y)
        )",
      loss, "}");
  return Must(ParseOnnx(fixtures::ModelBytes(absl::StrReplaceAll(text, {{"ROWS", rows}}))));
}

// No label of rows 3 to 5 counts, and no element of their mask is set.
TensorMap LabelledRows(int64_t begin, int64_t end) {
  const TensorMap all = {
      {"x", RandomFloats({9, 2}, 7)},
      {"y", Int64s({9}, {2, 0, 1, kIgnored, kIgnored, kIgnored, 1, kIgnored, 2})},
      {"mask", Floats({9}, {1, 1, 1, 0, 0, 0, 1, 0, 0})}};
  TensorMap part;
  for (const auto& [name, tensor] : all) part.Set(name, Must(tensor.Slice(0, begin, end)));
  return part;
}

StatusOr<Trainer> TrainerOfW(const Graph& graph, const std::string& devices) {
  return Trainer::Create(graph, {.weights = {"w"},
                                 .optimizer = Sgd{},
                                 .learning_rate = 1,
                                 .session = {.devices = devices, .threads = 1}});
}

// The reference is an ordinary session, which knows nothing of ranks.
void ExpectAStepOf(const Graph& whole, const TensorMap& batch, const Trainer& trainer,
                   const StepResult& result) {
  const Graph both = Must(Differentiate(whole, "loss", {"w"}));
  const TensorMap expected = Must(Must(Session::Create(both, {.devices = "cpu"})).Run(batch));
  const float loss = ToVector(expected["loss"])[0];
  EXPECT_FALSE(result.skipped);
  EXPECT_NEAR(result.loss, loss, 1e-5 * (1 + std::abs(loss)));
  const std::vector<float> before = ToVector(Weights(whole)["w"]);
  const std::vector<float> after = ToVector(WeightsNow(trainer)["w"]);
  const std::vector<float> slope = ToVector(expected["grad/w"]);
  for (size_t i = 0; i < slope.size(); ++i) {
    EXPECT_NEAR(before[i] - after[i], slope[i], 1e-5 * (1 + std::abs(slope[i]))) << i;
  }
}

constexpr const char* kThreeRanks = "cpu:0,cpu:1,cpu:2";

// These end in reductions of all the batch, so they also suit a graph that fixes its size.
constexpr const char* kPlainLosses[] = {
    "loss = SoftmaxCrossEntropyLoss<ignore_index = -100>(z, y)",
    "loss = SoftmaxCrossEntropyLoss<ignore_index = -100>(z, y, classes)",
    R"(loss = SoftmaxCrossEntropyLoss<ignore_index = -100, reduction = "sum">(z, y))",
    "p = LogSoftmax(z) loss = NegativeLogLikelihoodLoss<ignore_index = -100>(p, y, classes)",
    "k = Max(y, zero) loss = SoftmaxCrossEntropyLoss(z, k, classes)",
    "k = Max(y, zero) loss = SoftmaxCrossEntropyLoss(z, k)",
    R"(a = SoftmaxCrossEntropyLoss<ignore_index = -100>(z, y) b = Mul(a, half)
       c = ReduceSumSquare<keepdims = 0>(w) d = ReduceMean<keepdims = 0>(z) loss = Sum(b, c, d))",
    "a = Mul(each, mask) b = ReduceSum(a) c = ReduceSum(mask) loss = Div(b, c)",
    "a = Mul(each, mask) b = ReduceSum(a) c = ReduceSum(mask) d = Max(c, one) loss = Div(b, d)",
    "a = Mul(z, z) b = ReduceMean(a) loss = Sqrt(b)",
    "a = ReduceMax(z) b = ReduceMin(z) loss = Sub(a, b)",
};

constexpr const char* kOtherLosses[] = {
    "a = ReduceSum(each) loss = Mul(a, half)",
    "a = MatMul(each, mask) b = ReduceSum<keepdims = 0>(mask) loss = Div(a, b)",
    "a = ReduceSum(mask) b = Div(mask, a) c = Mul(each, b) loss = ReduceSum(c)",
    "a = ReduceSum(each) s = Shape<end = 1>(z) c = Cast<to = 1>(s) loss = Div(a, c)",
    "a = ReduceSum(z) s = Shape(z) p = ReduceProd(s) c = Cast<to = 1>(p) loss = Div(a, c)",
    R"(a = ReduceSum(z) s = Shape(z) t = Add(s, second) c = Cast<to = 1>(t) p = ReduceProd(c)
       loss = Div(a, p))",
    "m = ReduceMean(z, first) a = Sub(z, m) b = Tanh(a) c = Mul(b, z) loss = ReduceMean(c)",
    "a = ReduceSum(z, first) b = Tanh(a) loss = ReduceMean(b)",
    "t = Transpose(z) a = MatMul(t, z) loss = ReduceL2(a)",
    "loss = ReduceLogSumExp(z)",
    // z[arange(n), labels], as each of PyTorch's exporters writes it.
    R"(unit = Constant<value_int = 1>() width = Constant<value_int = 3>() s = Size(y)
       r = Range(zero, s, unit) k = Max(y, zero) p = Mul(r, width) i = Add(p, k)
       f = Flatten<axis = 2>(z) a = Gather(f, i) loss = ReduceMean(a))",
    R"(unit = Constant<value_int = 1>() s = Size(y) r = Range(zero, s, unit) k = Max(y, zero)
       p = Unsqueeze(r, second) q = Unsqueeze(k, second) i = Concat<axis = 1>(p, q)
       a = GatherND(z, i) loss = ReduceMean(a))",
    "t = Tanh(z) a = Concat<axis = 0>(z, t) loss = ReduceMean(a)",
};

void ExpectOneRanksStep(const std::string& loss) {
  SCOPED_TRACE(loss);
  const Graph graph = ModelWithLoss(loss);
  // A rank with no counted label, and a rank with no row.
  for (int64_t rows : {8, 2}) {
    Trainer trainer = Must(TrainerOfW(graph, kThreeRanks));
    const TensorMap batch = LabelledRows(0, rows);
    ExpectAStepOf(graph, batch, trainer, Must(trainer.Step(batch)));
  }
  Trainer each = Must(TrainerOfW(graph, kThreeRanks));
  ExpectAStepOf(graph, LabelledRows(0, 9), each,
                Must(each.StepEach({LabelledRows(0, 2), LabelledRows(2, 2), LabelledRows(2, 9)})));
  Trainer one = Must(TrainerOfW(graph, "cpu"));
  ExpectAStepOf(graph, LabelledRows(0, 9), one, Must(one.Step(LabelledRows(0, 9))));
}

TEST(WholeBatchTest, RanksGiveOneRanksLossAndGradient) {
  for (const char* loss : kPlainLosses) ExpectOneRanksStep(loss);
  for (const char* loss : kOtherLosses) ExpectOneRanksStep(loss);
}

TEST(WholeBatchTest, SoTheyDoWhenTheGraphFixesTheBatch) {
  std::vector<std::pair<std::string, std::string>> losses = {
      {"a = ReduceSum(each) loss = Div(a, three)", "loss = ReduceMean(each)"},
      {"a = Div(each, three) loss = ReduceSum(a)", "loss = ReduceMean(each)"},
      {"a = ReduceSum(each) b = Mul(a, half) loss = Div(b, three)",
       "a = ReduceMean(each) loss = Mul(a, half)"},
      {"a = ReduceMean(z, first) loss = ReduceSum(a)",
       "a = ReduceMean(z, first) loss = ReduceSum(a)"},
      {"a = Mul(each, half) loss = ReduceSum(a)", "a = Mul(each, half) loss = ReduceSum(a)"}};
  for (const char* loss : kPlainLosses) losses.emplace_back(loss, loss);
  for (const auto& [fixed, whole] : losses) {
    SCOPED_TRACE(fixed);
    Trainer trainer = Must(TrainerOfW(ModelWithLoss(fixed, "3"), kThreeRanks));
    ExpectAStepOf(
        ModelWithLoss(whole), LabelledRows(0, 9), trainer,
        Must(trainer.StepEach({LabelledRows(0, 3), LabelledRows(3, 6), LabelledRows(6, 9)})));
  }
  EXPECT_TRUE(
      Fails(TrainerOfW(ModelWithLoss("a = ReduceSum(each) loss = Mul(a, half)", "3"), kThreeRanks),
            StatusCode::kUnimplemented, "may or may not stand for the size of the batch"));
}

TEST(WholeBatchTest, TokensCountAlikeOnRanksWhoseLengthsDiffer) {
  const Graph graph = Must(ParseOnnx(fixtures::ModelBytes(R"(
      (float[n, t, 2] x, float[m, u] mask) => (loss)
      <float[2] w = {0.3, -0.8}> {
        z = MatMul(x, w) a = Tanh(z) b = Mul(a, mask) c = ReduceSum(b) d = ReduceSum(mask)
        e = Div(c, d) f = ReduceMean(z) loss = Add(e, f) })")));
  const std::vector<float> x = ToVector(RandomFloats({14}, 3));
  const std::vector<float> mask = {1, 0, 1, 1, 1, 0, 1};
  const auto tokens = [&](int64_t begin, int64_t rows, int64_t length) {
    const int64_t end = begin + rows * length;
    return TensorMap{{"x", Floats({rows, length, 2}, {x.begin() + 2 * begin, x.begin() + 2 * end})},
                     {"mask", Floats({rows, length}, {mask.begin() + begin, mask.begin() + end})}};
  };
  Trainer trainer = Must(TrainerOfW(graph, "cpu:0,cpu:1"));
  ExpectAStepOf(graph, tokens(0, 1, 7), trainer,
                Must(trainer.StepEach({tokens(0, 2, 1), tokens(2, 1, 5)})));
}

TEST(WholeBatchTest, RowsThatMeetInOtherWaysTrainOnOneRankOnly) {
  constexpr char kPositions[] =
      "unit = Constant<value_int = 1>() s = Size(y) r = Range(zero, s, unit) ";
  constexpr char kPicked[] = " a = Gather(z, k) b = Mul(a, z) loss = ReduceMean(b)";
  for (const auto& [loss, culprit] : std::vector<std::pair<std::string, std::string>>{
           {"a = Softmax<axis = 0>(z) b = Mul(a, z) loss = ReduceMean(b)", "(Softmax)"},
           {"t = Transpose(z) a = MatMul(z, t) loss = ReduceMean(a)", "(MatMul)"},
           {"a = CumSum(z, zero) loss = ReduceMean(a)", "(CumSum)"},
           {"a = Slice(z, second, end, first) loss = ReduceMean(a)", "(Slice)"},
           {"a = Slice(z, first, second, first) loss = ReduceMean(a)", "(Slice)"},
           {"a = Gather(z, zero) loss = ReduceMean(a)", "(Gather)"},
           {"k = Max(y, zero) a = Gather(z, k) loss = ReduceMean(a)", "(Gather)"},
           {std::string(kPositions) + "t = Add(r, unit) k = Mod(t, s)" + kPicked, "(Add)"},
           {std::string(kPositions) + "t = Sub(s, unit) k = Sub(t, r)" + kPicked, "(Sub)"},
           {std::string(kPositions) + "t = Sub(s, unit) u = Neg(unit) k = Range(t, u, u)" + kPicked,
            "(Range)"},
           {"a, i = TopK<axis = 0>(z, second) loss = ReduceMean(a)", "(TopK)"},
           {"k = Max(y, zero) i = Unsqueeze(k, second) a = GatherND(z, i) loss = ReduceMean(a)",
            "(GatherND)"},
           {"loss = ReduceProd(z)", "(ReduceProd)"},
           {"s = Size(y) r = Range(zero, s, unit) c = Cast<to = 1>(r) a = Mul(each, c) "
            "loss = ReduceMean(a) unit = Constant<value_int = 1>()",
            "(Cast)"}}) {
    SCOPED_TRACE(loss);
    const Graph graph = ModelWithLoss(loss);
    const StatusOr<Trainer> several = TrainerOfW(graph, kThreeRanks);
    EXPECT_TRUE(Fails(several, StatusCode::kUnimplemented, culprit));
    EXPECT_TRUE(Fails(several, StatusCode::kUnimplemented, "TrainOptions::count"));
    Trainer one = Must(TrainerOfW(graph, "cpu"));
    ExpectAStepOf(graph, LabelledRows(0, 9), one, Must(one.Step(LabelledRows(0, 9))));
  }
}

}  // namespace
}  // namespace braid::test
