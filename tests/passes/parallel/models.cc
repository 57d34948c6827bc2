#include "tests/passes/parallel/models.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <random>

#include "tests/support/helpers.h"

namespace braid::test {

Value Layers::Weight(const std::vector<int64_t>& shape, int64_t terms) {
  const Tensor weight = RandomFloats(shape, ++seed_);
  for (float& value : weight.values<float>()) value *= 2 / std::sqrt(static_cast<float>(terms));
  return Constant(weight);
}

Value Layers::Linear(Value x, int64_t in, int64_t out) {
  const Value product = MatMul(x, Weight({in, out}, in));
  return Add(Weight({out}), product);
}

Value Layers::Conv(Value x, int64_t in, int64_t out, int64_t kernel, int64_t groups) {
  return Op(
      "Conv",
      {x, Weight({out, in / groups, kernel, kernel}, in / groups * kernel * kernel), Weight({out})},
      {{"group", groups}, {"pads", std::vector<int64_t>(4, kernel / 2)}});
}

Value Layers::Slice(Value x, int64_t start, int64_t end, int64_t axis) {
  return Op("Slice", {x, Ints({start}), Ints({end}), Ints({axis})});
}

Value Layers::Extent(Value x, int64_t axis) { return Gather(Op("Shape", {x}), Ints({axis})); }

Value Layers::ReshapeTo(Value x, const std::vector<Value>& extents) {
  return Op("Reshape", {x, Concat(extents, 0)});
}

Graph Layers::Finish(Value y) {
  Output("y", y);
  return Must(Build());
}

Graph Mlp(MlpStyle style, int64_t width, int64_t hidden) {
  Layers g;
  const Value x = g.Input("x", kFloat32, {"batch", "seq", width});
  if (style == MlpStyle::kGemm) {
    Value y = g.Op(
        "Gemm", {g.Reshape(x, {-1, width}), g.Weight({hidden, width}, width), g.Weight({hidden})},
        {{"transB", 1}, {"alpha", 0.5F}});
    y = g.Op("Gemm", {g.Relu(y), g.Weight({hidden, width}, hidden), g.Weight({width})});
    return g.Finish(g.Add(x, g.Op("Reshape", {y, g.Op("Shape", {x})})));
  }
  Value inner = g.Linear(x, width, style == MlpStyle::kFusedGate ? 2 * hidden : hidden);
  if (style == MlpStyle::kPlain) {
    inner = g.Gelu(inner);
  } else if (style == MlpStyle::kGated) {
    inner = g.Mul(g.Mul(inner, g.Sigmoid(inner)), g.Linear(x, width, hidden));
  } else {
    const Value half = g.Div(g.Extent(inner, 2), g.Ints({2}));
    inner = g.Mul(g.Op("Slice", {inner, half, g.Extent(inner, 2), g.Ints({-1})}),
                  g.Sigmoid(g.Op("Slice", {inner, g.Ints({0}), half, g.Ints({-1})})));
  }
  return g.Finish(g.Add(x, g.Linear(inner, hidden, width)));
}

namespace {

constexpr int64_t kHeadWidth = Attention::kHeadWidth;

// Q, K and V, each as [batch, heads, seq, kHeadWidth].
std::vector<Value> Project(const Attention& spec, Layers& g, Value x) {
  const int64_t width = spec.width();
  const int64_t key_width = spec.key_heads * kHeadWidth;
  std::vector<Value> parts;
  if (spec.projection == Attention::kSeparate) {
    for (int64_t out : {width, key_width, key_width}) parts.push_back(g.Linear(x, width, out));
  } else {
    const Value fused = g.Linear(x, width, width + (2 * key_width));
    if (spec.projection == Attention::kStacked) {
      const Value stack =
          g.Transpose(g.Reshape(fused, {0, 0, 3, spec.heads, kHeadWidth}), {2, 0, 3, 1, 4});
      for (int64_t i : {0, 1, 2}) parts.push_back(g.Gather(stack, g.Constant(Int64s({}, {i}))));
      return parts;
    }
    parts = spec.projection == Attention::kSplit
                ? g.MultiOutputOp("Split", {fused, g.Ints({width, key_width, key_width})}, 3,
                                  {{"axis", -1}})
                : std::vector{g.Slice(fused, 0, width, 2), g.Slice(fused, width, -key_width, 2),
                              g.Slice(fused, -key_width, INT64_MAX, 2)};
  }
  for (Value& part : parts) {
    // The number of heads comes from the shape, which a rank no longer sees whole.
    const Value count = g.Div(g.Extent(part, 2), g.Ints({kHeadWidth}));
    part = g.Transpose(g.ReshapeTo(part, {g.Extent(part, 0), g.Extent(part, 1), count,
                                          g.Ints({spec.rotary ? -1 : kHeadWidth})}),
                       {0, 2, 1, 3});
  }
  return parts;
}

Value Rotate(Layers& g, Value x) {
  const auto table = [&] {
    return g.Op("Slice", {g.Weight({8, kHeadWidth}), g.Ints({0}), g.Extent(x, 2)});
  };
  const Value turned = g.Concat(
      {g.Op("Neg", {g.Slice(x, kHeadWidth / 2, kHeadWidth, 3)}), g.Slice(x, 0, kHeadWidth / 2, 3)},
      -1);
  const Value straight = g.Mul(x, table());
  return g.Add(straight, g.Mul(turned, table()));
}

}  // namespace

Graph Attention::Build() const {
  Layers g;
  const Value x = g.Input("x", kFloat32, {"batch", "seq", width()});
  const Value mask = g.Input("mask", kInt64, {"batch", "seq"});
  const Value batch = g.Extent(x, 0);
  const Value seq = g.Extent(x, 1);
  std::vector<Value> qkv = Project(*this, g, x);
  const auto finish = [&](Value y) {
    y = g.Linear(g.ReshapeTo(g.Transpose(y, {0, 2, 1, 3}), {batch, seq, g.Ints({-1})}), width(),
                 width());
    return g.Finish(g.LayerNorm(g.Add(x, y), g.Weight({width()}), g.Weight({width()})));
  };
  if (is_operator) {
    const Value table = g.Weight({2, kHeadWidth / 2});
    for (int i : {0, 1}) qkv[i] = g.Op("RotaryEmbedding", {qkv[i], table, table, mask});
    qkv.push_back(g.Cast(g.Op("Unsqueeze", {mask, g.Ints({1, 2})}), kBool));
    return finish(g.Op("Attention", qkv, {{"is_causal", 1}}));
  }
  for (int i = 0; rotary && i < 2; ++i) qkv[i] = Rotate(g, qkv[i]);
  for (int i = 1; key_heads != heads && i < 3; ++i) {
    const Value groups = g.Concat(
        {batch, g.Extent(qkv[i], 1), g.Ints({heads / key_heads}), seq, g.Ints({kHeadWidth})}, 0);
    const Value repeated = g.Op("Expand", {g.Op("Unsqueeze", {qkv[i], g.Ints({2})}), groups});
    qkv[i] = g.ReshapeTo(repeated, {batch, g.Ints({heads}), seq, g.Ints({kHeadWidth})});
  }
  Value bias = g.Cast(g.Op("Unsqueeze", {mask, g.Ints({1, 2})}), kFloat32);
  bias = g.Add(g.Mul(bias, g.Scalar(3)), g.Weight({heads, 1, 1}));
  if (merges_batch) {
    const Value both = g.Mul(batch, g.Ints({heads}));
    for (Value& part : qkv) part = g.ReshapeTo(part, {both, seq, g.Ints({kHeadWidth})});
    // Layers share their mask, so it is computed whole.
    bias = g.ReshapeTo(bias, {both, g.Ints({1}), seq});
    g.Output("bias", bias);
  }
  const Value keys = g.Transpose(
      qkv[1], merges_batch ? std::vector<int64_t>{0, 2, 1} : std::vector<int64_t>{0, 1, 3, 2});
  const Value scores = g.Mul(g.Mul(g.MatMul(qkv[0], keys), g.Scalar(0.05F)), bias);
  Value y = g.MatMul(g.Softmax(scores), qkv[2]);
  if (merges_batch) y = g.ReshapeTo(y, {batch, g.Ints({heads}), seq, g.Ints({kHeadWidth})});
  return finish(y);
}

Graph Cnn() {
  Layers g;
  Value y = g.Relu(g.Conv(g.Input("x", kFloat32, {"batch", 3, 4, 4}), 3, 14, 3));
  y = g.Relu(g.Conv(y, 14, 14, 3, 14));
  y = g.Op("MaxPool", {y}, {{"kernel_shape", std::vector<int64_t>{2, 2}}});
  y = g.Relu(g.Conv(y, 14, 6, 1));
  y = g.Relu(g.Conv(y, 6, 10, 3));
  return g.Finish(g.Softmax(g.Linear(g.Op("Flatten", {y}), 90, 7)));
}

Graph RandomBlock(uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto below = [&](size_t bound) { return static_cast<int64_t>(random() % bound); };
  Layers g;
  std::vector<int64_t> row = {48};
  const auto size = [&] { return std::reduce(row.begin(), row.end(), 1L, std::multiplies()); };
  Value y = g.Linear(g.Input("x", kFloat32, {"batch", 4}), 4, size());
  for (int64_t steps = 2 + below(6); steps > 0; --steps) {
    const int64_t axis = below(row.size());
    const int64_t choice = below(9);
    if (choice < 3) {
      int64_t rest = size();
      row.clear();
      for (int64_t tries = below(4); tries > 0; --tries) {
        const int64_t factor = 1 + below(6);
        if (rest % factor == 0) rest /= row.emplace_back(factor);
      }
      row.push_back(rest);
      const Value batch = choice == 0 ? g.Extent(y, 0) : g.Ints({1 - choice});
      y = g.ReshapeTo(y, {batch, g.Ints(row)});
    } else if (choice < 5) {
      std::vector<int64_t> order(row.size() + 1);
      std::iota(order.begin(), order.end(), 0);
      std::swap(order[axis + 1], order.back());
      std::swap(row[axis], row.back());
      y = g.Transpose(y, order);
    } else if (choice == 5) {
      y = g.Add(y, g.Weight({row.begin() + axis, row.end()}));
    } else if (choice == 6) {
      y = g.Softmax(y, axis + 1);
    } else if (choice == 7 && row[axis] % 2 == 0) {
      row[axis] /= 2;
      y = g.Sub(g.Slice(y, 0, row[axis], axis + 1), g.Tanh(g.Slice(y, row[axis], 99, axis + 1)));
    } else {
      y = g.Add(y, g.Op("ReduceMax", {y, g.Ints({axis + 1})}));
    }
  }
  return g.Finish(g.Linear(g.Op("Flatten", {y}), size(), 3));
}

}  // namespace braid::test
