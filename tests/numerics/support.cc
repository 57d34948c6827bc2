#include "tests/numerics/support.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

namespace braid::test {
namespace {

std::byte* ElementAt(const Tensor& tensor, int64_t index) {
  return static_cast<std::byte*>(tensor.data()) + index * DTypeSize(tensor.dtype());
}

Tensor TensorOf(const Array& array) {
  const Tensor tensor =
      Must(Tensor::Allocate(array.dtype, {array.shape.begin(), array.shape.end()}));
  for (int64_t i = 0; i < tensor.size(); ++i) {
    conformance::Encode(array.dtype, array.values[i], ElementAt(tensor, i));
  }
  return tensor;
}

testing::AssertionResult IsClose(const Tensor& actual, const Array& expected, Real tolerance) {
  if (!std::ranges::equal(actual.shape(), expected.shape)) {
    return testing::AssertionFailure() << "the shape is " << engine::ShapeToString(actual.shape());
  }
  Real largest = 0;
  for (Real x : expected.values) {
    if (std::isfinite(x)) largest = std::max(largest, std::abs(x));
  }
  for (int64_t i = 0; i < actual.size(); ++i) {
    const Real a = conformance::Decode(actual.dtype(), ElementAt(actual, i));
    const Real b = expected.values[i];
    if (a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= tolerance * largest) {
      continue;
    }
    return testing::AssertionFailure() << "element " << i << " is " << a << ", not " << b;
  }
  return testing::AssertionSuccess();
}

}  // namespace

SessionOptions OnTestDevice(int ranks) {
  const char* kind = std::getenv("BRAID_TEST_DEVICE");
  SessionOptions options{.fallback = false};
  for (int rank = 0; rank < ranks; ++rank) {
    absl::StrAppend(&options.devices, rank > 0 ? "," : "", kind != nullptr ? kind : "cpu", ":",
                    rank);
  }
  return options;
}

Value NumericsTest::Input(const Array& array) {
  const std::string name = absl::StrCat("x", inputs_.size());
  inputs_.Set(name, TensorOf(array));
  return g_.Input(name, array.dtype, {array.shape.begin(), array.shape.end()});
}

Value NumericsTest::Constant(const Array& array) { return g_.Constant(TensorOf(array)); }

testing::AssertionResult NumericsTest::Computes(Value y, const Array& expected, Real tolerance,
                                                SessionOptions options) {
  const std::string name = absl::StrCat("y", outputs_++);
  g_.Output(name, y);
  const Graph graph = Must(g_.Build());
  for (const bool fuse : {true, false}) {
    options.fuse = fuse;
    const TensorMap outputs = Must(Must(Session::Create(graph, options)).Run(inputs_));
    if (testing::AssertionResult close = IsClose(outputs[name], expected, tolerance); !close) {
      return close << (fuse ? ", fused" : ", unfused");
    }
  }
  return testing::AssertionSuccess();
}

void NumericsTest::Reset() {
  g_ = GraphBuilder();
  inputs_ = {};
}

}  // namespace braid::test
