#include "tests/conformance/array.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

namespace braid::conformance {
namespace {

struct FloatFormat {
  int fraction_bits = 0;
  int bias = 0;
};

FloatFormat FormatOf(DType dtype) {
  if (dtype == kFloat16) return {10, 15};
  if (dtype == kBFloat16) return {7, 127};
  return dtype == kFloat32 ? FloatFormat{23, 127} : FloatFormat{52, 1023};
}

bool IsSigned(DType dtype) {
  return dtype == kInt8 || dtype == kInt16 || dtype == kInt32 || dtype == kInt64;
}

// How many values an integer type has.
Real Modulus(DType dtype) { return dtype == kBool ? 2 : std::ldexp(1.0L, 8 * DTypeSize(dtype)); }

// The exponent with which a finite number is stored, subnormal ones included.
int Exponent(FloatFormat format, Real x) {
  return x == 0 ? 1 - format.bias : std::max(std::ilogb(x), 1 - format.bias);
}

uint64_t EncodeHalf(FloatFormat format, Real x) {
  const uint64_t sign = std::signbit(x) ? 0x8000 : 0;
  const uint64_t infinity = static_cast<uint64_t>(2 * format.bias + 1) << format.fraction_bits;
  if (std::isnan(x)) return 0x7fff;
  if (std::isinf(x)) return sign | infinity;
  const int exponent = Exponent(format, x);
  // The leading bit of a normal number carries into the exponent's field.
  const auto digits =
      static_cast<uint64_t>(std::ldexp(std::abs(x), format.fraction_bits - exponent));
  return sign |
         ((static_cast<uint64_t>(exponent + format.bias - 1) << format.fraction_bits) + digits);
}

Real DecodeHalf(FloatFormat format, uint64_t bits) {
  const int field = static_cast<int>((bits & 0x7fff) >> format.fraction_bits);
  const uint64_t one = uint64_t{1} << format.fraction_bits;
  const uint64_t fraction = bits % one;
  Real magnitude = std::ldexp(static_cast<Real>(field == 0 ? fraction : one + fraction),
                              std::max(field, 1) - format.bias - format.fraction_bits);
  if (field == 2 * format.bias + 1) magnitude = fraction == 0 ? kInfinity : kNaN;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

}  // namespace

Real Lowest(DType dtype) {
  if (engine::IsFloat(dtype)) return -kInfinity;
  return IsSigned(dtype) ? -Modulus(dtype) / 2 : 0;
}

Real Highest(DType dtype) {
  return engine::IsFloat(dtype) ? kInfinity : Lowest(dtype) + Modulus(dtype) - 1;
}

Real Epsilon(DType dtype) {
  return engine::IsFloat(dtype) ? std::ldexp(1.0L, -FormatOf(dtype).fraction_bits) : 0;
}

Real LeastNormal(DType dtype) {
  return engine::IsFloat(dtype) ? std::ldexp(1.0L, 1 - FormatOf(dtype).bias) : 0;
}

Real Round(DType dtype, Real x) {
  if (dtype == kFloat32) return static_cast<float>(x);
  if (dtype == kFloat64) return static_cast<double>(x);
  if (dtype == kBool) return x != 0 ? 1 : 0;
  if (!engine::IsFloat(dtype)) {
    const Real rest = std::fmod(std::trunc(x), Modulus(dtype));
    if (rest < Lowest(dtype)) return rest + Modulus(dtype);
    // Adding zero turns -0 into 0.
    return rest > Highest(dtype) ? rest - Modulus(dtype) : rest + 0;
  }
  if (!std::isfinite(x)) return x;
  const FloatFormat format = FormatOf(dtype);
  const int shift = format.fraction_bits - Exponent(format, x);
  const Real rounded = std::ldexp(std::nearbyint(std::ldexp(x, shift)), -shift);
  return Exponent(format, rounded) > format.bias ? std::copysign(kInfinity, x) : rounded;
}

void Encode(DType dtype, Real x, std::byte* element) {
  uint64_t bits = 0;
  if (dtype == kFloat32) {
    bits = std::bit_cast<uint32_t>(static_cast<float>(x));
  } else if (dtype == kFloat64) {
    bits = std::bit_cast<uint64_t>(static_cast<double>(x));
  } else if (engine::IsFloat(dtype)) {
    bits = EncodeHalf(FormatOf(dtype), x);
  } else {
    bits = x < 0 ? -static_cast<uint64_t>(-x) : static_cast<uint64_t>(x);
  }
  std::memcpy(element, &bits, DTypeSize(dtype));
}

Real Decode(DType dtype, const std::byte* element) {
  uint64_t bits = 0;
  std::memcpy(&bits, element, DTypeSize(dtype));
  if (dtype == kFloat32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (dtype == kFloat64) return std::bit_cast<double>(bits);
  if (engine::IsFloat(dtype)) return DecodeHalf(FormatOf(dtype), bits);
  return dtype == kBool ? static_cast<Real>(bits) : Round(dtype, static_cast<Real>(bits));
}

void ForEachIndex(const Shape& shape, absl::FunctionRef<void(const Shape&)> visit) {
  Shape index(shape.size(), 0);
  for (int64_t left = engine::ElementCount(shape); left > 0; --left) {
    visit(index);
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (++index[axis] < shape[axis]) break;
      index[axis] = 0;
    }
  }
}

Array Array::Generate(DType dtype, const Shape& shape,
                      absl::FunctionRef<Real(const Shape&)> element) {
  std::vector<Real> values;
  values.reserve(engine::ElementCount(shape));
  ForEachIndex(shape, [&](const Shape& index) { values.push_back(element(index)); });
  return Of(dtype, shape, std::move(values));
}

Array Array::Of(DType dtype, const Shape& shape, std::vector<Real> values) {
  for (Real& value : values) value = Round(dtype, value);
  return {dtype, shape, std::move(values)};
}

Real Array::operator[](const Shape& index) const {
  const size_t skipped = index.size() - shape.size();
  int64_t offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    offset = offset * shape[axis] + (shape[axis] == 1 ? 0 : index[skipped + axis]);
  }
  return values.at(offset);
}

Shape Random::Permutation(int rank) {
  Shape order = engine::RowMajorOrder(rank);
  for (int i = 1; i < rank; ++i) std::swap(order[i], order[Int(0, i)]);
  return order;
}

Shape Random::SmallShape(int rank) {
  Shape shape(rank);
  for (int64_t& extent : shape) extent = Int(1, 4);
  if (rank > 0 && !OneIn(3)) shape[OneIn(2) ? rank - 1 : Int(0, rank - 1)] = Int(5, 70);
  return shape;
}

Shape Random::Narrowed(Shape shape) {
  if (OneIn(2)) return shape;
  for (int64_t& extent : shape) extent = OneIn(3) ? 1 : extent;
  if (OneIn(2)) shape.erase(shape.begin(), shape.begin() + Int(0, std::ssize(shape)));
  return shape;
}

Array Random::Independent(DType dtype, const Shape& shape, Real low, Real high) {
  low = std::max(low, Lowest(dtype));
  high = std::min(high, Highest(dtype));
  return Array::Generate(dtype, shape, [&](const Shape& /*index*/) {
    if (engine::IsFloat(dtype)) return Uniform(low, high);
    return std::min(high, std::floor(Uniform(std::ceil(low), high + 1)));
  });
}

Array Random::Values(DType dtype, const Shape& shape, Real low, Real high) {
  if (shape.empty() || !OneIn(6)) return Independent(dtype, shape, low, high);
  Shape distinct = shape;
  distinct[Int(0, std::ssize(shape) - 1)] = 1;
  const Array drawn = Independent(dtype, distinct, low, high);
  return Array::Generate(dtype, shape, [&](const Shape& index) { return drawn[index]; });
}

}  // namespace braid::conformance
