// Operators of the user's on cuda:0.

#include <cuda_runtime_api.h>
#include <gmock/gmock.h>

#include <vector>

#include "braid/braid.h"
#include "tests/cuda/fixture.h"

namespace braid::cuda::test {
namespace {

using Infos = std::vector<ValueInfo>;

// Makes the two elements of a float32 pair trade places.
Operator Swap(bool on_gpu) {
  Operator op = {
      .name = "test.Swap",
      .infer = [](const Infos& inputs, const Attributes& /*attributes*/) { return inputs; }};
  const auto launch = [on_gpu](const KernelCall& call) {
    const auto* x = static_cast<const float*>(call.inputs[0]);
    auto* y = static_cast<float*>(call.outputs[0]);
    for (int i : {0, 1}) {
      if (!on_gpu) {
        y[i] = x[1 - i];
      } else if (cudaMemcpyAsync(y + i, x + 1 - i, sizeof(float), cudaMemcpyDefault,
                                 static_cast<cudaStream_t>(call.stream)) != cudaSuccess) {
        return Status(StatusCode::kInternal, "the copy failed");
      }
    }
    return Status();
  };
  (on_gpu ? op.cuda : op.cpu) = [launch](const Infos& /*inputs*/,
                                         const Attributes& /*attributes*/) {
    return PreparedKernel{launch};
  };
  return op;
}

StatusOr<TensorMap> RunThrice(const Operator& op, const SessionOptions& options) {
  GraphBuilder g;
  g.Register(op);
  g.Output("y", g.Relu(g.Op(op.name, {g.Op("Neg", {g.Input("x", kFloat32, {2})})})));
  BRAID_ASSIGN_OR_RETURN(const Session session, Session::Create(g.Build().value(), options));
  // Step by step, then captured, then replayed.
  for (int run = 0; run < 2; ++run) {
    BRAID_RETURN_IF_ERROR(
        session.Run({{"x", Tensor::FromValues<float>({2}, {0, 0}).value()}}).status());
  }
  return session.Run({{"x", Tensor::FromValues<float>({2}, {-3, -4}).value()}});
}

using CustomOperatorTest = CudaTest;

TEST_F(CustomOperatorTest, EnqueuesOnItsStreamOrFallsBack) {
  for (const bool on_gpu : {true, false}) {
    const auto outputs = RunThrice(Swap(on_gpu), {.devices = "cuda:0", .fallback = !on_gpu});
    ASSERT_TRUE(outputs.ok()) << outputs.status();
    EXPECT_THAT((*outputs)["y"].values<float>(), testing::ElementsAre(4, 3));
  }
  EXPECT_THAT(RunThrice(Swap(false), {.devices = "cuda:0", .fallback = false}).status().message(),
              testing::HasSubstr("no kernel for cuda:0"));
  EXPECT_THAT(RunThrice(Swap(true), {.devices = "cpu"}).status().message(),
              testing::HasSubstr("no kernel for cpu:0"));
}

}  // namespace
}  // namespace braid::cuda::test
