#include "tests/cuda/products.h"

#include <algorithm>
#include <cmath>

namespace braid::cuda::test {
namespace {

Shape BatchOf(const Shape& shape) {
  return {shape.begin(), shape.end() - std::min<int64_t>(std::ssize(shape), 2)};
}

struct Sizes {
  Sizes(const Shape& a, const Shape& b)
      : batch(BroadcastShapes(BatchOf(a), BatchOf(b))),
        m(a.size() == 1 ? 1 : a[a.size() - 2]),
        k(a.back()),
        n(b.size() == 1 ? 1 : b.back()) {}

  // An operand's elements, once for each product.
  Numbers Repeated(const Array& operand) const {
    const Shape& own = operand.desc.shape;
    Shape shape = batch;
    shape.insert(shape.end(), own.begin() + std::ssize(BatchOf(own)), own.end());
    return operand.Expanded(shape).Values();
  }

  Shape batch;
  int64_t m;
  int64_t k;
  int64_t n;
};

}  // namespace

Call MatMulCall(const Array& a, const Array& b) {
  const Sizes sizes(a.desc.shape, b.desc.shape);
  Shape shape = sizes.batch;
  if (a.desc.rank() > 1) shape.push_back(sizes.m);
  if (b.desc.rank() > 1) shape.push_back(sizes.n);
  return {"MatMul", {a, b}, {Desc(a.desc.dtype, shape)}};
}

testing::AssertionResult IsProduct(const Array& c, const Array& a, const Array& b) {
  const Sizes sizes(a.desc.shape, b.desc.shape);
  const auto& [batch, m, k, n] = sizes;
  const Numbers left = sizes.Repeated(a);
  const Numbers right = sizes.Repeated(b);
  const bool floats = engine::IsFloat(c.desc.dtype);
  Numbers expected;
  for (int64_t row = 0; row < engine::ElementCount(batch) * m; ++row) {
    for (int64_t column = 0; column < n; ++column) {
      Number sum = 0;
      uint64_t bits = 0;
      for (int64_t i = 0; i < k; ++i) {
        const Number x = left[row * k + i];
        const Number y = right[(row / m * k + i) * n + column];
        sum += x * y;
        if (!floats) bits += Bits(x) * Bits(y);
      }
      expected.push_back(floats ? sum : Wrap(c.desc.dtype, bits));
    }
  }
  // Partial sums wander about this far, and their roundings with them.
  return Near(c, expected, std::sqrt(static_cast<Number>(k)))
         << " in " << engine::ShapeToString(a.desc.shape) << " x "
         << engine::ShapeToString(b.desc.shape);
}

}  // namespace braid::cuda::test
