#include "tests/generation/decoder.h"

#include <cmath>
#include <string>

#include "tests/support/helpers.h"

namespace braid::test {
namespace {

constexpr float kScale = 0.25F;
constexpr float kSlope = 0.0078125F;  // Of a bias by position, which is folded while it is small.

float Element(char which, int64_t matrix, int64_t token, int64_t column) {
  return static_cast<float>(
      std::sin(static_cast<double>(which + 101 * matrix + token * (token + column) + 7 * column)));
}

Tensor Elements(char which, int64_t batch, int64_t heads, int64_t begin, int64_t end) {
  std::vector<float> values;
  for (int64_t matrix = 0; matrix < batch * heads; ++matrix) {
    for (int64_t token = begin; token < end; ++token) {
      for (int64_t column = 0; column < Decoder::kSize; ++column) {
        values.push_back(Element(which, matrix, token, column));
      }
    }
  }
  return Floats({batch, heads, end - begin, Decoder::kSize}, values);
}

}  // namespace

Graph Decoder::Build() const {
  GraphBuilder g;
  const auto input = [&](const std::string& name, int64_t heads, const char* tokens) {
    return g.Input(name, kFloat32, {"batch", heads, tokens, kSize});
  };
  const auto extent = [&](Value x, int64_t axis) {
    return g.Op("Shape", {x}, {{"start", axis}, {"end", axis + 1}});
  };
  const Value q = input("q", kHeads, "seq");
  const Value k = input("k", groups, "seq");
  const Value v = input("v", groups, "seq");
  const Value mask = g.Input("mask", kFloat32, {"batch", 1, "seq", "total"});
  const Value past_k = input("past_k", groups, "past");
  const Value past_v = input("past_v", groups, "past");
  const Value total = g.Reshape(g.Add(extent(past_k, 2), extent(k, 2)), {});
  const Value positions =
      g.Op("Range", {g.Constant(Int64s({}, {0})), total, g.Constant(Int64s({}, {1}))});
  const Value bias = g.Add(mask, g.Mul(g.Cast(positions, kFloat32), g.Scalar(kSlope)));
  if (style == kOperator) {
    const std::vector<Value> results =
        g.MultiOutputOp("Attention", {q, k, v, bias, past_k, past_v}, 3, {{"scale", kScale}});
    g.Output("y", results[0]);
    g.Output("present_k", results[1]);
    g.Output("present_v", results[2]);
    return Must(g.Build());
  }

  const Value present_k = g.Concat({style == kTraced ? g.Concat({past_k}, 2) : past_k, k}, -2);
  const Value present_v = g.Concat({past_v, v}, -2);
  const auto reshape = [&](Value x, const std::vector<Value>& extents) {
    return g.Op("Reshape", {x, g.Concat(extents, 0)});
  };
  const auto repeated = [&](Value x) {
    if (groups == kHeads) return x;
    const Value wide =
        g.Op("Expand", {g.Op("Unsqueeze", {x, g.Ints({2})}), g.Ints({kHeads / groups, 1, 1})});
    return reshape(wide, {extent(x, 0), g.Ints({kHeads}), extent(x, 2), g.Ints({kSize})});
  };
  Value keys = repeated(present_k);
  if (style == kTraced) {
    keys = g.Mul(g.Scalar(kScale), g.Transpose(keys, {0, 1, 3, 2}));
  } else {
    const Value length = extent(keys, 2);
    keys = reshape(g.Div(keys, g.Scalar(1 / kScale)), {g.Ints({-1}), length, g.Ints({kSize})});
    keys = reshape(g.Transpose(keys, {0, 2, 1}), {extent(q, 0), g.Ints({kHeads, kSize}), length});
  }
  g.Output("y", g.MatMul(g.Softmax(g.Add(g.MatMul(q, keys), bias)), repeated(present_v)));
  g.Output("present_k", present_k);
  g.Output("present_v", present_v);
  return Must(g.Build());
}

Tensor Decoder::Tokens(char which, int64_t begin, int64_t end) const {
  return Elements(which, batch, groups, begin, end);
}

TensorMap Decoder::Inputs(int64_t past, int64_t count) const {
  const int64_t total = past + count;
  std::vector<float> mask;
  for (int64_t row = 0; row < batch * count; ++row) {
    for (int64_t key = 0; key < total; ++key) mask.push_back(key > past + row % count ? -1e9F : 0);
  }
  return {{"q", Elements('q', batch, kHeads, past, total)},
          {"k", Tokens('k', past, total)},
          {"v", Tokens('v', past, total)},
          {"mask", Floats({batch, 1, count, total}, mask)}};
}

std::vector<double> Decoder::Reference(int64_t past, int64_t count) const {
  std::vector<double> y;
  for (int64_t head = 0; head < batch * kHeads; ++head) {
    const int64_t group = head / (kHeads / groups);
    for (int64_t token = past; token < past + count; ++token) {
      std::vector<double> row(kSize);
      double sum = 0;
      for (int64_t key = 0; key <= token; ++key) {
        double dot = 0;
        for (int64_t i = 0; i < kSize; ++i) {
          dot += double{Element('q', head, token, i)} * Element('k', group, key, i);
        }
        const double weight = std::exp(dot * kScale + static_cast<double>(key) * kSlope);
        sum += weight;
        for (int64_t i = 0; i < kSize; ++i) row[i] += weight * Element('v', group, key, i);
      }
      for (double element : row) y.push_back(element / sum);
    }
  }
  return y;
}

}  // namespace braid::test
