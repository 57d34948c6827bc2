// For references that walk along one axis of an array.

#ifndef BRAID_TESTS_CONFORMANCE_LINES_H_
#define BRAID_TESTS_CONFORMANCE_LINES_H_

#include <cstdint>
#include <vector>

#include "tests/conformance/array.h"

namespace braid::conformance {

inline Shape Replaced(Shape list, int64_t axis, int64_t value) {
  list[axis] = value;
  return list;
}

inline int64_t OffsetIn(const Shape& shape, const Shape& index) {
  int64_t offset = 0;
  for (size_t i = 0; i < index.size(); ++i) offset = offset * shape[i] + index[i];
  return offset;
}

// Replaces each line of `x` along the axis by the `length` values that `make` gives for it.
inline Array MapLines(const Array& x, int64_t axis, DType dtype, int64_t length,
                      absl::FunctionRef<std::vector<Real>(const std::vector<Real>&)> make) {
  const Shape shape = Replaced(x.shape, axis, length);
  std::vector<Real> values(engine::ElementCount(shape));
  ForEachIndex(Replaced(shape, axis, 1), [&](const Shape& first) {
    std::vector<Real> line(x.shape[axis]);
    for (int64_t i = 0; i < x.shape[axis]; ++i) line[i] = x[Replaced(first, axis, i)];
    line = make(line);
    for (int64_t i = 0; i < length; ++i)
      values[OffsetIn(shape, Replaced(first, axis, i))] = line[i];
  });
  return Array::Of(dtype, shape, values);
}

}  // namespace braid::conformance

#endif  // BRAID_TESTS_CONFORMANCE_LINES_H_
