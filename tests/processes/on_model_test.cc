// Forks and ranks that are processes, on the host model of CUDA.

#include <optional>
#include <string>
#include <vector>

#include "braid/braid.h"
#include "tests/comm/job.h"
#include "tests/cuda/model/model.h"
#include "tests/processes/child.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

Graph Negation() {
  GraphBuilder g;
  g.Output("y", g.Op("Neg", {g.Input("x", kFloat32, {"n", 4})}));
  return Must(g.Build());
}

TEST(ForkOnModelTest, AChildLeavesTheGpuAloneAndHasTheCpu) {
  const TensorMap inputs = {{"x", Floats({1, 4}, {1, 2, 3, 4})}};
  std::optional<Session> session = Must(Session::Create(Negation(), {.devices = "cuda:0"}));
  const TensorMap expected = Must(session->RunAsync(inputs).Wait());
  std::vector<Tensor> tensors = {Must(session->Allocate(kFloat32, {4})),
                                 Must(session->AllocatePinned(kFloat32, {4}))};
  EXPECT_TRUE(PassesInChild([&] {
    const int64_t objects = cuda::model::LiveObjects();
    EXPECT_TRUE(Fails(session->Run(inputs), StatusCode::kFailedPrecondition, "fork()"));
    EXPECT_TRUE(Fails(Session::Create(Negation(), {.devices = "cuda:0"}),
                      StatusCode::kFailedPrecondition, "before fork()"));
    session = Must(Session::Create(Negation(), {.devices = "cpu"}));
    EXPECT_TRUE(SameBits(Must(session->Run(inputs)), expected));
    tensors.clear();
    EXPECT_EQ(cuda::model::LiveObjects(), objects);
  }));
  EXPECT_TRUE(SameBits(Must(session->Run(inputs)), expected));
}

TEST(JobOnModelTest, ASplitModelComparesInputsInGpuMemory) {
  if (RanInJob(2)) return;
  constexpr int64_t kRows = 300000;  // More than is read at once.
  const Session lone = Must(Session::Create(Negation(), {.devices = "cuda:0"}));
  // The ranks share a GPU, and so communicate through the host.
  const Session split = Must(Session::Create(
      Negation(), {.devices = "cuda:0", .parallel = Parallel::kData, .log = [](auto...) {}}));
  const auto on_gpu = [&](const Tensor& negated) {
    const Tensor x = Must(lone.Allocate(kFloat32, {kRows, 4}));
    EXPECT_TRUE(Succeeds(lone.RunInto({{"x", negated}}, {{"y", x}})));
    return TensorMap{{"x", x}};
  };
  std::vector<float> values = ToVector(RandomFloats({kRows, 4}, 1));
  const Tensor same = Floats({kRows, 4}, values);
  values.back() = static_cast<float>(split.rank());
  EXPECT_TRUE(Fails(split.Run(on_gpu(Floats({kRows, 4}, values))), StatusCode::kFailedPrecondition,
                    "different inputs"));
  EXPECT_TRUE(SameBits(Must(split.Run(on_gpu(same))), {{"y", same}}));
  const TensorMap on_host = {{"x", Must(lone.Run({{"x", same}}))["y"]}};
  EXPECT_TRUE(SameBits(Must(split.Run(split.rank() == 0 ? on_host : on_gpu(same))), {{"y", same}}));
  EXPECT_EQ(cuda::model::TakeViolations(), std::vector<std::string>());
}

}  // namespace
}  // namespace braid::test
