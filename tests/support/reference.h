// Operators as their definitions read, in double, one element at a time. Nothing here uses the
// engine's shapes, strides or kernels.

#ifndef BRAID_TESTS_SUPPORT_REFERENCE_H_
#define BRAID_TESTS_SUPPORT_REFERENCE_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "braid/tensor.h"
#include "gtest/gtest.h"

namespace braid::test::reference {

using Index = std::vector<int64_t>;

struct Array {
  static Array Of(const Tensor& floats);
  static Array Generate(const Index& shape, const std::function<double(Index)>& element);

  int rank() const { return static_cast<int>(shape.size()); }
  // Broadcasts: it ignores extra leading indices, and those of axes of extent 1.
  double At(const Index& index) const;

  Index shape;
  std::vector<double> values;
};

std::optional<Index> Broadcast(Index a, Index b);

Array Map(const Array& x, double (*function)(double));
Array Zip(const Array& a, const Array& b, double (*function)(double, double));
// Of operands of rank 2 or more.
Array MatMul(const Array& a, const Array& b);
Array Transpose(const Array& x, const Index& permutation);
Array Take(const Array& x, int axis, const Index& positions);
Array Concat(const Array& a, const Array& b, int axis);
// Keeps the axis, with extent 1.
Array Mean(const Array& x, int axis);
Array Softmax(const Array& x, int axis);
// Along the last axis, with no scale or bias.
Array Normalize(const Array& x, double epsilon);

// Whether each element is within `tolerance * (1 + |expected|)`.
testing::AssertionResult Near(const Tensor& actual, const Array& expected, double tolerance);

}  // namespace braid::test::reference

#endif  // BRAID_TESTS_SUPPORT_REFERENCE_H_
