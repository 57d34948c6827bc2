#include "tests/onnx/first_output.h"

#include "gtest/gtest.h"

namespace braid::fixtures {
namespace {

StatusOr<TensorMap> RunOnce(const StatusOr<Graph>& graph, const TensorMap& inputs) {
  BRAID_RETURN_IF_ERROR(graph.status());
  BRAID_ASSIGN_OR_RETURN(const Session session, Session::Create(*graph, {.devices = "cpu"}));
  return session.Run(inputs);
}

}  // namespace

Tensor FirstOutput(const StatusOr<Graph>& graph, const TensorMap& inputs) {
  const StatusOr<TensorMap> outputs = RunOnce(graph, inputs);
  EXPECT_TRUE(outputs.ok()) << outputs.status();
  return outputs.ok() ? (*outputs)[0] : Tensor();
}

}  // namespace braid::fixtures
