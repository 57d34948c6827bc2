// Runs graphs on the kind of device that BRAID_TEST_DEVICE names, or else on the CPU.

#ifndef BRAID_TESTS_NUMERICS_SUPPORT_H_
#define BRAID_TESTS_NUMERICS_SUPPORT_H_

#include "braid/graph_builder.h"
#include "braid/session.h"
#include "tests/conformance/array.h"
#include "tests/support/helpers.h"  // IWYU pragma: export

namespace braid::test {

using conformance::Array;
using conformance::Real;
using engine::Shape;

// With no fallback.
SessionOptions OnTestDevice(int ranks = 1);

// A graph under construction, with the inputs of its run.
class NumericsTest : public testing::Test {
 protected:
  Value Input(const Array& array);
  Value Constant(const Array& array);

  // Makes `y` an output, and says whether it is `expected`, with and without fusion, to this share
  // of its largest finite element. Infinities and NaNs must be equal.
  testing::AssertionResult Computes(Value y, const Array& expected, Real tolerance,
                                    SessionOptions options = OnTestDevice());

  // Starts another graph.
  void Reset();

  GraphBuilder g_;
  TensorMap inputs_;
  conformance::Random random_{1};

 private:
  int outputs_ = 0;
};

}  // namespace braid::test

#endif  // BRAID_TESTS_NUMERICS_SUPPORT_H_
