#include <gmock/gmock.h>

#include <memory>

#include "engine/api/access.h"
#include "engine/session/rank_session.h"
#include "tests/cuda/fixture.h"
#include "tests/cuda/graphs.h"
#include "tests/support/helpers.h"

namespace braid::cuda::test {
namespace {

using braid::test::Must;
using NewShapesOnGpuTest = CudaTest;

TEST_F(NewShapesOnGpuTest, HalfPrecisionPreparesOnlyTheStepsThatChange) {
  GraphBuilder g;
  const Value w = g.Constant(Floats({16, 16}, 0));
  const auto layers = [&](Value x) { return g.MatMul(g.Relu(g.MatMul(x, w)), w); };
  g.Output("a", layers(g.Input("fixed", kFloat32, {4, 16})));
  g.Output("b", layers(g.Input("x", kFloat32, {"n", 16})));
  const Graph graph = Must(g.Build());
  for (const Precision precision : {Precision::kFloat16, Precision::kBFloat16}) {
    const auto open = [&] {
      return Must(engine::RankSession::Create(engine::Access::Source(graph),
                                              {.devices = "cuda:0", .precision = precision},
                                              engine::LinkedBackends()));
    };
    const auto inputs = [](int64_t rows) {
      return TensorMap{{"fixed", Floats({4, 16}, 1)}, {"x", Floats({rows, 16}, 2)}};
    };
    const std::unique_ptr<engine::RankSession> warm = open();
    const auto first = Must(warm->Compile(inputs(8)));
    for (int64_t rows = 9; rows < 20; ++rows) {
      const auto next = Must(warm->Compile(inputs(rows)));
      int kept_matmuls = 0;
      for (size_t step = 0; step < next->program.steps.size(); ++step) {
        kept_matmuls += next->program.workload.tasks[step].matmul_bits == 16 &&
                        next->program.steps[step].kernel == first->program.steps.at(step).kernel;
      }
      EXPECT_EQ(kept_matmuls, 2);
      EXPECT_TRUE(
          braid::test::SameBits(Must(warm->Run(inputs(rows))), Must(open()->Run(inputs(rows)))));
    }
  }
}

}  // namespace
}  // namespace braid::cuda::test
