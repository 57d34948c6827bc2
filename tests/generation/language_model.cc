#include "tests/generation/language_model.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "tests/support/helpers.h"

namespace braid::test {
namespace {

constexpr int64_t kWidth = 12;
constexpr float kScale = 0.3F;
enum Matrix { kQuery, kKey, kValue, kOutput, kMatrices };

std::vector<float> Weights(int64_t rows, int64_t columns, uint64_t seed) {
  return ToVector(RandomFloats({rows, columns}, seed));
}

std::vector<float> Embeddings(const LanguageModel& model) {
  std::vector<float> table = Weights(LanguageModel::kVocabulary, kWidth, 101);
  if (model.has_bad_id) table.back() = INFINITY;
  return table;
}
std::vector<float> Places() { return Weights(LanguageModel::kPositions, kWidth, 102); }
std::vector<float> Head() { return Weights(kWidth, LanguageModel::kVocabulary, 103); }
// The bad id is never likely.
std::vector<float> HeadBias() {
  std::vector<float> bias(LanguageModel::kVocabulary);
  bias.back() = -100;
  return bias;
}

class ModelWriter {
 public:
  explicit ModelWriter(const LanguageModel& model) : model_(model) {}

  Graph Write() {
    ids_ = g_.Input("input_ids", kInt64, {"batch", "seq"});
    // Neither their names nor their order tell these two apart.
    if (model_.style == LanguageModel::kTraced)
      positions_ = g_.Input("first", kInt64, {"batch", "seq"});
    if (model_.style != LanguageModel::kOperator)
      mask_ = g_.Input("second", kInt64, {"batch", "total"});
    for (int64_t i = 0; i < 2 * model_.layers; ++i) {
      pasts_.push_back(g_.Input("past" + std::to_string(i), kFloat32,
                                {"batch", model_.groups, "past", model_.size}));
    }
    const std::vector<Value> outputs =
        model_.style != LanguageModel::kMerged
            ? Body(true)
            : g_.If(
                  g_.Input("use_cache_branch", kBool, {1}), [&] { return Body(true); },
                  [&] { return Body(false); });
    for (size_t i = 0; i < outputs.size(); ++i)
      g_.Output(i == 0 ? "logits" : "present" + std::to_string(i), outputs[i]);
    return Must(g_.Build());
  }

 private:
  Value Number(int64_t n) { return g_.Constant(Int64s({}, {n})); }
  Value Extent(Value x, int64_t axis) { return g_.Gather(g_.Op("Shape", {x}), Number(axis)); }
  Value Count(Value begin, Value end) { return g_.Op("Range", {begin, end, Number(1)}); }
  Value Unsqueezed(Value x, const std::vector<int64_t>& axes) {
    return g_.Op("Unsqueeze", {x, g_.Ints(axes)});
  }
  Value Times(Value x, int64_t rows, int64_t columns, uint64_t seed) {
    return g_.MatMul(x, g_.Constant(Floats({rows, columns}, Weights(rows, columns, seed))));
  }
  Value TimesHead(Value x) {
    const Value head = g_.Constant(Floats({kWidth, LanguageModel::kVocabulary}, Head()));
    if (model_.head_type == kFloat32) return g_.MatMul(x, head);
    const int zero = model_.head_type == kInt8 ? 7 : 100;
    std::vector<float> steps = Head();
    for (float& step : steps) step = std::round(step * 100) + static_cast<float>(zero);
    const Value bytes = g_.Constant(Floats({kWidth, LanguageModel::kVocabulary}, steps));
    const std::vector<Value> a = g_.MultiOutputOp("DynamicQuantizeLinear", {x}, 3);
    const Value sums = g_.Op("MatMulInteger", {a[0], g_.Cast(bytes, model_.head_type), a[2],
                                               g_.Cast(Number(zero), model_.head_type)});
    return g_.Mul(g_.Cast(sums, kFloat32), g_.Mul(a[1], g_.Constant(Floats({}, {0.01F}))));
  }
  Value Split(Value x, int64_t heads) {
    return g_.Transpose(g_.Reshape(x, {0, 0, heads, model_.size}), {0, 2, 1, 3});
  }

  std::vector<Value> Body(bool has_past) {
    const Value past = has_past ? Extent(pasts_[0], 2) : Number(0);
    const Value total = g_.Add(past, Extent(ids_, 1));
    Value positions = model_.style == LanguageModel::kTraced ? positions_ : Count(past, total);
    if (model_.style == LanguageModel::kGroupQuery) {
      const Value all = g_.Sub(g_.Op("CumSum", {mask_, Number(1)}), Number(1));
      positions =
          g_.Op("Slice", {all, Unsqueezed(past, {0}), Unsqueezed(total, {0}), g_.Ints({1})});
    }
    Value x = g_.Add(
        g_.Gather(g_.Constant(Floats({LanguageModel::kVocabulary, kWidth}, Embeddings(model_))),
                  ids_),
        g_.Gather(g_.Constant(Floats({LanguageModel::kPositions, kWidth}, Places())), positions));
    if (model_.flaw == LanguageModel::kSumsOverTokens) x = g_.Op("CumSum", {x, Number(1)});
    if (model_.flaw == LanguageModel::kScalesByLength) x = g_.Mul(x, g_.Cast(total, kFloat32));
    std::vector<Value> outputs(1);
    for (int64_t layer = 0; layer < model_.layers; ++layer) {
      const auto project = [&](Matrix which, int64_t heads) {
        return Times(x, kWidth, heads * model_.size, layer * kMatrices + which);
      };
      const std::vector<Value> attended =
          Attend(layer, project(kQuery, model_.heads), project(kKey, model_.groups),
                 project(kValue, model_.groups), past, total, has_past);
      outputs.insert(outputs.end(), attended.begin() + 1, attended.end());
      x = g_.Tanh(g_.Add(
          x, Times(attended[0], model_.heads * model_.size, kWidth, layer * kMatrices + kOutput)));
    }
    outputs[0] =
        g_.Add(TimesHead(x), g_.Constant(Floats({LanguageModel::kVocabulary}, HeadBias())));
    return outputs;
  }

  // Gives the result, the keys and the values.
  std::vector<Value> Attend(int64_t layer, Value q, Value k, Value v, Value past, Value total,
                            bool has_past) {
    const Value past_k = pasts_[2 * layer];
    const Value past_v = pasts_[2 * layer + 1];
    if (model_.style == LanguageModel::kGroupQuery) {
      const Value last =
          g_.Sub(g_.Op("ReduceSum", {mask_, g_.Ints({1})}, {{"keepdims", 0}}), Number(1));
      return g_.MultiOutputOp(
          "com.microsoft.GroupQueryAttention",
          {q, k, v, past_k, past_v, g_.Cast(last, kInt32), g_.Cast(Extent(mask_, 1), kInt32)}, 3,
          {{"num_heads", model_.heads},
           {"kv_num_heads", model_.groups},
           {"scale", kScale},
           {"local_window_size", model_.window > 0 ? model_.window : -1}});
    }
    const Value distance = g_.Sub(Unsqueezed(Count(past, total), {1}), Count(Number(0), total));
    Value kept = g_.Op("GreaterOrEqual", {distance, Number(0)});
    if (model_.style == LanguageModel::kOperator) {
      return g_.MultiOutputOp(
          "Attention", {q, k, v, kept, past_k, past_v}, 3,
          {{"q_num_heads", model_.heads}, {"kv_num_heads", model_.groups}, {"scale", kScale}});
    }
    if (model_.flaw == LanguageModel::kSeesLaterTokens ||
        (model_.style == LanguageModel::kMerged && has_past)) {
      kept = g_.Op("Equal", {distance, distance});
    }
    if (model_.window > 0)
      kept = g_.Op("And", {kept, g_.Op("Less", {distance, Number(model_.window)})});
    kept = g_.Op("And", {kept, Unsqueezed(g_.Cast(mask_, kBool), {1, 2})});
    const auto present = [&](Value before, Value added) {
      return has_past ? g_.Concat({before, Split(added, model_.groups)}, 2)
                      : Split(added, model_.groups);
    };
    const Value keys = present(past_k, k);
    const Value values = present(past_v, v);
    const auto repeated = [&](Value x) {
      return g_.Reshape(
          g_.Op("Expand", {Unsqueezed(x, {2}), g_.Ints({model_.heads / model_.groups, 1, 1})}),
          {0, model_.heads, -1, model_.size});
    };
    Value scores =
        g_.Mul(g_.MatMul(Split(q, model_.heads), g_.Transpose(repeated(keys), {0, 1, 3, 2})),
               g_.Scalar(kScale));
    if (model_.flaw == LanguageModel::kCapsScores) scores = g_.Tanh(scores);
    if (model_.flaw == LanguageModel::kBiasByDistance)
      scores = g_.Add(scores, g_.Mul(g_.Cast(distance, kFloat32), g_.Scalar(-0.01F)));
    const Value mixed =
        g_.MatMul(g_.Softmax(g_.Op("Where", {kept, scores, g_.Scalar(-1e9F)})), repeated(values));
    return {g_.Reshape(g_.Transpose(mixed, {0, 2, 1, 3}), {0, 0, model_.heads * model_.size}), keys,
            values};
  }

  const LanguageModel& model_;
  GraphBuilder g_;
  Value ids_;
  Value positions_;
  Value mask_;
  std::vector<Value> pasts_;
};

using Rows = std::vector<std::vector<double>>;

Rows Product(const Rows& x, const std::vector<float>& w) {
  Rows y(x.size(), std::vector<double>(w.size() / x[0].size()));
  for (size_t row = 0; row < x.size(); ++row) {
    for (size_t i = 0; i < w.size(); ++i) y[row][i % y[0].size()] += x[row][i / y[0].size()] * w[i];
  }
  return y;
}

}  // namespace

Graph LanguageModel::Build() const { return ModelWriter(*this).Write(); }

Rows LanguageModel::Logits(std::span<const int64_t> tokens) const {
  const int64_t count = std::ssize(tokens);
  const std::vector<float> embeddings = Embeddings(*this);
  const std::vector<float> places = Places();
  Rows x(count, std::vector<double>(kWidth));
  for (int64_t i = 0; i < count * kWidth; ++i) {
    x[i / kWidth][i % kWidth] =
        double{embeddings[tokens[i / kWidth] * kWidth + i % kWidth]} + places[i];
  }
  for (int64_t layer = 0; layer < layers; ++layer) {
    const Rows q = Product(x, Weights(kWidth, heads * size, layer * kMatrices + kQuery));
    const Rows k = Product(x, Weights(kWidth, groups * size, layer * kMatrices + kKey));
    const Rows v = Product(x, Weights(kWidth, groups * size, layer * kMatrices + kValue));
    Rows mixed(count, std::vector<double>(heads * size));
    for (int64_t item = 0; item < count * heads; ++item) {
      const int64_t token = item / heads;
      const int64_t own = item % heads * size;
      const int64_t shared = item % heads / (heads / groups) * size;
      double sum = 0;
      for (int64_t key = window > 0 ? std::max<int64_t>(token + 1 - window, 0) : 0; key <= token;
           ++key) {
        double dot = 0;
        for (int64_t i = 0; i < size; ++i) dot += q[token][own + i] * k[key][shared + i];
        const double weight = std::exp(dot * kScale);
        sum += weight;
        for (int64_t i = 0; i < size; ++i) mixed[token][own + i] += weight * v[key][shared + i];
      }
      for (int64_t i = 0; i < size; ++i) mixed[token][own + i] /= sum;
    }
    const Rows added = Product(mixed, Weights(heads * size, kWidth, layer * kMatrices + kOutput));
    for (int64_t i = 0; i < count * kWidth; ++i) {
      x[i / kWidth][i % kWidth] =
          std::tanh(x[i / kWidth][i % kWidth] + added[i / kWidth][i % kWidth]);
    }
  }
  Rows logits = Product(x, Head());
  for (std::vector<double>& row : logits) row.back() += HeadBias().back();
  return logits;
}

std::vector<int64_t> LanguageModel::Greedy(std::vector<int64_t> tokens, int64_t count) const {
  for (int64_t made = 0; made < count; ++made) {
    const std::vector<double> row = Logits(tokens).back();
    tokens.push_back(std::ranges::max_element(row) - row.begin());
  }
  return {tokens.end() - count, tokens.end()};
}

}  // namespace braid::test
