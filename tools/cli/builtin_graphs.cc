#include "tools/cli/builtin_graphs.h"

#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tools/cli/elements.h"

namespace braid::cli {
namespace {

// Adds layers with random weights. As with any builder, the first error waits for the end.
class LayerBuilder : public GraphBuilder {
 public:
  // Scaled so that a sum of `fan_in` terms keeps the variance of its input.
  Value Weights(std::vector<int64_t> shape, int64_t fan_in) {
    const StatusOr<Tensor> tensor = RandomTensor(kFloat32, std::move(shape), absl::StrCat(++count_),
                                                 std::sqrt(3.0 / static_cast<double>(fan_in)));
    if (tensor.ok()) return Constant(*tensor);
    if (status_.ok()) status_ = tensor.status();
    return {};
  }

  Value Dense(Value x, int64_t in, int64_t out) {
    const Value product = MatMul(x, Weights({in, out}, in));
    return Add(product, Weights({out}, in));
  }

  Value Normalize(Value x, int64_t width) {
    const Value scale = Weights({width}, 1);
    return LayerNorm(x, scale, Weights({width}, width));
  }

  StatusOr<Graph> Finish() const {
    BRAID_RETURN_IF_ERROR(status_);
    return Build();
  }

 private:
  int count_ = 0;
  Status status_;
};

// Only the three projections are independent, so this shows what streams cost on a chain.
StatusOr<Graph> Attention() {
  constexpr int64_t kTokens = 128;
  constexpr int64_t kHeads = 12;
  constexpr int64_t kHeadWidth = 64;
  constexpr int64_t kWidth = kHeads * kHeadWidth;
  LayerBuilder g;
  const Value x = g.Input("x", kFloat32, {1, kTokens, kWidth});
  const Value mask = g.Input("mask", kFloat32, {1, 1, 1, kTokens});
  const auto project = [&](std::vector<int64_t> order) {
    return g.Transpose(g.Reshape(g.Dense(x, kWidth, kWidth), {1, kTokens, kHeads, kHeadWidth}),
                       std::move(order));
  };
  const Value queries = project({0, 2, 1, 3});
  const Value keys = project({0, 2, 3, 1});
  const Value values = project({0, 2, 1, 3});
  const Value scale = g.Scalar(1 / std::sqrt(float{kHeadWidth}));
  const Value shares = g.Softmax(g.Add(g.Mul(g.MatMul(queries, keys), scale), mask));
  const Value merged =
      g.Reshape(g.Transpose(g.MatMul(shares, values), {0, 2, 1, 3}), {1, kTokens, kWidth});
  const Value attended = g.Normalize(g.Add(g.Dense(merged, kWidth, kWidth), x), kWidth);
  const Value hidden = g.Gelu(g.Dense(attended, kWidth, 4 * kWidth));
  g.Output("y", g.Normalize(g.Add(g.Dense(hidden, 4 * kWidth, kWidth), attended), kWidth));
  return g.Finish();
}

// Many independent chains of matmuls, each too small to fill a device.
StatusOr<Graph> Ranking() {
  constexpr int64_t kTowers = 32;
  constexpr int64_t kCandidates = 32;
  LayerBuilder g;
  std::vector<Value> embeddings;
  for (int64_t tower = 0; tower < kTowers; ++tower) {
    const Value features = g.Input(absl::StrCat("features_", tower), kFloat32, {kCandidates, 128});
    const Value hidden = g.Relu(g.Dense(g.Relu(g.Dense(features, 128, 256)), 256, 128));
    embeddings.push_back(g.Normalize(g.Dense(hidden, 128, 32), 32));
  }
  const Value joined = g.Relu(g.Dense(g.Concat(embeddings, 1), kTowers * 32, 256));
  g.Output("score", g.Sigmoid(g.Dense(joined, 256, 1)));
  return g.Finish();
}

// One branch for each way to broadcast. A matmul with a vector ends each, and keeps outputs small.
StatusOr<Graph> BroadcastMatMuls() {
  LayerBuilder g;
  const Value heads = g.Input("heads", kFloat32, {4, 12, 128, 64});
  const Value rows = g.Input("rows", kFloat32, {4, 1, 128, 64});
  const Value columns = g.Input("columns", kFloat32, {1, 12, 64, 128});
  const auto output = [&](const char* name, Value product, int64_t width) {
    g.Output(name, g.MatMul(product, g.Weights({width}, width)));
  };
  output("shared_right", g.MatMul(heads, g.Weights({64, 128}, 64)), 128);
  output("shared_left", g.MatMul(g.Weights({128, 128}, 128), heads), 64);
  output("both_sides", g.MatMul(rows, columns), 128);
  output("transposed", g.MatMul(heads, g.Transpose(rows, {0, 1, 3, 2})), 128);
  return g.Finish();
}

constexpr BuiltinGraph kGraphs[] = {
    {"attention", "a BERT-base encoder block on 128 tokens", Attention},
    {"ranking", "32 towers of three layers, scoring 32 candidates", Ranking, true},
    {"matmuls", "four broadcast products of 48 matrices each", BroadcastMatMuls},
};

}  // namespace

std::span<const BuiltinGraph> BuiltinGraphs() { return kGraphs; }

}  // namespace braid::cli
