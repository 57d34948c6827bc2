// Float32 models in 16 bits: how close they stay, and how few casts and copies their plans have.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "engine/api/access.h"
#include "engine/session/rank_session.h"
#include "tests/cuda/fixture.h"
#include "tests/cuda/graphs.h"
#include "tests/support/has_kernel.h"

namespace braid::cuda::test {
namespace {

using Ints = std::vector<int64_t>;
using testing::HasSubstr;

constexpr Precision kSixteenBits[] = {Precision::kFloat16, Precision::kBFloat16};

class PrecisionTest : public CudaTest {
 protected:
  // Uniform, and scaled so that a sum of `terms` products keeps its size.
  Tensor Draw(const Ints& shape, int64_t terms = 3) {
    std::vector<float> values(engine::ElementCount(shape));
    for (float& x : values) x = static_cast<float>(random_.Uniform(-1, 1) * std::sqrt(3.0 / terms));
    return Tensor::FromValues<float>(shape, values).value();
  }

  Value Weights(const Ints& shape, int64_t terms) { return g_.Constant(Draw(shape, terms)); }

  Value Dense(Value x, int64_t inputs, int64_t outputs) {
    return g_.Add(g_.MatMul(x, Weights({inputs, outputs}, inputs)), Weights({outputs}, inputs));
  }

  Value Norm(Value x, int64_t width) {
    return g_.LayerNorm(x, Weights({width}, 1), Weights({width}, width));
  }

  Value Conv(Value x, int64_t inputs, int64_t outputs, int64_t size, int64_t stride = 1) {
    const int64_t terms = inputs * size * size;
    return g_.Op("Conv",
                 {x, Weights({outputs, inputs, size, size}, terms), Weights({outputs}, terms)},
                 {{"strides", Ints(2, stride)}, {"pads", Ints(4, size / 2)}});
  }

  // Two heads of 16 on [batch, tokens, 32].
  Value Attend(Value q, Value k, Value v, Value mask) {
    const auto heads = [&](Value x, const Ints& order) {
      return g_.Transpose(g_.Reshape(x, {0, 0, 2, 16}), order);
    };
    const Value scores = g_.MatMul(heads(q, {0, 2, 1, 3}), heads(k, {0, 2, 3, 1}));
    const Value weights = g_.Softmax(g_.Add(g_.Div(scores, g_.Scalar(4)), mask));
    return g_.Reshape(g_.Transpose(g_.MatMul(weights, heads(v, {0, 2, 1, 3})), {0, 2, 1, 3}),
                      {0, 0, 32});
  }

  static SessionOptions Options(Precision precision, bool fuse = true) {
    return {
        .devices = "cuda:0", .streams = 1, .precision = precision, .fallback = false, .fuse = fuse};
  }

  // The operators of the plan, less its transfers.
  static std::string Steps(const Graph& graph, const TensorMap& inputs,
                           const SessionOptions& options) {
    const auto session = Must(engine::RankSession::Create(engine::Access::Source(graph), options,
                                                          engine::LinkedBackends()));
    std::string steps;
    for (const auto& step : Must(session->Compile(inputs))->Describe(session->device()).steps) {
      if (step.op == "Upload" || step.op == "Download") continue;
      absl::StrAppend(&steps, steps.empty() ? "" : " ", step.op);
    }
    return steps;
  }

  // The worst error of any output against the CPU's float32, as a share of that output's largest
  // magnitude, in units of the type's rounding. It is infinite for a NaN.
  static double Error(const Graph& graph, const TensorMap& inputs, Precision precision) {
    const TensorMap actual =
        Session::Create(graph, Options(precision, false)).value().Run(inputs).value();
    double worst = 0;
    for (const auto& [name, expected] : OnCpu(graph, inputs)) {
      EXPECT_EQ(actual[name].dtype(), kFloat32);
      double largest = 0;
      double error = 0;
      for (int64_t i = 0; i < expected.size(); ++i) {
        const double right = expected.values<float>()[i];
        const double off = std::abs(actual[name].values<float>()[i] - right);
        largest = std::max(largest, std::abs(right));
        error = std::isnan(off) ? INFINITY : std::max(error, off);
      }
      worst = std::max(worst, error / largest);
    }
    return worst / (precision == Precision::kFloat16 ? 0x1p-11 : 0x1p-8);
  }

  GraphBuilder g_;
};

TEST_F(PrecisionTest, AnEncoderHasOneCastAtEachEndAndAFloat32Mask) {
  const Value present = g_.Cast(g_.Input("mask", kInt64, {2, 1, 1, 24}), kFloat32);
  const Value mask = g_.Mul(g_.Sub(g_.Scalar(1), present), g_.Scalar(-3.4028235e38F));
  Value x = Norm(g_.Input("x", kFloat32, {2, 24, 32}), 32);
  for (int layer = 0; layer < 2; ++layer) {
    const Value q = Dense(x, 32, 32);
    const Value k = Dense(x, 32, 32);
    x = Norm(g_.Add(Dense(Attend(q, k, Dense(x, 32, 32), mask), 32, 32), x), 32);
    x = Norm(g_.Add(Dense(g_.Gelu(Dense(x, 32, 64)), 64, 32), x), 32);
  }
  g_.Output("y", x);
  const Graph graph = g_.Build().value();
  // The second sequence is all padding, which a 16-bit mask would turn into NaNs.
  Ints tokens(48);
  std::fill_n(tokens.begin(), 19, 1);
  const TensorMap inputs = {{"mask", Tensor::FromValues<int64_t>({2, 1, 1, 24}, tokens).value()},
                            {"x", Draw({2, 24, 32})}};
  for (Precision precision : kSixteenBits) {
    // Some twenty roundings in turn, whose errors add as a random walk does.
    EXPECT_THAT(Error(graph, inputs, precision), testing::AllOf(testing::Gt(0.1), testing::Lt(8)));
    // Residuals are in the epilogues.
    EXPECT_THAT(Steps(graph, inputs, Options(precision, false)),
                HasSubstr("FusedMatMul LayerNormalization FusedMatMul FusedMatMul LayerNorm"));
  }
}

TEST_F(PrecisionTest, AResidualNetworkChangesTypeAndLayoutOnce) {
  Value x = g_.Relu(Conv(g_.Input("x", kFloat32, {2, 3, 32, 32}), 3, 8, 7, 2));
  x = g_.Op("MaxPool", {x},
            {{"kernel_shape", Ints{3, 3}}, {"strides", Ints{2, 2}}, {"pads", Ints(4, 1)}});
  for (int64_t channels : {8, 32}) {
    const int64_t stride = channels == 8 ? 2 : 1;
    const Value shortcut = channels == 8 ? Conv(x, 8, 32, 1, stride) : x;
    const Value inner = g_.Relu(Conv(g_.Relu(Conv(x, channels, 8, 1)), 8, 8, 3, stride));
    x = g_.Relu(g_.Add(Conv(inner, 8, 32, 1), shortcut));
  }
  g_.Output("y", Dense(g_.Op("Flatten", {g_.Op("GlobalAveragePool", {x})}), 32, 10));
  const Graph graph = g_.Build().value();
  if (!braid::test::HasKernel(device(), "FusedConv", kFloat16)) GTEST_SKIP() << "needs cuDNN";
  const TensorMap inputs = {{"x", Draw({2, 3, 32, 32})}};
  const std::string body =
      "FusedConv MaxPool Conv FusedConv FusedConv FusedConv FusedConv FusedConv FusedConv "
      "ReduceMean FusedMatMul";
  for (Precision precision : kSixteenBits) {
    EXPECT_THAT(Error(graph, inputs, precision), testing::AllOf(testing::Gt(0.1), testing::Lt(8)));
    EXPECT_EQ(Steps(graph, inputs, Options(precision)), "Cast Copy " + body + " Cast");
  }
  EXPECT_EQ(Steps(graph, inputs, Options(Precision::kTf32)), "Copy " + body);
  EXPECT_EQ(Steps(graph, inputs, Options(Precision::kFloat32)), body);
}

TEST_F(PrecisionTest, WhatWouldOverflowOrVanishStaysInFloat32) {
  const Value x = g_.Input("x", kFloat32, {4, 16});
  const Value large = g_.MatMul(x, g_.Mul(Weights({16, 16}, 16), g_.Scalar(2000)));
  g_.Output("squares", Dense(g_.Mul(large, large), 16, 8));
  g_.Output("huge", g_.MatMul(x, g_.Mul(Weights({16, 8}, 16), g_.Scalar(1e6F))));
  g_.Output("tiny", g_.MatMul(x, g_.Mul(Weights({16, 8}, 16), g_.Scalar(1e-7F))));
  const Value mean = g_.Op("ReduceMean", {g_.Op("Pow", {large, g_.Scalar(2)}), g_.Ints({0})});
  g_.Output("scaled", Dense(g_.Div(large, g_.Op("Sqrt", {mean})), 16, 8));
  // A residual that only a run shows to be large.
  const Value offset = g_.Input("offset", kFloat32, {4, 8});
  g_.Output("offset", g_.Gelu(g_.Add(Dense(x, 16, 8), offset)));
  const TensorMap inputs = {
      {"x", Draw({4, 16})},
      {"offset", Tensor::FromValues<float>({4, 8}, std::vector(32, 1e9F)).value()}};
  EXPECT_LT(Error(g_.Build().value(), inputs, Precision::kFloat16), 8);
}

TEST_F(PrecisionTest, PositionsKeepTheirDigits) {
  const Value positions = g_.Cast(g_.Input("positions", kInt64, {2, 2}), kFloat32);
  g_.Output("plane", g_.Op("Sin", {g_.MatMul(positions, Weights({2, 8}, 3))}));
  const Value times = g_.Input("times", kFloat32, {2, 1});
  g_.Output("line", Dense(g_.Op("Cos", {g_.MatMul(times, Weights({1, 8}, 3))}), 8, 8));
  const Graph graph = g_.Build().value();
  const TensorMap inputs = {
      {"positions", Tensor::FromValues<int64_t>({2, 2}, {301, 517, 259, 1001}).value()},
      {"times", Tensor::FromValues<float>({2, 1}, {777.7F, 333.3F}).value()}};
  for (Precision precision : kSixteenBits) EXPECT_LT(Error(graph, inputs, precision), 8);
}

TEST_F(PrecisionTest, ACacheIsReadInFloat32WhereItLies) {
  const Value x = g_.Input("x", kFloat32, {1, 1, 32});
  const auto cache = [&](const std::string& name) {
    const Value all = g_.Concat({g_.Input(name, kFloat32, {1, 9, 32}), Dense(x, 32, 32)}, 1);
    g_.Output("all_" + name, all);
    return all;
  };
  const Value q = Dense(x, 32, 32);
  const Value k = cache("k");
  g_.Output("y", Dense(Attend(q, k, cache("v"), Weights({10}, 3)), 32, 32));
  const Graph graph = g_.Build().value();
  const TensorMap inputs = {
      {"x", Draw({1, 1, 32})}, {"k", Draw({1, 9, 32})}, {"v", Draw({1, 9, 32})}};
  EXPECT_LT(Error(graph, inputs, Precision::kFloat16), 8);
  EXPECT_THAT(Steps(graph, inputs, Options(Precision::kFloat16)),
              testing::EndsWith("Cast FusedMatMul Cast"));
}

}  // namespace
}  // namespace braid::cuda::test
