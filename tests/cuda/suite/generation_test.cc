#include <gmock/gmock.h>

#include "braid/braid.h"
#include "tests/cuda/fixture.h"
#include "tests/cuda/target.h"
#include "tests/generation/suite.h"

namespace braid::test {
namespace {

INSTANTIATE_TEST_SUITE_P(Cuda, GenerationTest,
                         testing::Values(GenerationTarget{"cuda:0",
                                                          [] { cuda::test::SeedTarget(1); },
                                                          cuda::test::ExpectTargetClean}));

using SliceTest = cuda::test::CudaTest;

TEST_F(SliceTest, OneThatStepsCannotAccessIsRefused) {
  GraphBuilder g;
  g.Output("y", g.Relu(g.Input("x", kFloat32, {2, 2})));
  const Session session = Session::Create(g.Build().value(), {.devices = "cuda:0"}).value();
  const engine::Memory memory = Zeros(64);
  const Tensor unaligned = Tensor::BorrowOn("cuda:0", kFloat32, {2, 3}, memory.get() + 1).value();
  EXPECT_THAT(session.Run({{"x", unaligned.Slice(1, 0, 2).value()}}).status().message(),
              testing::HasSubstr("input \"x\": it has strides [3, 1]"));
}

}  // namespace
}  // namespace braid::test
