#include "tests/gpu_bundle/trial.h"

#include <cmath>
#include <utility>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/cuda/model/model.h"

namespace braid::bundle {
namespace {

namespace model = cuda::model;

TEST(TrialTest, TimedRunsReplayAGraphOnDeviceMemoryAndWriteTheOutputs) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {2, 2});
  // Fewer steps would be launched with no graph.
  g.Output("y", g.MatMul(g.MatMul(g.MatMul(x, x), x), x));
  {
    StatusOr<Trial> trial =
        Trial::WarmUp(*Session::Create(*g.Build(), {.devices = "cuda:0"}),
                      {{"x", *Tensor::FromValues<float>({2, 2}, {1, 2, 3, 4})}});
    ASSERT_TRUE(trial.ok()) << trial.status();
    EXPECT_TRUE(std::isnan((*trial->Outputs())["y"].values<float>()[0]));

    model::Reset(0);
    ASSERT_TRUE(trial->Time(0).ok());
    EXPECT_EQ(trial->run_ms().size(), 1);
    EXPECT_EQ(model::Calls("cudaGraphLaunch"), 1);
    EXPECT_EQ(model::Calls("cudaStreamBeginCapture"), 0);
    const Tensor y = (*trial->Outputs())["y"];
    EXPECT_THAT(y.values<float>(), testing::ElementsAre(199, 290, 435, 634));
  }
  EXPECT_THAT(model::TakeViolations(), testing::IsEmpty());
  EXPECT_EQ(model::LiveObjects(), 0);
}

}  // namespace
}  // namespace braid::bundle
