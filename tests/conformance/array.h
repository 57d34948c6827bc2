// Tensors as the references see them: row-major numbers, whatever the element type. Nothing here
// shares code with a kernel.

#ifndef BRAID_TESTS_CONFORMANCE_ARRAY_H_
#define BRAID_TESTS_CONFORMANCE_ARRAY_H_

#include <cstddef>
#include <cstdint>
#include <limits>
#include <random>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/core/shape.h"

namespace braid::conformance {

using engine::Shape;

// Holds every value of every element type exactly.
using Real = long double;
static_assert(std::numeric_limits<Real>::digits >= 64);

inline constexpr Real kInfinity = std::numeric_limits<Real>::infinity();
inline constexpr Real kNaN = std::numeric_limits<Real>::quiet_NaN();

inline constexpr DType kFloatTypes[] = {kFloat32, kFloat64, kFloat16, kBFloat16};
inline constexpr DType kNumberTypes[] = {kFloat32, kFloat64, kFloat16, kBFloat16, kInt8,  kUInt8,
                                         kInt16,   kUInt16,  kInt32,   kUInt32,   kInt64, kUInt64};
inline constexpr DType kAllTypes[] = {kFloat32, kFloat64, kFloat16, kBFloat16, kInt8,
                                      kUInt8,   kInt16,   kUInt16,  kInt32,    kUInt32,
                                      kInt64,   kUInt64,  kBool};

// The least and the greatest value, which for floats are infinite.
Real Lowest(DType dtype);
Real Highest(DType dtype);
// The distance from 1 to the next float, and the least positive normal one. Both are 0 for the
// rest.
Real Epsilon(DType dtype);
Real LeastNormal(DType dtype);

// Floats round to the nearest, with ties to even. Integers drop the fraction and wrap around.
Real Round(DType dtype, Real x);

// For a value that the type can hold.
void Encode(DType dtype, Real x, std::byte* element);
Real Decode(DType dtype, const std::byte* element);

// Visits the indices of a shape in row-major order.
void ForEachIndex(const Shape& shape, absl::FunctionRef<void(const Shape&)> visit);

struct Array {
  // Rounds each element to the type.
  static Array Generate(DType dtype, const Shape& shape,
                        absl::FunctionRef<Real(const Shape&)> element);
  static Array Of(DType dtype, const Shape& shape, std::vector<Real> values);

  // The index may be of a shape that this one broadcasts to.
  Real operator[](const Shape& index) const;

  DType dtype = kFloat32;
  Shape shape;
  std::vector<Real> values;
};

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  // Both bounds are included.
  int64_t Int(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % static_cast<uint64_t>(high - low + 1));
  }
  bool OneIn(int64_t n) { return Int(1, n) == 1; }
  Real Uniform(Real low, Real high) { return low + (high - low) * (engine_() * 0x1p-64L); }

  template <class List>
  auto Pick(const List& list) {
    return std::begin(list)[Int(0, std::ssize(list) - 1)];
  }

  Shape Permutation(int rank);
  // Small extents, of which one is sometimes several vectors long.
  Shape SmallShape(int rank);
  // A shape that broadcasts to `shape`.
  Shape Narrowed(Shape shape);

  // Uniform between the bounds, as far as the type reaches.
  Array Independent(DType dtype, const Shape& shape, Real low, Real high);
  // The same, but the values sometimes repeat along an axis, so a layout can give it a zero stride.
  Array Values(DType dtype, const Shape& shape, Real low, Real high);

 private:
  std::mt19937_64 engine_;
};

}  // namespace braid::conformance

#endif  // BRAID_TESTS_CONFORMANCE_ARRAY_H_
