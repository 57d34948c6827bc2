// Host arrays for references. They share no arithmetic with the kernels.

#ifndef BRAID_TESTS_CUDA_ARRAY_H_
#define BRAID_TESTS_CUDA_ARRAY_H_

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "engine/core/shape.h"

namespace braid::cuda::test {

using engine::Shape;

// Holds every value of every element type exactly.
using Number = long double;
using Numbers = std::vector<Number>;

inline constexpr DType kFloatTypes[] = {kFloat32, kFloat64, kFloat16, kBFloat16};
inline constexpr DType kIntegerTypes[] = {kInt8,  kInt16,  kInt32,  kInt64,
                                          kUInt8, kUInt16, kUInt32, kUInt64};
std::vector<DType> AllTypes();

// The extremes of an integer type.
Number Lowest(DType dtype);
Number Highest(DType dtype);
// An integer modulo 2^64, and the value of `dtype` that has the low bits of one.
uint64_t Bits(Number integer);
Number Wrap(DType dtype, uint64_t bits);

// A view of some bytes, which may hold more than its own elements.
struct Array {
  // Row-major. Floats are rounded to the type, and integers must fit it.
  static Array Of(DType dtype, const Shape& shape, const Numbers& values);
  // Floats lie in [low, high]. Integers take any value of their type, often a small or extreme one.
  static Array Random(DType dtype, const Shape& shape, std::mt19937_64& random, double low = -1,
                      double high = 1);

  Array Transposed(const Shape& permutation) const;
  Array Sliced(int axis, int64_t start, int64_t count, int64_t step = 1) const;
  Array Expanded(const Shape& shape) const;

  // Where each element starts in `bytes`, and what it is, in row-major sequence.
  std::vector<int64_t> Positions() const;
  Numbers Values() const;
  void Assign(const Numbers& values);

  engine::TensorDesc desc;
  int64_t origin = 0;  // The first element's position in `bytes`.
  std::vector<std::byte> bytes;
};

// NumPy's rule, for shapes that are compatible.
Shape BroadcastShapes(const Shape& a, const Shape& b);

// NaN equals NaN.
testing::AssertionResult Equal(const Array& actual, const Numbers& expected);
// Floats may differ by (scale + |expected|) times a few roundings of their type.
testing::AssertionResult Near(const Array& actual, const Numbers& expected, Number scale = 1);

}  // namespace braid::cuda::test

#endif  // BRAID_TESTS_CUDA_ARRAY_H_
