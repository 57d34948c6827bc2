#include "tests/conformance/quantized.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <string>
#include <utility>

#include "engine/core/host_tensor.h"
#include "engine/ops/fused_operands.h"

namespace braid::conformance {
namespace {

using Q = engine::QuantizedOperand;
using engine::NBitsOperand;

// No activation is steeper.
constexpr Real kSteepest = 1.13L;

std::string DrawActivation(Random& random) {
  constexpr const char* kNames[] = {"Relu", "Gelu", "GeluTanh", "Tanh", "Sigmoid"};
  return random.OneIn(2) ? "none" : random.Pick(kNames);
}

Real AfterActivation(const Attributes& attributes, Real x) {
  const auto& name = std::get<std::string>(attributes.at("activation"));
  if (name == "Relu") x = std::max<Real>(x, 0);
  if (name == "Gelu") x *= (1 + std::erf(x / std::numbers::sqrt2_v<Real>)) / 2;
  if (name == "GeluTanh") {
    const Real inner = std::sqrt(2 / std::numbers::pi_v<Real>) * (x + 0.044715L * x * x * x);
    x *= (1 + std::tanh(inner)) / 2;
  }
  if (name == "Tanh") x = std::tanh(x);
  if (name == "Sigmoid") x = 1 / (1 + std::exp(-x));
  if (attributes.contains("min")) x = std::max<Real>(x, std::get<float>(attributes.at("min")));
  if (attributes.contains("max")) x = std::min<Real>(x, std::get<float>(attributes.at("max")));
  return x;
}

Array DrawBytes(DType dtype, const Shape& shape, Random& random) {
  return random.Independent(dtype, shape, Lowest(dtype), Highest(dtype));
}

void DropTrailingOmissions(Call& call) {
  while (!call.inputs.back()) call.inputs.pop_back();
}

// Builds a call in two steps: the factors, and then from their sums an epilogue whose values are
// of about 1, so that its activations bend and its quantizations sometimes saturate.
class IntegerCaseMaker {
 public:
  IntegerCaseMaker(const char* op, const IntegerFactors& factors, int64_t columns, Random& random)
      : factors_(factors), columns_(columns), random_(random), call_{op} {
    call_.inputs.resize(Q::kCount);
  }

  Call& call() { return call_; }

  // The element of a parameter for a column, or 0 if it is omitted.
  Real At(int input, int64_t column = 0) const {
    if (!call_.inputs[input]) return 0;
    const std::vector<Real>& values = call_.inputs[input]->array.values;
    return values[values.size() == 1 ? 0 : column];
  }

  // Also sets its zero point.
  Array DrawFactor(int input, const Shape& shape) {
    const bool is_a = input == Q::kA;
    const DType dtype = is_a ? factors_.a : factors_.b;
    Array zero = DrawBytes(dtype, is_a ? SingleShape() : ColumnShape(), random_);
    Array values = DrawBytes(dtype, shape, random_);
    if (!is_a && factors_.has_7_bit_b) {
      values = random_.Independent(dtype, shape, Lowest(dtype) + 64, Highest(dtype) - 63);
    }
    if (factors_.extreme) {
      const bool is_high = !random_.OneIn(3);
      std::ranges::fill(values.values, is_high ? Highest(dtype) : Lowest(dtype));
      std::ranges::fill(zero.values, is_high ? Lowest(dtype) : Highest(dtype));
    }
    if (is_a ? !random_.OneIn(4) : factors_.has_b_zero) {
      Set(is_a ? Q::kAZero : Q::kBZero, std::move(zero));
    }
    return values;
  }

  // `steps` has the step of each sum's row, if a is float32.
  QuantizedCase Finish(const Shape& shape, int column_axis, std::vector<Real> sums,
                       const std::vector<Real>& steps = {}) {
    call_.attributes["activation"] = "none";
    Real squares = 0;
    for (size_t i = 0; i < sums.size(); ++i) {
      squares += std::pow(sums[i] * (steps.empty() ? 1 : steps[i]), 2);
    }
    const Real typical = std::max<Real>(std::sqrt(squares / sums.size()), 1);
    if (steps.empty() && random_.OneIn(2)) {
      Set(Q::kBias, random_.Values(kInt32, {columns_}, -typical, typical));
    }
    if (factors_.has_epilogue) DrawEpilogue(shape, column_axis, typical, steps.empty());

    QuantizedCase made;
    const bool has_int_bias = Has(Q::kBias) && TypeOf(Q::kBias) == kInt32;
    size_t i = 0;
    const DType floats_or_bytes = Has(Q::kYZero) ? TypeOf(Q::kYZero) : kFloat32;
    const DType dtype = factors_.has_epilogue ? floats_or_bytes : kInt32;
    made.expected = Array::Generate(dtype, shape, [&](const Shape& at) {
      const size_t item = i++;
      const int64_t column = at[column_axis];
      const Real sum = sums[item] + (has_int_bias ? At(Q::kBias, column) : 0);
      if (!factors_.has_epilogue) return sum;
      const Real x = sum * (steps.empty() ? At(Q::kAScale) : steps[item]) * At(Q::kBScale, column) +
                     (has_int_bias ? 0 : At(Q::kBias, column));
      const Real y = AfterBias(x, item, 0, 0);
      Real slack = 0;
      for (const Real first : {-kNearATie, kNearATie}) {
        for (const Real second : {-kNearATie, kNearATie}) {
          slack = std::max(slack, std::abs(AfterBias(x, item, first, second) - y));
        }
      }
      made.slack.push_back(slack);
      return y;
    });
    DropTrailingOmissions(call_);
    made.call = std::move(call_);
    return made;
  }

 private:
  bool Has(int input) const { return call_.inputs[input].has_value(); }
  DType TypeOf(int input) const { return call_.inputs[input]->array.dtype; }

  Shape SingleShape() { return random_.OneIn(4) ? Shape{1} : Shape{}; }
  Shape ColumnShape() { return random_.OneIn(2) ? Shape{columns_} : SingleShape(); }

  void Set(int input, Array array) {
    call_.inputs[input] = random_.OneIn(2) ? Input::Constant(std::move(array))
                                           : Input::Anyhow(std::move(array), random_);
  }

  // A scale, and the zero point after it.
  void DrawPair(int scale) {
    Set(scale, random_.Independent(kFloat32, SingleShape(), 0.01, 0.04));
    const DType dtype = random_.Pick(kByteTypes);
    Set(scale + 1, DrawBytes(dtype, SingleShape(), random_));
  }

  void DrawEpilogue(const Shape& shape, int column_axis, Real typical, bool has_a_scale) {
    if (has_a_scale) Set(Q::kAScale, random_.Independent(kFloat32, SingleShape(), 0.01, 0.1));
    const Real unit = 1 / (typical * (has_a_scale ? At(Q::kAScale) : 1));
    // Dynamic quantization gives scales that are shaped to broadcast to the result.
    Shape broadcast(shape.size(), 1);
    broadcast[column_axis] = columns_;
    const Shape scales = random_.OneIn(4) ? broadcast : ColumnShape();
    Set(Q::kBScale, random_.Independent(kFloat32, scales, unit / 2, unit * 2));
    if (random_.OneIn(2)) DrawPair(Q::kYScale);
    // As QLinearMatMul and QLinearConv have it.
    if (random_.OneIn(4)) return;
    if (!Has(Q::kBias) && !random_.OneIn(3)) {
      Set(Q::kBias, random_.Values(kFloat32, {columns_}, -1, 1));
    }
    if (random_.OneIn(3)) DrawPair(Q::kSumScale);
    if (random_.OneIn(2)) {
      if (random_.OneIn(2)) DrawPair(Q::kResidualScale);
      Array residual = Has(Q::kResidualScale) ? DrawBytes(TypeOf(Q::kResidualZero), shape, random_)
                                              : random_.Values(kFloat32, shape, -1, 1);
      call_.inputs[Q::kResidual] = call_.op == "QuantizedConv" && random_.OneIn(2)
                                       ? Input::ChannelsLast(std::move(residual))
                                       : Input::Anyhow(std::move(residual), random_);
    }
    call_.attributes["activation"] = DrawActivation(random_);
    if (random_.OneIn(4)) call_.attributes["min"] = static_cast<float>(random_.Uniform(-1, 0.3));
    if (random_.OneIn(4)) call_.attributes["max"] = static_cast<float>(random_.Uniform(0.5, 2));
  }

  // The stages that follow the bias. Each of the two roundings is nudged by so many steps.
  Real AfterBias(Real x, size_t item, Real first_nudge, Real second_nudge) const {
    const auto quantize = [&](Real value, int scale, Real nudge) {
      return ToByte(value / At(scale) + nudge, At(scale + 1), TypeOf(scale + 1));
    };
    const auto dequantize = [&](Real q, int scale) { return (q - At(scale + 1)) * At(scale); };
    if (Has(Q::kSumScale)) x = dequantize(quantize(x, Q::kSumScale, first_nudge), Q::kSumScale);
    if (Has(Q::kResidual)) {
      const Real residual = call_.inputs[Q::kResidual]->array.values[item];
      x += Has(Q::kResidualScale) ? dequantize(residual, Q::kResidualScale) : residual;
    }
    x = AfterActivation(call_.attributes, x);
    return Has(Q::kYScale) ? quantize(x, Q::kYScale, second_nudge) : x;
  }

  const IntegerFactors factors_;
  const int64_t columns_;
  Random& random_;
  Call call_;
};

// A float32 row, and its 255 steps less their zero point.
struct SteppedRow {
  // No element is near a tie, which either neighbour could take.
  static SteppedRow Draw(int64_t depth, Random& random) {
    while (true) {
      // Some rows have only one sign, and some are all zeros.
      const Real least = random.OneIn(5) ? 0 : random.Uniform(-3, 0);
      const Real most = random.OneIn(5) ? 0 : random.Uniform(0, 3);
      SteppedRow row{random.Independent(kFloat32, {depth}, least, most).values};
      const Real low = std::min<Real>(std::ranges::min(row.values), 0);
      const Real high = std::max<Real>(std::ranges::max(row.values), 0);
      row.step = std::max(high - low, 0x1p-100L) / 255;
      bool has_tie = false;
      for (const Real x : row.values) {
        const Real steps = x / row.step;
        has_tie |= std::nearbyint(steps - kNearATie) != std::nearbyint(steps + kNearATie);
        row.steps.push_back(std::min(std::nearbyint(steps), std::nearbyint(low / row.step) + 255));
      }
      if (!has_tie) return row;
    }
  }

  std::vector<Real> values;
  std::vector<Real> steps = {};
  Real step = 0;
};

Shape WithColumns(Shape shape, int64_t columns) {
  shape.back() = columns;
  return shape;
}

}  // namespace

Real ToByte(Real steps, Real zero, DType dtype) {
  return std::clamp(std::nearbyint(steps) + zero, Lowest(dtype), Highest(dtype));
}

bool IsSupported(const engine::Device& device, const Call& call, const Array& result) {
  engine::Graph graph;
  const auto add = [&](const Array& array) {
    return graph.AddValue({}, {array.dtype, engine::ToDims(array.shape)});
  };
  engine::Node node{{}, call.op, {}, {add(result)}, call.attributes};
  for (const std::optional<Input>& input : call.inputs) {
    node.inputs.push_back(input ? add(input->array) : engine::kNoValue);
    if (!input || !input->constant) continue;
    const Array& array = input->array;
    const Tensor tensor = engine::AllocateTensor(array.dtype, array.shape).value();
    for (size_t i = 0; i < array.values.size(); ++i) {
      Encode(array.dtype, array.values[i],
             static_cast<std::byte*>(tensor.data()) + i * DTypeSize(array.dtype));
    }
    graph.values.back().facts = engine::Facts::Of(tensor);
  }
  return device.Supports(graph, node);
}

testing::AssertionResult Conformance::Keeps(const QuantizedCase& made) {
  if (!IsSupported(*device_, made.call, made.expected)) {
    return testing::AssertionFailure() << "declines " << made.call.Describe();
  }
  return Computes(made.call, {made.expected}, {.ulps = 16, .magnitude = 4, .slack = made.slack});
}

IntegerFactors IntegerFactors::Draw(Random& random) {
  return {.a = random.Pick(kByteTypes),
          .b = random.Pick(kByteTypes),
          .has_b_zero = random.OneIn(2),
          .has_epilogue = !random.OneIn(4)};
}

QuantizedCase DrawQuantizedMatMul(const Shape& a, int64_t columns, const IntegerFactors& factors,
                                  Random& random) {
  IntegerCaseMaker maker("QuantizedMatMul", factors, columns, random);
  const int64_t depth = a.back();
  const int64_t rows = engine::ElementCount(WithColumns(a, 1));
  Array left{kFloat32, a};
  std::vector<Real> centered;
  std::vector<Real> steps;
  if (factors.a == kFloat32) {
    for (int64_t i = 0; i < rows; ++i) {
      const SteppedRow row = SteppedRow::Draw(depth, random);
      left.values.insert(left.values.end(), row.values.begin(), row.values.end());
      centered.insert(centered.end(), row.steps.begin(), row.steps.end());
      steps.insert(steps.end(), columns, row.step);
    }
  } else {
    left = maker.DrawFactor(Q::kA, a);
    for (const Real q : left.values) centered.push_back(q - maker.At(Q::kAZero));
  }
  Array right = maker.DrawFactor(Q::kB, {depth, columns});
  std::vector<Real> sums;
  for (int64_t i = 0; i < rows * columns; ++i) {
    const Real zero = maker.At(Q::kBZero, i % columns);
    const Real* row = centered.data() + i / columns * depth;
    Real sum = 0;
    for (int64_t k = 0; k < depth; ++k)
      sum += row[k] * (right.values[k * columns + i % columns] - zero);
    sums.push_back(sum);
  }
  maker.call().inputs[Q::kA] = Input::Anyhow(std::move(left), random);
  maker.call().inputs[Q::kB] = Input::Constant(std::move(right));
  return maker.Finish(WithColumns(a, columns), static_cast<int>(a.size()) - 1, std::move(sums),
                      steps);
}

QuantizedCase DrawQuantizedConv(const IntegerLayer& layer, const IntegerFactors& factors,
                                Random& random) {
  const Sliding& window = layer.window;
  const int64_t filters = layer.groups * layer.filters;
  IntegerCaseMaker maker("QuantizedConv", factors, filters, random);
  Shape weights = window.kernel;
  weights.insert(weights.begin(), {filters, layer.channels});
  Array x = maker.DrawFactor(Q::kA, window.InputShape(layer.images, layer.groups * layer.channels));
  Array w = maker.DrawFactor(Q::kB, weights);
  const int64_t area = engine::ElementCount(window.input);
  const int64_t kernel_area = engine::ElementCount(window.kernel);
  const std::vector<std::vector<Sliding::Tap>> all_taps = window.Taps();
  const Real x_zero = maker.At(Q::kAZero);
  std::vector<Real> sums;
  for (int64_t plane = 0; plane < layer.images * filters; ++plane) {
    const int64_t filter = plane % filters;
    const int64_t first_channel = plane / layer.filters * layer.channels;
    const Real w_zero = maker.At(Q::kBZero, filter);
    for (const std::vector<Sliding::Tap>& taps : all_taps) {
      Real sum = 0;
      for (const Sliding::Tap& tap : taps) {
        for (int64_t i = 0; tap.pixel >= 0 && i < layer.channels; ++i) {
          sum += (x.values[(first_channel + i) * area + tap.pixel] - x_zero) *
                 (w.values[(filter * layer.channels + i) * kernel_area + tap.index] - w_zero);
        }
      }
      sums.push_back(sum);
    }
  }
  Call& call = maker.call();
  call.attributes = window.ToAttributes();
  call.attributes["group"] = layer.groups;
  call.inputs[Q::kA] =
      random.OneIn(2) ? Input::ChannelsLast(std::move(x)) : Input::Anyhow(std::move(x), random);
  call.inputs[Q::kB] = Input::Constant(std::move(w));
  return maker.Finish(window.OutputShape(layer.images, filters), 1, std::move(sums));
}

QuantizedCase DrawNBitsMatMul(const Shape& a, int64_t columns, const BlockWeights& weights,
                              Random& random) {
  const auto [bits, block_size, rounds_a, dtype] = weights;
  const int64_t depth = a.back();
  const int64_t blocks = (depth + block_size - 1) / block_size;
  const int64_t levels = int64_t{1} << bits;
  const Shape shape = WithColumns(a, columns);
  // The blocks of a differ in magnitude, and so do the errors that rounding them may make.
  const Array magnitudes = random.Independent(kFloat32, {blocks}, -3, 1);
  const Array left = Array::Generate(dtype, a, [&](const Shape& at) {
    return random.Uniform(-1, 1) * std::exp2(magnitudes.values[at.back() / weights.block_size]);
  });
  const Array bytes = DrawBytes(kUInt8, {columns, blocks, block_size * bits / 8}, random);
  const Real unit = 8 / (levels * std::sqrt(static_cast<Real>(depth + 1)));
  Array scales = random.Independent(dtype, {columns, blocks}, unit / 4, unit);
  for (Real& scale : scales.values) scale = random.OneIn(3) ? -scale : scale;
  const Array zeros = random.Independent(kUInt8, {columns, blocks}, 0, levels - 1);
  const Array bias = random.Values(dtype, {columns}, -1, 1);
  const Array residual = random.Values(dtype, shape, -1, 1);

  QuantizedCase made{
      {"FusedMatMulNBits",
       {Input::Anyhow(left, random), Input::Constant(bytes),
        random.OneIn(2) ? Input::Constant(bias) : Input::Anyhow(bias, random),
        Input::Anyhow(residual, random), Input::Constant(scales), Input::Constant(zeros)},
       {{"K", depth},
        {"bits", bits},
        {"block_size", block_size},
        {"rounds_a", int64_t{rounds_a}},
        {"activation", DrawActivation(random)}}}};
  std::vector<std::optional<Input>>& inputs = made.call.inputs;
  for (const int input : {NBitsOperand::kBias, NBitsOperand::kResidual, NBitsOperand::kZeros}) {
    if (random.OneIn(2)) inputs[input].reset();
  }

  std::vector<Real> y;
  for (int64_t i = 0; i < engine::ElementCount(shape); ++i) {
    const Real* row = left.values.data() + i / columns * depth;
    Real sum = 0;
    Real slack = 0;
    for (int64_t block = 0; block < blocks; ++block) {
      const int64_t index = i % columns * blocks + block;
      const Real zero = inputs[NBitsOperand::kZeros] ? zeros.values[index] : levels / Real{2};
      const Real scale = scales.values[index];
      Real largest = 0;
      Real weight_sizes = 0;
      for (int64_t j = 0; j < std::min(block_size, depth - block * block_size); ++j) {
        const int64_t bit = (index * block_size + j) * bits;
        const Real q = (static_cast<int64_t>(bytes.values[bit / 8]) >> bit % 8) % levels;
        const Real weight = (q - zero) * scale;
        const Real x = row[block * block_size + j];
        sum += x * weight;
        // A kernel may take the zero point off after summing, and round a weight and the sum to a's
        // type.
        slack += Epsilon(kFloat32) * std::abs(x * scale) * (q + zero) +
                 Epsilon(dtype) * std::abs(x * weight);
        largest = std::max(largest, std::abs(x));
        weight_sizes += std::abs(weight);
      }
      // Half of a step, of which 127 reach the block's largest magnitude.
      if (rounds_a) slack += largest / 254 * weight_sizes;
    }
    if (inputs[NBitsOperand::kBias]) sum += bias.values[i % columns];
    if (inputs[NBitsOperand::kResidual]) sum += residual.values[i];
    y.push_back(AfterActivation(made.call.attributes, sum));
    made.slack.push_back(kSteepest * slack);
  }
  made.expected = Array::Of(dtype, shape, std::move(y));
  DropTrailingOmissions(made.call);
  return made;
}

}  // namespace braid::conformance
