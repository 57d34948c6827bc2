// RNN, GRU and LSTM, against ONNX's equations.

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "tests/conformance/suite.h"

namespace braid::conformance {
namespace {

using Units = std::vector<Real>;

struct NamedActivation {
  Real operator()(Real x) const {
    if (name == "Sigmoid") return 1 / (1 + std::exp(-x));
    if (name == "Tanh") return std::tanh(x);
    if (name == "Relu") return std::max<Real>(x, 0);
    if (name == "Affine") return alpha * x + beta;
    if (name == "LeakyRelu") return x >= 0 ? x : alpha * x;
    if (name == "ThresholdedRelu") return x > alpha ? x : 0;
    if (name == "ScaledTanh") return alpha * std::tanh(beta * x);
    if (name == "HardSigmoid") return std::clamp<Real>(alpha * x + beta, 0, 1);
    if (name == "Elu") return x >= 0 ? x : alpha * (std::exp(x) - 1);
    if (name == "Softsign") return x / (1 + std::abs(x));
    return std::log(1 + std::exp(x));
  }

  std::string name;
  float alpha = 0;
  float beta = 0;
};

struct Layer {
  int64_t gates() const { return op == "LSTM" ? 4 : op == "GRU" ? 3 : 1; }
  int64_t directions() const { return direction == "bidirectional" ? 2 : 1; }
  Shape StateIndex(int64_t d, int64_t b, int64_t unit) const {
    return batch_first ? Shape{b, d, unit} : Shape{d, b, unit};
  }

  std::string op;
  int64_t steps = 0;
  int64_t batch = 0;
  int64_t inputs = 0;
  int64_t hidden = 0;
  DType dtype = kFloat32;
  std::string direction = "forward";
  bool batch_first = false;
  bool variant = false;  // linear_before_reset, or input_forget.
  std::optional<float> clip = {};
  std::vector<NamedActivation> activations = {};
  // X, W, R, B, sequence_lens, initial_h, initial_c and P.
  std::vector<std::optional<Array>> operands = {};
};

// One row of the batch, through one direction.
class NaiveSequence {
 public:
  NaiveSequence(const Layer& layer, int64_t direction, int64_t row)
      : layer_(layer), d_(direction), b_(row), h_(layer.hidden), c_(layer.hidden) {
    const int64_t length = layer.operands[4] ? layer.operands[4]->values[row] : layer.steps;
    outputs_.assign(layer.steps, h_);
    for (int64_t j = 0; j < layer.hidden && (length > 0 || !layer.operands[4]); ++j) {
      h_[j] = At(5, layer.StateIndex(d_, b_, j));
      c_[j] = At(6, layer.StateIndex(d_, b_, j));
    }
    const bool backward = layer.direction == "reverse" || direction == 1;
    for (int64_t step = 0; step < length; ++step) {
      time_ = backward ? length - 1 - step : step;
      outputs_[time_] = h_ = layer.op == "GRU" ? GruStep() : OtherStep();
    }
  }

  Real y(int64_t time, int64_t unit) const { return outputs_[time][unit]; }
  Real last(int output, int64_t unit) const { return (output == 1 ? h_ : c_)[unit]; }

 private:
  Real At(int operand, const Shape& index) const {
    return layer_.operands[operand] ? (*layer_.operands[operand])[index] : 0;
  }

  Real Activate(size_t which, Real x) const {
    if (layer_.clip && which < 2) x = std::clamp<Real>(x, -*layer_.clip, *layer_.clip);
    return layer_.activations[d_ * layer_.activations.size() / layer_.directions() + which](x);
  }

  Real OfInput(int64_t gate, int64_t unit) const {
    const int64_t row = gate * layer_.hidden + unit;
    Real sum = At(3, {d_, row});
    for (int64_t k = 0; k < layer_.inputs; ++k) {
      sum += At(1, {d_, row, k}) *
             At(0, layer_.batch_first ? Shape{b_, time_, k} : Shape{time_, b_, k});
    }
    return sum;
  }

  Real OfState(int64_t gate, int64_t unit, const Units& state) const {
    const int64_t row = gate * layer_.hidden + unit;
    const int64_t rows = layer_.gates() * layer_.hidden;
    const Real* weights = &layer_.operands[2]->values[(d_ * rows + row) * layer_.hidden];
    Real sum = At(3, {d_, rows + row});
    for (int64_t k = 0; k < layer_.hidden; ++k) sum += weights[k] * state[k];
    return sum;
  }

  Real Gate(int64_t gate, int64_t unit) const {
    const Real peep = At(7, {d_, gate * layer_.hidden + unit}) * c_[unit];
    return Activate(0, OfInput(gate, unit) + OfState(gate, unit, h_) + peep);
  }

  Units GruStep() const {
    Units reset = h_;
    for (int64_t j = 0; j < layer_.hidden; ++j) reset[j] *= Gate(1, j);
    Units next(layer_.hidden);
    for (int64_t j = 0; j < layer_.hidden; ++j) {
      const Real recalled = layer_.variant ? Gate(1, j) * OfState(2, j, h_) : OfState(2, j, reset);
      const Real z = Gate(0, j);
      next[j] = (1 - z) * Activate(1, OfInput(2, j) + recalled) + z * h_[j];
    }
    return next;
  }

  Units OtherStep() {
    Units next(layer_.hidden);
    for (int64_t j = 0; j < layer_.hidden; ++j) {
      next[j] = Gate(0, j);
      if (layer_.op == "RNN") continue;
      const Real forget = layer_.variant ? 1 - next[j] : Gate(2, j);
      c_[j] = forget * c_[j] + next[j] * Activate(1, OfInput(3, j) + OfState(3, j, h_));
      next[j] = Gate(1, j) * Activate(2, c_[j]);
    }
    return next;
  }

  const Layer& layer_;
  const int64_t d_;
  const int64_t b_;
  int64_t time_ = 0;
  Units h_;
  Units c_;
  std::vector<Units> outputs_;
};

std::vector<Array> NaiveLayer(const Layer& layer) {
  std::vector<NaiveSequence> sequences;
  sequences.reserve(layer.directions() * layer.batch);
  for (int64_t i = 0; i < layer.directions() * layer.batch; ++i) {
    sequences.emplace_back(layer, i / layer.batch, i % layer.batch);
  }
  const Shape y = layer.batch_first
                      ? Shape{layer.batch, layer.steps, layer.directions(), layer.hidden}
                      : Shape{layer.steps, layer.directions(), layer.batch, layer.hidden};
  std::vector<Array> outputs = {Array::Generate(layer.dtype, y, [&](const Shape& i) {
    return layer.batch_first ? sequences[i[2] * layer.batch + i[0]].y(i[1], i[3])
                             : sequences[i[1] * layer.batch + i[2]].y(i[0], i[3]);
  })};
  for (int output = 1; output < (layer.op == "LSTM" ? 3 : 2); ++output) {
    const Shape state = layer.StateIndex(layer.directions(), layer.batch, layer.hidden);
    outputs.push_back(Array::Generate(layer.dtype, state, [&](const Shape& i) {
      const Shape index = layer.StateIndex(i[0], i[1], i[2]);
      return sequences[index[0] * layer.batch + index[1]].last(output, i[2]);
    }));
  }
  return outputs;
}

// Draws all but the operator, the extents and the type.
void DrawSettings(Layer& layer, Random& random) {
  constexpr const char* kDirections[] = {"forward", "reverse", "bidirectional"};
  constexpr const char* kNames[] = {"Sigmoid",    "Tanh",        "Relu",    "Affine",
                                    "LeakyRelu",  "HardSigmoid", "Elu",     "ThresholdedRelu",
                                    "ScaledTanh", "Softsign",    "Softplus"};
  layer.direction = random.Pick(kDirections);
  layer.batch_first = random.OneIn(2);
  layer.variant = layer.op != "RNN" && random.OneIn(2);
  if (random.OneIn(4)) layer.clip = 0.75F;
  const int64_t each = layer.op == "LSTM" ? 3 : layer.op == "GRU" ? 2 : 1;
  // Unbounded gates make a long sequence explode.
  const bool unusual = layer.steps <= 3 && random.OneIn(2);
  for (int64_t i = 0; i < each * layer.directions(); ++i) {
    const char* usual = each > 1 && i % each == 0 ? "Sigmoid" : "Tanh";
    layer.activations.push_back({unusual ? random.Pick(kNames) : usual,
                                 static_cast<float>(random.Uniform(0.1, 0.6)),
                                 static_cast<float>(random.Uniform(0.1, 0.6))});
  }
  const int64_t d = layer.directions();
  const int64_t rows = layer.gates() * layer.hidden;
  const auto values = [&](const Shape& shape, int64_t terms = 1) {
    const Real bound = 1 / std::sqrt(std::max<Real>(terms, 1));
    return random.Independent(layer.dtype, shape, -bound, bound);
  };
  const Shape state = layer.StateIndex(d, layer.batch, layer.hidden);
  layer.operands = {
      values(layer.batch_first ? Shape{layer.batch, layer.steps, layer.inputs}
                               : Shape{layer.steps, layer.batch, layer.inputs}),
      values({d, rows, layer.inputs}, layer.inputs),
      values({d, rows, layer.hidden}, layer.hidden),
      values({d, 2 * rows}, 4),
      random.Independent(random.OneIn(2) ? kInt32 : kInt64, {layer.batch}, 0, layer.steps),
      values(state),
      values(state),
      values({d, 3 * layer.hidden}, 4)};
  for (int i = 3; i < 8; ++i) {
    if (random.OneIn(2) || (i > 5 && layer.op != "LSTM")) layer.operands[i].reset();
  }
}

Call LayerCall(const Layer& layer, Random& random) {
  std::vector<std::string> names;
  std::vector<float> alphas;
  std::vector<float> betas;
  for (const auto& [name, alpha, beta] : layer.activations) {
    names.push_back(name);
    const bool both = name == "Affine" || name == "ScaledTanh" || name == "HardSigmoid";
    if (both) betas.push_back(beta);
    if (both || name == "LeakyRelu" || name == "ThresholdedRelu" || name == "Elu") {
      alphas.push_back(alpha);
    }
  }
  Call call{layer.op,
            {},
            {{"activations", absl::StrJoin(names, ",")},
             {"activation_alpha", alphas},
             {"activation_beta", betas},
             {"direction", layer.direction},
             {"layout", int64_t{layer.batch_first}}}};
  if (layer.op == "GRU") call.attributes["linear_before_reset"] = int64_t{layer.variant};
  if (layer.op == "LSTM") call.attributes["input_forget"] = int64_t{layer.variant};
  if (layer.clip) call.attributes["clip"] = *layer.clip;
  for (const std::optional<Array>& operand : layer.operands) {
    call.inputs.emplace_back();
    if (!operand) continue;
    call.inputs.back() =
        random.OneIn(2) ? Input::Constant(*operand) : Input::Anyhow(*operand, random);
  }
  return call;
}

constexpr const char* kLayers[] = {"RNN", "GRU", "LSTM"};
constexpr Tolerance kLayerTolerance = {.ulps = 32, .magnitude = 2};

TEST_P(Conformance, RecurrentLayers) {
  for (int round = 0; round < 150; ++round) {
    Layer layer{kLayers[round % 3], random_.Int(0, 5), random_.Int(1, 4), random_.Int(0, 20),
                random_.Int(1, random_.OneIn(8) ? 70 : 20)};
    if (random_.OneIn(4)) layer.dtype = random_.Pick(kFloatTypes);
    DrawSettings(layer, random_);
    EXPECT_TRUE(Computes(LayerCall(layer, random_), NaiveLayer(layer), kLayerTolerance));
  }
}

// These are large enough for threads to share the rows or the units, and for several blocks of
// positions.
TEST_P(Conformance, LargeRecurrentLayers) {
  const Layer layers[] = {{"LSTM", 3, 1, 40, 200}, {"GRU", 3, 1, 9, 250}, {"GRU", 2, 2, 70, 250},
                          {"LSTM", 210, 1, 3, 5},  {"GRU", 9, 31, 8, 17}, {"RNN", 2, 200, 5, 33}};
  for (Layer layer : layers) {
    DrawSettings(layer, random_);
    EXPECT_TRUE(Computes(LayerCall(layer, random_), NaiveLayer(layer), kLayerTolerance));
  }
}

}  // namespace
}  // namespace braid::conformance
