// ONNX Runtime's operators on 8-bit tensors.

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tests/operators/runner.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using Inputs = std::vector<std::optional<Array>>;

// Parameters broadcast to the values.
struct Bytes {
  Real operator[](const Shape& i) const { return Steps(i) * scale[i]; }
  Real Steps(const Shape& i) const { return values[i] - (zero ? (*zero)[i] : 0); }

  Array Reals() const {
    return Array::Generate(kFloat32, values.shape, [&](const Shape& i) { return (*this)[i]; });
  }

  // What these parameters make of real numbers.
  Array Quantize(const Shape& shape, const std::function<Real(const Shape&)>& real) const {
    return Array::Generate(values.dtype, shape, [&](const Shape& i) {
      return std::clamp(std::nearbyint(real(i) / scale[i]) + (zero ? (*zero)[i] : 0),
                        conformance::Lowest(values.dtype), conformance::Highest(values.dtype));
    });
  }

  Array values;
  Array scale;
  std::optional<Array> zero;
};

// As DynamicQuantizeLinear and then DequantizeLinear.
std::vector<Real> RoundedToTheirRange(std::vector<Real> values) {
  const Real low = std::min<Real>(std::ranges::min(values), 0);
  const Real step = (std::max<Real>(std::ranges::max(values), 0) - low) / 255;
  if (step == 0) return values;
  const Real zero = std::nearbyint(-low / step);
  for (Real& x : values) x = (std::min<Real>(std::nearbyint(x / step) + zero, 255) - zero) * step;
  return values;
}

Array SwapAxes(const Array& x, int first, int second) {
  const auto swapped = [&](Shape i) {
    std::swap(i[first], i[second]);
    return i;
  };
  return Array::Generate(x.dtype, swapped(x.shape), [&](const Shape& i) { return x[swapped(i)]; });
}

// The parameter is the type of the activations.
class QLinearTest : public testing::TestWithParam<DType> {
 protected:
  Array Scale(const Shape& shape = {}, Real size = 1) {
    return random_.Independent(kFloat32, shape, 0.01 * size, 0.03 * size);
  }
  Bytes Draw(const Shape& shape, const Shape& parameters = {}, Real size = 1) {
    const Real middle = GetParam() == kInt8 ? 0 : 128;
    return {random_.Independent(GetParam(), shape, -128, 255), Scale(parameters, size),
            random_.Independent(GetParam(), parameters, middle - 20, middle + 20)};
  }
  Array Reals(const Shape& shape) { return random_.Independent(kFloat32, shape, -1, 1); }

  // The scale and the zero point of the result come last.
  static Inputs Listed(const std::vector<Bytes>& operands, const Bytes& y) {
    Inputs inputs;
    for (const Bytes& x : operands) inputs.insert(inputs.end(), {x.values, x.scale, x.zero});
    inputs.insert(inputs.end(), {y.scale, y.zero});
    return inputs;
  }

  // Row i[0] of a times column i[1] of b.
  static Real Dot(const auto& a, const Bytes& b, const Shape& i) {
    Real sum = 0;
    for (int64_t k = 0; k < b.values.shape[0]; ++k) sum += a[{i[0], k}] * b[{k, i[1]}];
    return sum;
  }

  conformance::Random random_{14};
};

INSTANTIATE_TEST_SUITE_P(Types, QLinearTest, testing::Values(kUInt8, kInt8));

TEST_P(QLinearTest, ElementwiseWithAndWithoutZeroPoints) {
  for (const bool has_zeros : {true, false}) {
    Bytes a = Draw({3, 1, 7});
    Bytes b = Draw({4, 7}, {1});
    Bytes y = Draw({});
    if (!has_zeros) a.zero = b.zero = y.zero = std::nullopt;
    EXPECT_TRUE(Gives({"com.microsoft.QLinearAdd", Listed({a, b}, y)},
                      {y.Quantize({3, 4, 7}, [&](const Shape& i) { return a[i] + b[i]; })}));
    EXPECT_TRUE(Gives({"com.microsoft.QLinearMul", Listed({a, b}, y)},
                      {y.Quantize({3, 4, 7}, [&](const Shape& i) { return a[i] * b[i]; })}));
    EXPECT_TRUE(
        Gives({"com.microsoft.QLinearSigmoid", Listed({b}, y)},
              {y.Quantize({4, 7}, [&](const Shape& i) { return 1 / (1 + std::exp(-b[i])); })}));
    EXPECT_TRUE(
        Gives({"com.microsoft.QLinearLeakyRelu", Listed({b}, y), {{"alpha", 0.25F}}},
              {y.Quantize({4, 7}, [&](const Shape& i) { return std::max(b[i], b[i] / 4); })}));
  }
}

TEST_P(QLinearTest, WhereAndConcatRequantizeEachPart) {
  const Bytes a = Draw({2, 5});
  const Bytes b = Draw({1, 5});
  const Bytes y = Draw({});
  const Array choice = random_.Independent(kBool, {3, 1, 5}, 0, 1);
  Inputs inputs = Listed({a, b}, y);
  inputs.insert(inputs.begin(), choice);
  EXPECT_TRUE(
      Gives({"com.microsoft.QLinearWhere", inputs},
            {y.Quantize({3, 2, 5}, [&](const Shape& i) { return (choice[i] != 0 ? a : b)[i]; })}));
  inputs = Listed({a, b, a}, y);
  std::rotate(inputs.begin(), inputs.end() - 2, inputs.end());
  EXPECT_TRUE(Gives({"com.microsoft.QLinearConcat", inputs, {{"axis", -2}}},
                    {y.Quantize({5, 5}, [&](const Shape& i) {
                      return i[0] == 2 ? b[i] : a[{i[0] % 3, i[1]}];
                    })}));
  inputs.pop_back();
  EXPECT_TRUE(IsRefused({"com.microsoft.QLinearConcat", inputs, {{"axis", 0}}},
                        "must come with a scale and a zero point"));
}

TEST_P(QLinearTest, SoftmaxFollowsItsOpset) {
  const Bytes x = Draw({2, 3, 4});
  const Bytes y = {x.values, Array::Of(kFloat32, {}, {1 / 256.0}),
                   Array::Of(GetParam(), {}, {conformance::Lowest(GetParam())})};
  // A scale of 1 / 256.5 also gives a probability of 1 just 256 steps.
  Bytes finer = y;
  finer.scale = Array::Of(kFloat32, {}, {1 / 256.5F});
  const auto over = [&](bool middle, bool last) {
    return y.Quantize(x.values.shape, [&](const Shape& i) {
      Real sum = 0;
      conformance::ForEachIndex({middle ? 3 : 1, last ? 4 : 1}, [&](const Shape& j) {
        sum += std::exp(x[{i[0], middle ? j[0] : i[1], last ? j[1] : i[2]}]);
      });
      return std::exp(x[i]) / sum;
    });
  };
  const std::string op = "com.microsoft.QLinearSoftmax";
  EXPECT_TRUE(Gives({op, Listed({x}, y), {{"opset", 13}}}, {over(false, true)}));
  EXPECT_TRUE(Gives({op, Listed({x}, finer), {{"opset", 13}, {"axis", 1}}}, {over(true, false)}));
  EXPECT_TRUE(Gives({op, Listed({x}, y), {{"opset", 11}, {"axis", 1}}}, {over(true, true)}));
}

TEST_P(QLinearTest, WindowsWithChannelsFirstAndLast) {
  using Ints = std::vector<int64_t>;
  const Bytes x = Draw({2, 3, 8});
  const Bytes w = Draw({4, 3, 2}, {4, 1, 1});
  const Bytes y = Draw({}, {}, 2);
  const Array bias = random_.Independent(kInt32, {4}, -5000, 5000);
  const auto sum = [&](const Shape& i, int64_t begin, int64_t end) {
    Real total = 0;
    for (int64_t k = begin; k < end; ++k) total += x[{i[0], i[1], k}];
    return total;
  };
  const Array means = y.Quantize({2, 3, 1}, [&](const Shape& i) { return sum(i, 0, 8) / 8; });
  const Array pooled = y.Quantize({2, 3, 4}, [&](const Shape& i) {
    return i[2] == 0 ? sum(i, 0, 2) / 2 : sum(i, 2 * i[2] - 1, 2 * i[2] + 2) / 3;
  });
  const Array overhung = y.Quantize({2, 3, 4}, [&](const Shape& i) {
    return sum(i, 2 * i[2], std::min<int64_t>(2 * i[2] + 3, 8)) / 3;
  });
  const Array convolved = y.Quantize({2, 4, 4}, [&](const Shape& i) {
    Real total = bias[{i[1]}] * x.scale[{}] * w.scale[{i[1], 0, 0}];
    conformance::ForEachIndex({3, 2}, [&](const Shape& k) {
      total += x[{i[0], k[0], 2 * i[2] + k[1]}] * w[{i[1], k[0], k[1]}];
    });
    return total;
  });
  for (const int64_t last : {0, 1}) {
    const auto laid = [&](const Array& image) { return last != 0 ? SwapAxes(image, 1, 2) : image; };
    const Bytes image = {laid(x.values), x.scale, x.zero};
    Attributes window = {{"channels_last", last}};
    EXPECT_TRUE(Gives({"com.microsoft.QLinearGlobalAveragePool", Listed({image}, y), window},
                      {laid(means)}));
    window["strides"] = Ints{2};
    Inputs inputs = Listed({image, w}, y);
    inputs[4]->shape = inputs[5]->shape = {4};
    inputs.emplace_back(bias);
    EXPECT_TRUE(Gives({"com.microsoft.QLinearConv", inputs, window}, {laid(convolved)}));
    window["kernel_shape"] = Ints{3};
    window["pads"] = Ints{1, 0};
    EXPECT_TRUE(
        Gives({"com.microsoft.QLinearAveragePool", Listed({image}, y), window}, {laid(pooled)}));
    window["pads"] = Ints{0, 0};
    window["ceil_mode"] = window["count_include_pad"] = 1;
    EXPECT_TRUE(
        Gives({"com.microsoft.QLinearAveragePool", Listed({image}, y), window}, {laid(overhung)}));
  }
  EXPECT_TRUE(Gives({"com.microsoft.NhwcMaxPool", {x.values}, {{"kernel_shape", Ints{2}}}},
                    {Array::Generate(GetParam(), {2, 2, 8}, [&](const Shape& i) {
                      return std::max(x.values[i], x.values[{i[0], i[1] + 1, i[2]}]);
                    })}));
}

TEST_P(QLinearTest, QuantizeAndDequantizeAlongAnAxis) {
  const Bytes q = Draw({3, 4}, {4});
  const Array x = Reals({3, 4});
  EXPECT_TRUE(Gives({"com.microsoft.QuantizeLinear", {x, q.scale, q.zero}},
                    {q.Quantize(x.shape, [&](const Shape& i) { return x[i]; })}));
  EXPECT_TRUE(Gives({"com.microsoft.DequantizeLinear", {q.values, q.scale, q.zero}, {{"axis", -1}}},
                    {q.Reals()}, 1e-6));
}

TEST_P(QLinearTest, GemmWithEveryShapeOfBias) {
  const Shape biases[] = {{}, {5}, {1, 5}, {3, 1}, {3, 5}};
  for (int round = 0; round < 12; ++round) {
    const Bytes a = Draw({3, 9});
    const Bytes b = Draw({9, 5}, random_.OneIn(2) ? Shape{5} : Shape{});
    const Bytes y = Draw({}, {}, 5);
    const int64_t turns_a = random_.Int(0, 1);
    const int64_t turns_b = random_.Int(0, 1);
    const float alpha = random_.OneIn(2) ? 1 : 0.75F;
    std::optional<Array> c;
    if (round < 10) c = random_.Independent(kInt32, biases[round / 2], -9000, 9000);
    const auto real = [&](const Shape& i) {
      return alpha * (Dot(a, b, i) + (c ? (*c)[i] * a.scale[i] * b.scale[i] : 0));
    };
    NodeCall call = {"com.microsoft.QGemm",
                     {SwapAxes(a.values, 0, static_cast<int>(turns_a)), a.scale, a.zero,
                      SwapAxes(b.values, 0, static_cast<int>(turns_b)), b.scale, b.zero, c},
                     {{"transA", turns_a}, {"transB", turns_b}, {"alpha", alpha}}};
    if (round % 2 == 0) {
      EXPECT_TRUE(Gives(call, {Array::Generate(kFloat32, {3, 5}, real)}, 1e-5)) << round;
      continue;
    }
    call.inputs.insert(call.inputs.end(), {y.scale, y.zero});
    EXPECT_TRUE(Gives(call, {y.Quantize({3, 5}, real)})) << round;
  }
}

TEST_P(QLinearTest, MatMulsThatGiveFloats) {
  for (int round = 0; round < 8; ++round) {
    const Array x = Reals({3, 9});
    Bytes a = Draw({3, 9});
    Bytes b = Draw({9, 5}, round % 2 == 0 ? Shape{5} : Shape{});
    std::optional<Array> bias = Reals(round % 3 == 1 ? Shape{5} : Shape{1, 1, 5});
    if (round % 3 == 0) a.zero = b.zero = bias = std::nullopt;
    if (round >= 6) a.scale = Scale({3, 1});
    const auto times_b = [&](const auto& left) {
      return Array::Generate(kFloat32, {3, 5}, [&](const Shape& i) {
        return Dot(left, b, i) + (bias ? bias->values[i[1]] : 0);
      });
    };
    EXPECT_TRUE(Gives({"com.microsoft.DynamicQuantizeMatMul", {x, b.values, b.scale, b.zero, bias}},
                      {times_b(Array{kFloat64, x.shape, RoundedToTheirRange(x.values)})}, 1e-5));
    NodeCall call = {"com.microsoft.MatMulIntegerToFloat",
                     {a.values, b.values, a.scale, b.scale, a.zero, b.zero, bias}};
    if (round / 2 % 2 == 1) std::swap(call.inputs[2], call.inputs[3]);
    EXPECT_TRUE(Gives(call, {times_b(a)}, 2e-5)) << round;
  }
}

// The float operators have tests of their own.
TEST_P(QLinearTest, AttentionAndEmbeddingsAreThoseOfTheirFloats) {
  const Bytes x = Draw({2, 3, 8}, {}, 0.3);
  const Bytes w = Draw({8, 24}, {24}, 0.3);
  const Array bias = Reals({24});
  const Array lengths = Array::Of(kInt32, {2}, {5, 4});
  const Array past = Reals({2, 2, 2, 2, 4});
  const Attributes heads = {{"num_heads", 2}, {"unidirectional", 1}};
  const NodeCall attention = {
      "com.microsoft.Attention", {x.Reals(), w.Reals(), bias, lengths, past}, heads};
  EXPECT_TRUE(Gives({"com.microsoft.QAttention",
                     {x.values, w.values, bias, x.scale, w.scale, lengths, x.zero, w.zero, past},
                     heads},
                    Must(RunNode(attention, 2, Told::kNumbers)), 1e-5));

  const Bytes tables[] = {Draw({9, 4}), Draw({5, 4}), Draw({2, 4}), Draw({4}), Draw({4})};
  const auto ids = [&](Real most) { return random_.Independent(kInt32, {2, 3}, 0, most); };
  NodeCall floats = {"com.microsoft.EmbedLayerNormalization", {ids(8), ids(1)}};
  NodeCall bytes = {"com.microsoft.QEmbedLayerNormalization", floats.inputs};
  floats.inputs.resize(8, ids(1));
  bytes.inputs.resize(18, floats.inputs[7]);
  for (int i = 0; i < 5; ++i) {
    floats.inputs[2 + i] = tables[i].Reals();
    bytes.inputs[2 + i] = tables[i].values;
    bytes.inputs[8 + i] = tables[i].scale;
    bytes.inputs[13 + i] = tables[i].zero;
  }
  EXPECT_TRUE(Gives(bytes, Must(RunNode(floats, 2, Told::kNumbers)), 1e-5));
}

TEST_P(QLinearTest, MalformedParametersAreRefused) {
  const Bytes a = Draw({4, 4});
  const auto refuses = [&](const std::string& op, Inputs inputs, int index,
                           const std::optional<Array>& input, const std::string& why) {
    inputs[index] = input;
    return IsRefused({"com.microsoft." + op, inputs}, why);
  };
  const Array other = Array::Of(GetParam() == kInt8 ? kUInt8 : kInt8, {}, {0});
  const Inputs sum = Listed({a, a}, a);
  EXPECT_TRUE(refuses("QLinearAdd", sum, 1, Scale({4}), "has shape [4]"));
  EXPECT_TRUE(refuses("QLinearAdd", sum, 6, Scale({0}), "has shape [0]"));
  EXPECT_TRUE(refuses("QLinearAdd", sum, 6, std::nullopt, "input 6 is required"));
  EXPECT_TRUE(refuses("QLinearAdd", sum, 3, std::nullopt, "input 3 is required"));
  EXPECT_TRUE(refuses("QLinearAdd", sum, 4, other, "must be a floating-point type"));
  EXPECT_TRUE(refuses("QLinearMul", sum, 7, other, "(com.microsoft.QLinearMul): a zero point is"));
  EXPECT_TRUE(refuses("QLinearMul", sum, 0, Reals({4}), "float32 is not a quantized type"));
  Inputs gemm = sum;
  gemm.insert(gemm.begin() + 6, std::nullopt);
  EXPECT_TRUE(refuses("QGemm", gemm, 4, Scale({3}), "must be [4]"));
  EXPECT_TRUE(refuses("QGemm", gemm, 6, Reals({4}), "the bias must be int32"));
  EXPECT_TRUE(refuses("QGemm", gemm, 8, std::nullopt, "must come together"));
  EXPECT_TRUE(refuses("DynamicQuantizeMatMul", {Reals({2, 4}), a.values, {}}, 2, Scale({3}),
                      "does not broadcast"));
  EXPECT_TRUE(refuses("MatMulIntegerToFloat", {a.values, a.values, a.scale, {}}, 3, Scale({3}),
                      "does not broadcast"));
}

TEST_P(QLinearTest, LstmRoundsItsInputOnceAndEachRowOfItsStateAtEachPosition) {
  constexpr int64_t kSteps = 4;
  constexpr int64_t kBatch = 2;
  constexpr int64_t kInputs = 3;
  constexpr int64_t kHidden = 5;
  Array x = Reals({kSteps, kBatch, kInputs});
  Array rounded = x;
  // No sequence reaches the last position, so this widens no range.
  x.values.back() = 100;
  rounded.values.resize((kSteps - 1) * kBatch * kInputs);
  rounded.values = RoundedToTheirRange(rounded.values);
  const Array lengths = Array::Of(kInt32, {kBatch}, {3, 2});
  const Bytes w = Draw({2, kInputs, 4 * kHidden}, {2, 1, 1}, 0.3);
  const Bytes r = Draw({2, kHidden, 4 * kHidden}, {2, 1, 4 * kHidden}, 0.3);
  const Array bias = Reals({2, 8 * kHidden});
  const Array h0 = Reals({2, kBatch, kHidden});

  Array y = {kFloat32, {kSteps, 2, kBatch, kHidden}, std::vector<Real>(kSteps * h0.values.size())};
  Array last = h0;
  conformance::ForEachIndex({2, kBatch}, [&](const Shape& sequence) {
    const int64_t d = sequence[0];
    const int64_t first = (d * kBatch + sequence[1]) * kHidden;
    const auto h = last.values.begin() + first;
    std::vector<Real> c(kHidden);
    const auto length = static_cast<int64_t>(lengths[{sequence[1]}]);
    for (int64_t step = 0; step < length; ++step) {
      const int64_t time = d == 0 ? step : length - 1 - step;
      const std::vector<Real> state = RoundedToTheirRange({h, h + kHidden});
      const auto sum = [&](int64_t column) {
        Real total = bias[{d, column}] + bias[{d, 4 * kHidden + column}];
        for (int64_t k = 0; k < kInputs; ++k) {
          total += rounded[{time, sequence[1], k}] * w[{d, k, column}];
        }
        for (int64_t k = 0; k < kHidden; ++k) total += state[k] * r[{d, k, column}];
        return total;
      };
      for (int64_t j = 0; j < kHidden; ++j) {
        const auto gate = [&](int64_t n) { return 1 / (1 + std::exp(-sum(n * kHidden + j))); };
        c[j] = gate(2) * c[j] + gate(0) * std::tanh(sum(3 * kHidden + j));
        y.values[time * h0.values.size() + first + j] = h[j] = gate(1) * std::tanh(c[j]);
      }
    }
  });

  NodeCall call = {
      "com.microsoft.DynamicQuantizeLSTM",
      {x, w.values, r.values, bias, lengths, h0, {}, {}, w.scale, w.zero, r.scale, r.zero},
      {{"hidden_size", kHidden}, {"direction", "bidirectional"}}};
  call.inputs[8]->shape = call.inputs[9]->shape = {2};
  call.inputs[10]->shape = call.inputs[11]->shape = {2, 4 * kHidden};
  EXPECT_TRUE(Gives(call, {y, last}, 1e-5));
  call.inputs[10] = Scale({2, kHidden});
  EXPECT_TRUE(IsRefused(call, "must be [2, 20]"));
}

}  // namespace
}  // namespace braid::test
