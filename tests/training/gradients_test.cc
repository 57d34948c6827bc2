// Every gradient rule against finite differences in float64, which the CPU takes of the graph as it
// was given.

#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "braid/braid.h"
#include "engine/training/gradients/backward.h"
#include "tests/onnx/fixtures.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using Extents = std::vector<int64_t>;

// In ONNX's text syntax: nodes that make y of the inputs a, b, c and so on.
struct Case {
  std::vector<Extents> inputs;
  std::string nodes;
  std::string constants = {};
  double least = -1;  // The inputs lie between this and 2 more.
};

std::vector<Case> Elementwise() {
  std::vector<Case> cases;
  for (const char* op : {"Neg",
                         "Abs",
                         "Relu",
                         "LeakyRelu",
                         "Elu<alpha = 0.7>",
                         "Gelu",
                         "Gelu<approximate = \"tanh\">",
                         "Sigmoid",
                         "Tanh",
                         "Softplus",
                         "Softsign",
                         "Erf",
                         "Exp",
                         "Sin",
                         "Cos",
                         "Tan",
                         "Asin",
                         "Acos",
                         "Atan",
                         "Sinh",
                         "Cosh",
                         "Asinh",
                         "Atanh",
                         "Identity",
                         "Cast<to = 11>",
                         "Selu",
                         "Celu",
                         "Mish",
                         "HardSwish",
                         "HardSigmoid"}) {
    cases.push_back({{{2, 3}}, absl::StrCat("y = ", op, "(a)")});
  }
  for (const char* op : {"Log", "Sqrt", "Reciprocal", "Acosh"}) {
    cases.push_back({{{2, 3}}, absl::StrCat("y = ", op, "(a)"), "", 1.1});
  }
  for (const char* op : {"Add", "Sub", "Mul", "Div", "Pow", "Min", "Max"}) {
    cases.push_back({{{2, 1, 3}, {4, 1}}, absl::StrCat("y = ", op, "(a, b)"), "", 0.5});
    cases.push_back({{{}, {2, 3}}, absl::StrCat("y = ", op, "(a, b)"), "", 0.5});
  }
  cases.insert(
      cases.end(),
      {{{{2, 3}},
        "p = Pow(a, two) q = Pow(a, three) y = Mul(p, q)",
        "double two = {2}, int64 three = {3}"},
       {{{3}, {2, 1}}, "k = Less(a, b) y = Where(k, a, b)"},
       {{{2, 3}, {3}}, "y = PRelu(a, b)"},
       {{{4, 3}}, "y = Clip(a, low, high)", "double low = {-0.5}, double high = {0.4}"},
       {{{2, 3}, {3}, {1}}, "y = Mean(a, b, c)"},
       {{{5, 8}}, "y = Dropout<seed = 3>(a, ratio, on)", "float ratio = {0.4}, bool on = {1}"}});
  return cases;
}

std::vector<Case> Products() {
  std::vector<Case> cases;
  const std::vector<Extents> operands[] = {
      {{2, 3}, {3, 4}},          {{5, 2, 3}, {3, 4}},    {{2, 3}, {5, 3, 4}},
      {{5, 1, 2, 3}, {6, 3, 4}}, {{1, 2, 3}, {5, 3, 1}}, {{3}, {3, 4}},
      {{3}, {5, 3, 4}},          {{5, 2, 3}, {3}},       {{3}, {3}}};
  for (const std::vector<Extents>& pair : operands) cases.push_back({pair, "y = MatMul(a, b)"});
  const Extents image = {2, 4, 7, 6};
  cases.insert(
      cases.end(),
      {{{{3, 2}, {4, 3}, {4}},
        "y = Gemm<transA = 1, transB = 1, alpha = 0.5, beta = 2.0>(a, b, c)"},
       {{{5, 2, 3}, {3, 4}}, "y = Einsum<equation = \"bij,jk->kbi\">(a, b)"},
       {{{1, 2, 3}, {5, 3, 4}}, "y = Einsum<equation = \"bij,bjk->bik\">(a, b)"},
       {{{5, 2, 1}, {1, 3, 4}}, "y = Einsum<equation = \"bij,bjk->ik\">(a, b)"},
       // The first query sees no key.
       {{{1, 2, 2, 5}, {1, 2, 2, 5}, {1, 2, 2, 3}},
        "y = Attention<is_causal = 1>(a, b, c, m)",
        "bool[2] m = {0, 1}"},
       {{{1, 2, 2, 5}, {1, 2, 2, 5}, {1, 2, 2, 3}},
        "m = Log(p) y = Attention(a, b, c, m)",
        "double[2, 2] p = {0, 0, 1, 2}"},
       {{{2, 4, 3, 5}, {2, 2, 6, 5}, {2, 2, 6, 3}, {3, 6}}, "y = Attention(a, b, c, d)"},
       {{{2, 3, 8}, {2, 3, 8}, {2, 3, 8}},
        "y = Attention<is_causal = 1, q_num_heads = 2, kv_num_heads = 2>(a, b, c)"},
       {{{1, 2, 3, 6}, {4, 2}, {4, 2}},
        "y = RotaryEmbedding<interleaved = 1, rotary_embedding_dim = 4>(a, b, c, p)",
        "int64[1, 3] p = {3, 0, 3}"},
       {{{2, 3, 8}, {2, 3, 2}, {2, 3, 2}}, "y = RotaryEmbedding<num_heads = 2>(a, b, c)"},
       {{image, {5, 4, 3, 2}, {5}},
        "y = Conv<kernel_shape = [3, 2], pads = [1, 0, 2, 1]>(a, b, c)"},
       {{image, {6, 2, 2, 3}},
        "y = Conv<kernel_shape = [2, 3], group = 2, strides = [2, 3], dilations = [2, 1]>(a, b)"},
       {{image, {4, 1, 3, 3}},
        "y = Conv<kernel_shape = [3, 3], group = 4, strides = [2, 2], pads = [1, 1, 1, 1]>(a, b)"},
       {{image, {3, 4, 1, 1}}, "y = Conv<kernel_shape = [1, 1], strides = [2, 2]>(a, b)"},
       {{{2, 3, 9}, {2, 3, 4}}, "y = Conv<kernel_shape = [4], strides = [3], pads = [4, 0]>(a, b)"},
       {{{1, 2, 3, 4, 3}, {2, 2, 2, 2, 2}}, "y = Conv<kernel_shape = [2, 2, 2]>(a, b)"},
       {{image}, "y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(a)"},
       {{image},
        "y = MaxPool<kernel_shape = [2, 2], strides = [2, 3], dilations = [1, 2], ceil_mode = "
        "1>(a)"},
       {{image},
        "y = AveragePool<kernel_shape = [3, 2], strides = [2, 1], pads = [1, 1, 1, 0]>(a)"},
       {{image},
        "y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], "
        "count_include_pad = 1, ceil_mode = 1>(a)"},
       {{image}, "y = GlobalAveragePool(a)"},
       {{image}, "y = GlobalMaxPool(a)"}});
  return cases;
}

std::vector<Case> Reductions() {
  std::vector<Case> cases;
  for (const char* op : {"Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSumExp"}) {
    cases.push_back({{{2, 3, 4}},
                     absl::StrCat("y = Reduce", op, "<keepdims = 0>(a, k)"),
                     "int64[2] k = {0, -1}"});
    cases.push_back({{{2, 3}}, absl::StrCat("y = Reduce", op, "(a)")});
  }
  const Extents image = {2, 4, 3, 3};
  const std::string labels = "int64[4] k = {2, 0, 9, 2}";
  cases.insert(
      cases.end(),
      {{{{2, 4}}, "y = CumSum<exclusive = 1>(a, k)", "int64 k = {1}"},
       {{{2, 3, 4}}, "y = Softmax<axis = 1>(a)"},
       {{{2, 3, 4}}, "y = LogSoftmax(a)"},
       {{{2, 3, 4}, {3, 4}, {4}}, "y = LayerNormalization<axis = 1>(a, b, c)"},
       {{{2, 3, 4}, {4}}, "y = RMSNormalization(a, b)"},
       {{image, {4}, {4}, {4}, {4}}, "y = BatchNormalization(a, b, c, d, e)", "", 0.5},
       {{image, {4}, {4}},
        "y = BatchNormalization<training_mode = 1>(a, b, c, k, k)",
        "double[4] k = {1, 1, 1, 1}"},
       {{image, {4}, {4}}, "y = InstanceNormalization(a, b, c)"},
       {{image, {4}, {4}}, "y = GroupNormalization<num_groups = 2>(a, b, c)"},
       {{image}, "y = LRN<size = 4, alpha = 0.9>(a)"},
       {{{4, 3}, {3}}, "y = SoftmaxCrossEntropyLoss<ignore_index = 9>(a, k, b)", labels, 0.5},
       {{{4, 3}},
        "y = NegativeLogLikelihoodLoss<ignore_index = 9, reduction = \"none\">(a, k)",
        labels}});
  return cases;
}

std::vector<Case> Moves() {
  const Extents block = {2, 3, 4};
  const std::string pads = "int64[6] k = {0, 2, 1, 1, 0, -1}";
  const std::string rows = "int64[3, 1] k = {1, 0, 1}";
  const std::string picks = "int64[2, 3] k = {1, 0, 1, -1, 1, 0}";
  return {
      {{block}, "y = Reshape(a, k)", "int64[2] k = {4, -1}"},
      {{block},
       "u = Unsqueeze(a, k) s = Squeeze(u, k) y = Flatten<axis = 2>(s)",
       "int64[1] k = {1}"},
      {{block}, "t = Transpose<perm = [1, 2, 0]>(a) y = Transpose<perm = [1, 2, 0]>(t)"},
      {{{3, 1}}, "y = Expand(a, k)", "int64[3] k = {2, 1, 4}"},
      {{block, {2, 1, 4}}, "y = Concat<axis = 1>(a, b, a)"},
      {{block, {5, 0, 3}},
       "n = Slice(k, z, z) y = Concat<axis = 1>(b, a, n)",
       "double[1] k = {1}, int64[1] z = {0}"},
      {{{2, 6}}, "p, q, r = Split<axis = 1, num_outputs = 3>(a) y = Mul(p, r)"},
      {{block},
       "y = Slice(a, s, t, k)",
       "int64[2] s = {-3, 1}, int64[2] t = {3, 99}, int64[2] k = {-1, 1}"},
      {{block},
       "y = Slice(a, s, t, k, step)",
       "int64[1] s = {-1}, int64[1] t = {-9}, int64[1] k = {2}, int64[1] step = {-2}"},
      {{block}, "y = Pad(a, k, v)", pads + ", double v = {3}"},
      {{block}, "y = Pad<mode = \"reflect\">(a, k)", pads},
      {{block, {}}, "y = Pad(a, k, b)", pads},
      {{block}, "y = Pad<mode = \"reflect\">(a, k)", "int64[6] k = {0, 1, 7, 0, 2, 0}"},
      {{block}, "y = Pad<mode = \"edge\">(a, k, , i)", "int64[2] k = {2, 1}, int64[1] i = {-2}"},
      {{{3, 4}}, "y = Gather(a, k)", picks},
      {{block}, "y = Gather<axis = 1>(a, k)", picks},
      {{block}, "y = Gather<axis = 2>(a, k)", "int64 k = {-1}"},
      {{{2, 3}}, "y = GatherElements(a, k)", picks},
      {{block}, "y = GatherND(a, k)", rows},
      {{{2, 5}}, "y, i = TopK(a, k)", "int64[1] k = {2}"},
      {{{2, 4}, {3, 4}}, "y = ScatterND(a, k, b)", rows},
      {{{2, 4}, {3, 4}}, "y = ScatterND<reduction = \"add\">(a, k, b)", rows},
      {{{2, 4}, {2, 3}}, "y = ScatterElements<axis = 1, reduction = \"add\">(a, k, b)", picks},
      {{{2, 3}}, "y = Tile(a, k)", "int64[2] k = {2, 3}"},
      {{{5, 2}}, "y = CenterCropPad(a, k)", "int64[2] k = {3, 4}"},
      {{{1, 4, 2, 3}},
       "d = DepthToSpace<blocksize = 2>(a) t = Tanh(d) y = SpaceToDepth<blocksize = 2>(t)"},
      {{{3, 2}}, "y = ReverseSequence(a, k)", "int64[2] k = {3, 2}"},
      {{{3, 3}}, "y = Trilu(a)"},
  };
}

std::string NameOf(size_t input) { return std::string(1, static_cast<char>('a' + input)); }

// The loss weighs each element of y differently. If `symbolic`, no two extents are known to be
// equal or to be 1.
Graph Parse(const Case& example, bool symbolic) {
  std::vector<std::string> inputs;
  for (const Extents& shape : example.inputs) {
    const std::string name = NameOf(inputs.size());
    std::vector<std::string> dims;
    for (int64_t extent : shape) {
      dims.push_back(symbolic ? absl::StrCat(name, "_", dims.size()) : absl::StrCat(extent));
    }
    inputs.push_back(absl::StrCat(
        "double", dims.empty() ? "" : "[" + absl::StrJoin(dims, ",") + "]", " ", name));
  }
  return Must(ParseOnnx(fixtures::ModelBytes(
      absl::StrCat(
          "(", absl::StrJoin(inputs, ", "), ") => (loss) <int64 first = {1}, int64[1] flat = {-1}",
          example.constants.empty() ? "" : ", ", example.constants, "> {", example.nodes, R"(
        size = Size(y) end = Add(size, first) places = Range(first, end, first)
        angles = Cast<to = 11>(places) factors = Sin(angles)
        list = Reshape(y, flat) loss = MatMul(list, factors) })"),
      23)));
}

class GradientTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    for (const DeviceInfo& device : ListDevices()) {
      if (device.available && device.name == GetParam() + ":0") return;
    }
    GTEST_SKIP() << "there is no " << GetParam();
  }

  Tensor Draw(const Extents& shape, double least) {
    Tensor tensor = Must(Tensor::Allocate(kFloat64, shape));
    std::uniform_real_distribution<double> uniform(least + 0.05, least + 1.95);
    for (double& value : tensor.values<double>()) value = uniform(random_);
    return tensor;
  }

  void Check(const Case& example, bool symbolic) {
    SCOPED_TRACE(absl::StrCat(example.nodes, " on ", testing::PrintToString(example.inputs),
                              symbolic ? ", symbolic" : ""));
    TensorMap inputs;
    std::vector<std::string> names;
    for (const Extents& shape : example.inputs) {
      inputs.Set(names.emplace_back(NameOf(names.size())), Draw(shape, example.least));
    }
    const Graph graph = Parse(example, symbolic);
    const auto differentiate = [&]() -> StatusOr<TensorMap> {
      BRAID_ASSIGN_OR_RETURN(const Graph both, Differentiate(graph, "loss", names));
      BRAID_ASSIGN_OR_RETURN(const Session session,
                             Session::Create(both, {.devices = GetParam(), .fallback = false}));
      return session.Run(inputs);
    };
    const StatusOr<TensorMap> outputs = differentiate();
    ASSERT_TRUE(Succeeds(outputs));
    const auto open = [&] {
      return Must(Session::Create(graph, {.devices = "cpu", .threads = 1}));
    };
    Session forward = open();
    // Only a session's first run drops what the gradient's did.
    const bool draws = example.nodes.find("Dropout") != std::string::npos;
    for (const auto& [name, input] : inputs) {
      const Tensor gradient = (*outputs)["grad/" + name];
      ASSERT_EQ(fixtures::Extents(gradient), fixtures::Extents(input));
      for (int64_t i = 0; i < input.size(); ++i) {
        constexpr double kStep = 1e-6;
        double& element = input.values<double>()[i];
        const double middle = element;
        const auto loss_at = [&](double value) {
          element = value;
          if (draws) forward = open();
          return Must(forward.Run(inputs))["loss"].values<double>()[0];
        };
        const double slope = (loss_at(middle + kStep) - loss_at(middle - kStep)) / (2 * kStep);
        element = middle;
        ASSERT_NEAR(gradient.values<double>()[i], slope, 1e-7 * (1 + std::abs(slope)))
            << name << "[" << i << "]";
      }
    }
  }

  void CheckAll(const std::vector<Case>& cases) {
    for (const Case& example : cases) {
      for (bool symbolic : {false, true}) Check(example, symbolic);
    }
  }

  std::mt19937 random_{1};
};

TEST_P(GradientTest, Elementwise) { CheckAll(Elementwise()); }
TEST_P(GradientTest, Products) { CheckAll(Products()); }
TEST_P(GradientTest, Reductions) { CheckAll(Reductions()); }
TEST_P(GradientTest, Moves) { CheckAll(Moves()); }

TEST_P(GradientTest, OperatorsThatNeedFixedShapes) {
  Check({{{2, 4, 3, 4}, {4, 3, 3, 2}, {6}},
         "y = ConvTranspose<group = 2, strides = [2, 3], pads = [1, 0, 0, 1]>(a, b, c)"},
        false);
  Check(
      {{{1, 2, 5, 6}, {3, 2, 2, 3}}, "y = Conv<auto_pad = \"SAME_LOWER\", strides = [2, 1]>(a, b)"},
      false);
  Check({{{3, 2, 2}, {1, 8, 2}, {1, 8, 2}}, "y = LSTM<hidden_size = 2>(a, b, c)"}, false);
  Check({{{2, 3}},
         "y = If<then_branch = t() => (p) { p = Tanh(a) }, else_branch = e() => (q) { q = Floor(a) "
         "}>(on)",
         "bool on = {1}"},
        false);
}

TEST_P(GradientTest, AProductBesideZeros) {
  GraphBuilder g;
  const Value rows = g.Op("ReduceProd", {g.Input("x", kFloat32, {3, 3}), g.Ints({1})});
  g.Output("loss", g.Op("ReduceSum", {rows}));
  const Session session = Must(Session::Create(Must(Differentiate(Must(g.Build()), "loss", {"x"})),
                                               {.devices = GetParam()}));
  EXPECT_EQ(
      ToVector(Must(session.Run({{"x", Floats({3, 3}, {2, 4, 8, 2, 0, 4, 0, 3, 0})}}))["grad/x"]),
      (std::vector<float>{32, 16, 8, 0, 8, 0, 0, 0, 0}));
}

TEST_P(GradientTest, EachRuleHasACase) {
  std::string all;
  for (auto family : {Elementwise, Products, Reductions, Moves}) {
    for (const Case& example : family()) all += example.nodes;
  }
  for (auto family : {engine::ElementwiseRules, engine::ProductRules, engine::ReductionRules,
                      engine::MovementRules}) {
    for (const engine::GradientRule& rule : family()) {
      const auto has = [&](const char* next) {
        return all.find(absl::StrCat("= ", rule.op, next)) != std::string::npos;
      };
      EXPECT_TRUE(has("(") || has("<")) << rule.op;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, GradientTest, testing::Values("cpu", "cuda"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace braid::test
