#include "tests/cuda/array.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "absl/log/check.h"
#include "kernels/portable/dispatch.h"

namespace braid::cuda::test {
namespace {

// The compiler's own 16-bit floats, not the toolkit's that the kernels use.
template <class Visitor>
auto VisitType(DType dtype, Visitor visit) {
  return portable::VisitDType<_Float16, __bf16>(dtype, visit);
}

bool IsSigned(DType dtype) {
  return dtype == kInt8 || dtype == kInt16 || dtype == kInt32 || dtype == kInt64;
}

Number RandomInteger(DType dtype, std::mt19937_64& random) {
  switch (random() % 8) {
    case 0:
      return Lowest(dtype);
    case 1:
      return Highest(dtype);
    case 2:
    case 3:
      return Wrap(dtype, random());
    default:
      return Wrap(dtype, random() % 7 - 3);
  }
}

// The 16-bit types are computed in float32, so they are rounded only once.
Number Tolerance(DType dtype) {
  switch (dtype) {
    case kFloat32:
      return 0x1p-20;
    case kFloat64:
      return 0x1p-49;
    case kFloat16:
      return 0x1p-11;
    case kBFloat16:
      return 0x1p-8;
    default:
      return 0;
  }
}

testing::AssertionResult Compare(const Array& actual, const Numbers& expected, Number tolerance,
                                 Number scale) {
  const Numbers values = actual.Values();
  if (values.size() != expected.size()) {
    return testing::AssertionFailure() << values.size() << " elements, not " << expected.size();
  }
  for (size_t i = 0; i < values.size(); ++i) {
    const Number want = expected[i];
    if (values[i] == want || (std::isnan(values[i]) && std::isnan(want))) continue;
    if (std::isfinite(want) && std::abs(values[i] - want) <= tolerance * (scale + std::abs(want))) {
      continue;
    }
    return testing::AssertionFailure()
           << DTypeName(actual.desc.dtype) << engine::ShapeToString(actual.desc.shape)
           << ": element " << i << " is " << values[i] << ", not " << want;
  }
  return testing::AssertionSuccess();
}

}  // namespace

std::vector<DType> AllTypes() {
  std::vector<DType> types = {kBool};
  for (DType dtype : kFloatTypes) types.push_back(dtype);
  for (DType dtype : kIntegerTypes) types.push_back(dtype);
  return types;
}

Number Lowest(DType dtype) { return IsSigned(dtype) ? -Highest(dtype) - 1 : 0; }

Number Highest(DType dtype) {
  if (dtype == kBool) return 1;
  return std::ldexp(1.0L, 8 * DTypeSize(dtype) - (IsSigned(dtype) ? 1 : 0)) - 1;
}

uint64_t Bits(Number integer) {
  return static_cast<uint64_t>(integer < 0 ? integer + 0x1p64L : integer);
}

Number Wrap(DType dtype, uint64_t bits) {
  const Number modulus = Highest(dtype) - Lowest(dtype) + 1;
  const Number low_bits = std::fmod(static_cast<Number>(bits), modulus);
  return low_bits > Highest(dtype) ? low_bits - modulus : low_bits;
}

Array Array::Of(DType dtype, const Shape& shape, const Numbers& values) {
  Array array{.desc = engine::TensorDesc::RowMajor(dtype, shape)};
  array.bytes.resize(array.desc.bytes());
  array.Assign(values);
  return array;
}

Array Array::Random(DType dtype, const Shape& shape, std::mt19937_64& random, double low,
                    double high) {
  Numbers values(engine::ElementCount(shape));
  for (Number& value : values) {
    value = engine::IsFloat(dtype) ? std::uniform_real_distribution(low, high)(random)
                                   : RandomInteger(dtype, random);
  }
  return Of(dtype, shape, values);
}

Array Array::Transposed(const Shape& permutation) const {
  Array view = *this;
  for (int axis = 0; axis < desc.rank(); ++axis) {
    view.desc.shape[axis] = desc.shape[permutation[axis]];
    view.desc.strides[axis] = desc.strides[permutation[axis]];
  }
  return view;
}

Array Array::Sliced(int axis, int64_t start, int64_t count, int64_t step) const {
  Array view = *this;
  view.origin += start * desc.strides[axis] * DTypeSize(desc.dtype);
  view.desc.shape[axis] = count;
  view.desc.strides[axis] *= step;
  return view;
}

Array Array::Expanded(const Shape& shape) const {
  Array view = *this;
  view.desc.shape = shape;
  view.desc.strides.assign(shape.size(), 0);
  for (int axis = 0; axis < desc.rank(); ++axis) {
    if (desc.shape[axis] == 1) continue;
    view.desc.strides[shape.size() - desc.rank() + axis] = desc.strides[axis];
  }
  return view;
}

std::vector<int64_t> Array::Positions() const {
  std::vector<int64_t> positions = {origin};
  for (int axis = 0; axis < desc.rank(); ++axis) {
    std::vector<int64_t> inner;
    for (int64_t position : positions) {
      for (int64_t i = 0; i < desc.shape[axis]; ++i) {
        inner.push_back(position + i * desc.strides[axis] * DTypeSize(desc.dtype));
      }
    }
    positions.swap(inner);
  }
  return positions;
}

Numbers Array::Values() const {
  return VisitType(desc.dtype, [&]<class T>(std::type_identity<T> /*type*/) {
    Numbers values;
    for (int64_t position : Positions()) {
      // A bool is read as a byte, so that one left unwritten shows.
      std::conditional_t<std::is_same_v<T, bool>, uint8_t, T> element;
      std::memcpy(&element, &bytes[position], sizeof(element));
      values.push_back(static_cast<Number>(element));
    }
    return values;
  });
}

void Array::Assign(const Numbers& values) {
  const std::vector<int64_t> positions = Positions();
  CHECK_EQ(positions.size(), values.size());
  VisitType(desc.dtype, [&]<class T>(std::type_identity<T> /*type*/) {
    for (size_t i = 0; i < values.size(); ++i) {
      const auto element = static_cast<T>(values[i]);
      std::memcpy(&bytes[positions[i]], &element, sizeof(element));
    }
  });
}

Shape BroadcastShapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return BroadcastShapes(b, a);
  Shape shape = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    if (b[axis] != 1) shape[a.size() - b.size() + axis] = b[axis];
  }
  return shape;
}

testing::AssertionResult Equal(const Array& actual, const Numbers& expected) {
  return Compare(actual, expected, 0, 0);
}

testing::AssertionResult Near(const Array& actual, const Numbers& expected, Number scale) {
  return Compare(actual, expected, Tolerance(actual.desc.dtype), scale);
}

}  // namespace braid::cuda::test
