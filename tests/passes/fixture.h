// Builds a graph and its reference side by side.

#ifndef BRAID_TESTS_PASSES_FIXTURE_H_
#define BRAID_TESTS_PASSES_FIXTURE_H_

#include <string>
#include <vector>

#include "tests/passes/rewritten.h"
#include "tests/support/helpers.h"
#include "tests/support/reference.h"

namespace braid::test {

using reference::Array;

inline constexpr double kTolerance = 1e-5;

inline Array Plus(const Array& a, const Array& b) {
  return Zip(a, b, [](double x, double y) { return x + y; });
}

inline Array Times(const Array& a, const Array& b) {
  return Zip(a, b, [](double x, double y) { return x * y; });
}

inline Array Relu(const Array& a) {
  return Map(a, [](double x) { return x > 0 ? x : 0; });
}

class RewriteTest : public testing::Test {
 protected:
  struct Both {
    Value value;
    Array array;
  };

  Both Input(const std::vector<int64_t>& shape, const std::vector<Dimension>& declared) {
    const std::string name = "x" + std::to_string(inputs_.size());
    inputs_.Set(name, RandomFloats(shape, ++seed_));
    return {g_.Input(name, kFloat32, declared), Array::Of(inputs_[name])};
  }

  Both Input(const std::vector<int64_t>& shape) {
    return Input(shape, {shape.begin(), shape.end()});
  }

  Both Constant(const std::vector<int64_t>& shape) {
    const Tensor tensor = RandomFloats(shape, ++seed_);
    return {g_.Constant(tensor), Array::Of(tensor)};
  }

  // Checks output "y", and returns the steps.
  std::string StepsFor(Value y, const Array& expected) {
    g_.Output("y", y);
    const Rewritten result = Rewrite(g_, inputs_);
    EXPECT_TRUE(Near(result.outputs["y"], expected, kTolerance));
    return result.ops;
  }

  GraphBuilder g_;
  TensorMap inputs_;
  uint64_t seed_ = 0;
};

}  // namespace braid::test

#endif  // BRAID_TESTS_PASSES_FIXTURE_H_
