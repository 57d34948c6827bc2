#include "tests/storage/reference.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <span>
#include <stdexcept>
#include <string>

namespace braid::test {
namespace {

Numbers IntegersByCode(int count, bool is_signed) {
  Numbers numbers;
  for (int code = 0; code < count; ++code) {
    numbers.push_back(is_signed && code >= count / 2 ? code - count : code);
  }
  return numbers;
}

Numbers FloatsByCode(int exponents, int fractions, int bias) {
  Numbers numbers;
  for (const double sign : {1.0, -1.0}) {
    for (int exponent = 0; exponent < exponents; ++exponent) {
      for (int fraction = 0; fraction < fractions; ++fraction) {
        const double part = static_cast<double>(fraction) / fractions;
        numbers.push_back(sign * (exponent == 0 ? std::ldexp(part, 1 - bias)
                                                : std::ldexp(1 + part, exponent - bias)));
      }
    }
  }
  return numbers;
}

bool HasSignedBytes(DType dtype) { return dtype == kInt2 || dtype == kInt4 || dtype == kInt8; }

}  // namespace

Numbers NumbersByCode(DType dtype) {
  if (dtype == kInt2 || dtype == kUInt2) return IntegersByCode(4, dtype == kInt2);
  if (dtype == kInt4 || dtype == kUInt4) return IntegersByCode(16, dtype == kInt4);
  if (dtype == kInt8 || dtype == kUInt8) return IntegersByCode(256, dtype == kInt8);
  if (dtype == kFloat4E2M1) return FloatsByCode(4, 2, 1);
  if (dtype == kFloat6E2M3) return FloatsByCode(4, 8, 1);
  if (dtype == kFloat6E3M2) return FloatsByCode(8, 4, 3);
  Numbers numbers(256, NAN);
  if (dtype == kFloat8E8M0) {
    for (int code = 0; code < 255; ++code) numbers[code] = std::ldexp(1, code - 127);
  } else if (dtype == kFloat8E4M3FN) {
    numbers = FloatsByCode(16, 8, 7);
    numbers[0x7f] = numbers[0xff] = NAN;
  } else if (dtype == kFloat8E5M2) {
    numbers = FloatsByCode(32, 4, 15);
    for (const int code : {0x7d, 0x7e, 0x7f, 0xfd, 0xfe, 0xff}) numbers[code] = NAN;
    numbers[0x7c] = INFINITY;
    numbers[0xfc] = -INFINITY;
  } else {
    numbers = dtype == kFloat8E4M3FNUZ ? FloatsByCode(16, 8, 8) : FloatsByCode(32, 4, 16);
    numbers[0x80] = NAN;
  }
  return numbers;
}

double NearestNumber(double x, DType dtype, bool saturate) {
  const bool all_finite = dtype == kFloat4E2M1 || dtype == kFloat6E2M3 || dtype == kFloat6E3M2;
  if (std::isnan(x)) return all_finite ? 0 : x;
  Numbers sizes = NumbersByCode(dtype);
  sizes.resize(sizes.size() / 2);
  std::erase_if(sizes, [](double size) { return !std::isfinite(size); });
  const double largest = sizes.back();
  // What would come next, were there more exponents.
  sizes.push_back(2 * largest - sizes.end()[-2]);
  const double size = std::min(std::abs(x), sizes.back());
  size_t best = 0;
  for (size_t code = 1; code < sizes.size(); ++code) {
    const double gain = std::abs(sizes[best] - size) - std::abs(sizes[code] - size);
    if (gain > 0 || (gain == 0 && code % 2 == 0)) best = code;
  }
  if (sizes[best] <= largest) return std::copysign(sizes[best], x);
  if (saturate || all_finite) return std::copysign(largest, x);
  return dtype == kFloat8E5M2 ? std::copysign(INFINITY, x) : NAN;
}

Tensor TensorOf(DType dtype, const Extents& shape, const Numbers& numbers) {
  if (dtype == kFloat32) return Floats(shape, std::vector<float>(numbers.begin(), numbers.end()));
  if (dtype == kInt64) return Int64s(shape, Extents(numbers.begin(), numbers.end()));
  const Tensor tensor = Must(Tensor::Allocate(dtype, shape));
  const Numbers by_code = NumbersByCode(dtype);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double x = numbers.at(i);
    const auto found = std::ranges::find_if(
        by_code, [&](double y) { return x == y || (std::isnan(x) && std::isnan(y)); });
    if (found == by_code.end()) throw std::invalid_argument("no code for " + std::to_string(x));
    static_cast<uint8_t*>(tensor.data())[i] =
        HasSignedBytes(dtype) ? static_cast<int64_t>(x) : found - by_code.begin();
  }
  return tensor;
}

Numbers NumbersIn(const Tensor& tensor) {
  const auto all = [](auto values) { return Numbers(values.begin(), values.end()); };
  if (tensor.dtype() == kFloat32) return all(tensor.values<float>());
  if (tensor.dtype() == kInt64) return all(tensor.values<int64_t>());
  if (HasSignedBytes(tensor.dtype())) {
    return all(std::span(static_cast<int8_t*>(tensor.data()), tensor.size()));
  }
  const Numbers by_code = NumbersByCode(tensor.dtype());
  Numbers numbers;
  for (const uint8_t code : std::span(static_cast<uint8_t*>(tensor.data()), tensor.size())) {
    numbers.push_back(by_code.at(code));
  }
  return numbers;
}

Tensor DrawTensor(DType dtype, const Extents& shape, std::mt19937& random) {
  Numbers choices = dtype == kFloat32      ? Numbers{-1.5, -0.25, 0.1, 0.5, 0.7, 1, 2, 3}
                    : dtype == kFloat8E8M0 ? Numbers{0.125, 0.5, 1, 4}
                                           : NumbersByCode(dtype);
  std::erase_if(choices, [](double x) { return !std::isfinite(x); });
  Numbers numbers(std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()));
  for (double& x : numbers) x = choices[random() % choices.size()];
  return TensorOf(dtype, shape, numbers);
}

int64_t ScaleIndex(const Extents& shape, int64_t element, int64_t axis, int64_t block) {
  const int64_t inner =
      std::reduce(shape.begin() + axis + 1, shape.end(), int64_t{1}, std::multiplies());
  const int64_t position = element / inner % shape[axis];
  if (block == 0) return position;
  const int64_t blocks = (shape[axis] + block - 1) / block;
  return (element / inner / shape[axis] * blocks + position / block) * inner + element % inner;
}

Session OpenOnTestDevice(const Graph& graph) {
  const char* device = std::getenv("BRAID_TEST_DEVICE");
  return Must(
      Session::Create(graph, {.devices = device != nullptr ? device : "cpu", .fallback = false}));
}

StatusOr<Graph> GraphOfNode(std::string_view op, const std::vector<Tensor>& operands,
                            const Attributes& attributes, bool are_constants) {
  GraphBuilder g;
  std::vector<Value> inputs;
  inputs.reserve(operands.size());
  for (const Tensor& operand : operands) {
    const std::vector<Dimension> shape(operand.shape().begin(), operand.shape().end());
    inputs.push_back(are_constants
                         ? g.Constant(operand)
                         : g.Input(std::to_string(inputs.size()), operand.dtype(), shape));
  }
  g.Output("y", g.Op(op, inputs, attributes));
  return g.Build();
}

Tensor ResultOfNode(std::string_view op, const std::vector<Tensor>& operands,
                    const Attributes& attributes, bool are_constants) {
  TensorMap inputs;
  for (size_t i = 0; !are_constants && i < operands.size(); ++i) {
    inputs.Set(std::to_string(i), operands[i]);
  }
  const Graph graph = Must(GraphOfNode(op, operands, attributes, are_constants));
  return Must(OpenOnTestDevice(graph).Run(inputs))["y"];
}

}  // namespace braid::test
