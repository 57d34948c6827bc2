#include "tests/support/reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace braid::test::reference {

Array Array::Of(const Tensor& floats) {
  return {{floats.shape().begin(), floats.shape().end()},
          {floats.values<float>().begin(), floats.values<float>().end()}};
}

Array Array::Generate(const Index& shape, const std::function<double(Index)>& element) {
  Array array{shape, {}};
  const int64_t count = std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  Index index(shape.size());
  for (int64_t flat = 0; flat < count; ++flat) {
    array.values.push_back(element(index));
    for (int axis = array.rank() - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis) {
      index[axis] = 0;
    }
  }
  return array;
}

double Array::At(const Index& index) const {
  int64_t flat = 0;
  auto position = index.end() - rank();
  for (int64_t extent : shape) flat = flat * extent + *position++ % extent;
  return values.at(flat);
}

std::optional<Index> Broadcast(Index a, Index b) {
  if (a.size() < b.size()) std::swap(a, b);
  b.insert(b.begin(), a.size() - b.size(), 1);
  for (size_t axis = 0; axis < a.size(); ++axis) {
    if (a[axis] == 1) a[axis] = b[axis];
    if (b[axis] != 1 && b[axis] != a[axis]) return std::nullopt;
  }
  return a;
}

Array Map(const Array& x, double (*function)(double)) {
  Array result = x;
  for (double& value : result.values) value = function(value);
  return result;
}

Array Zip(const Array& a, const Array& b, double (*function)(double, double)) {
  return Array::Generate(Broadcast(a.shape, b.shape).value(),
                         [&](const Index& i) { return function(a.At(i), b.At(i)); });
}

Array MatMul(const Array& a, const Array& b) {
  Index shape =
      Broadcast({a.shape.begin(), a.shape.end() - 2}, {b.shape.begin(), b.shape.end() - 2}).value();
  shape.insert(shape.end(), {a.shape.end()[-2], b.shape.back()});
  return Array::Generate(shape, [&](Index left) {
    Index right = left;
    double sum = 0;
    for (int64_t k = 0; k < a.shape.back(); ++k) {
      left.back() = right.end()[-2] = k;
      sum += a.At(left) * b.At(right);
    }
    return sum;
  });
}

Array Transpose(const Array& x, const Index& permutation) {
  Index shape;
  for (int64_t axis : permutation) shape.push_back(x.shape[axis]);
  return Array::Generate(shape, [&](const Index& index) {
    Index source(index.size());
    for (size_t axis = 0; axis < index.size(); ++axis) source[permutation[axis]] = index[axis];
    return x.At(source);
  });
}

Array Take(const Array& x, int axis, const Index& positions) {
  Index shape = x.shape;
  shape[axis] = std::ssize(positions);
  return Array::Generate(shape, [&](Index index) {
    index[axis] = positions[index[axis]];
    return x.At(index);
  });
}

Array Concat(const Array& a, const Array& b, int axis) {
  Index shape = a.shape;
  shape[axis] += b.shape[axis];
  return Array::Generate(shape, [&](Index index) {
    if (index[axis] < a.shape[axis]) return a.At(index);
    index[axis] -= a.shape[axis];
    return b.At(index);
  });
}

Array Mean(const Array& x, int axis) {
  Index shape = x.shape;
  const int64_t count = std::exchange(shape[axis], 1);
  return Array::Generate(shape, [&](Index index) {
    double sum = 0;
    for (; index[axis] < count; ++index[axis]) sum += x.At(index);
    return sum / static_cast<double>(count);
  });
}

Array Softmax(const Array& x, int axis) {
  const Array powers = Map(x, [](double v) { return std::exp(v); });
  const Array means = Mean(powers, axis);
  return Array::Generate(x.shape, [&](const Index& i) {
    return powers.At(i) / (means.At(i) * static_cast<double>(x.shape[axis]));
  });
}

Array Normalize(const Array& x, double epsilon) {
  const int axis = x.rank() - 1;
  const Array centered = Zip(x, Mean(x, axis), [](double a, double b) { return a - b; });
  const Array variance = Mean(Map(centered, [](double v) { return v * v; }), axis);
  return Array::Generate(x.shape, [&](const Index& i) {
    return centered.At(i) / std::sqrt(variance.At(i) + epsilon);
  });
}

testing::AssertionResult Near(const Tensor& actual, const Array& expected, double tolerance) {
  const Array given = Array::Of(actual);
  if (given.shape != expected.shape || given.values.size() != expected.values.size()) {
    return testing::AssertionFailure() << "the shapes or types differ";
  }
  for (size_t i = 0; i < given.values.size(); ++i) {
    const double wanted = expected.values[i];
    if (std::abs(given.values[i] - wanted) <= tolerance * (1 + std::abs(wanted))) continue;
    return testing::AssertionFailure()
           << "element " << i << " is " << given.values[i] << ", not " << wanted;
  }
  return testing::AssertionSuccess();
}

}  // namespace braid::test::reference
