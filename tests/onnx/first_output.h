#ifndef BRAID_TESTS_ONNX_FIRST_OUTPUT_H_
#define BRAID_TESTS_ONNX_FIRST_OUTPUT_H_

#include "braid/braid.h"

namespace braid::fixtures {

// The first output of one run on the CPU. A failure fails the test and gives no tensor.
Tensor FirstOutput(const StatusOr<Graph>& graph, const TensorMap& inputs = {});

}  // namespace braid::fixtures

#endif  // BRAID_TESTS_ONNX_FIRST_OUTPUT_H_
