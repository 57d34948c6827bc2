// The back end as --//tools/build:nvrtc=false builds it, on the stand-in.

#include <gmock/gmock.h>

#include <optional>
#include <string>

#include "tests/cuda/fixture.h"
#include "tests/cuda/graphs.h"
#include "tests/cuda/model/model.h"

namespace braid::cuda::test {
namespace {

using NoNvrtcTest = CudaTest;

// Runs a chain, which must come out right and unfused, and returns what went to standard error.
std::string Warnings(std::optional<bool> fuse) {
  GraphBuilder g;
  g.Output("y", g.Tanh(g.Add(g.Input("x", kFloat32, {"n"}), g.Scalar(1))));
  const Graph graph = g.Build().value();
  testing::internal::CaptureStderr();
  const Session session =
      Session::Create(graph, {.devices = "cuda:0", .fallback = false, .fuse = fuse}).value();
  for (int64_t size : {3, 100}) {
    const TensorMap inputs = {{"x", Floats({size}, 0)}};
    EXPECT_TRUE(Agree(session.Run(inputs), OnCpu(graph, inputs), kClose));
    EXPECT_THAT(session.PlanFor(inputs)->ToText(),
                testing::Not(testing::HasSubstr("FusedPointwise")));
  }
  return testing::internal::GetCapturedStderr();
}

TEST_F(NoNvrtcTest, GraphsRunUnfusedAndAskingForFusionWarnsOnceForEachSession) {
  EXPECT_EQ(Warnings(std::nullopt), "");
  EXPECT_EQ(Warnings(false), "");
  for (int session = 0; session < 2; ++session) {
    EXPECT_EQ(Warnings(true),
              "braid: warning: running without pointwise fusion: this build has no NVRTC\n");
  }
  EXPECT_EQ(model::Calls("cudaLibraryLoadData"), 0);
}

TEST_F(NoNvrtcTest, ASharedDeviceNeverUsesTheLogOfASessionThatIsGone) {
  GraphBuilder g;
  g.Output("y", g.Tanh(g.Tanh(g.Input("x", kFloat32, {"n"}))));
  const Graph graph = g.Build().value();
  int lines = 0;
  const auto log = [&](LogLevel, std::string_view) { ++lines; };
  std::optional<Session> first =
      Session::Create(graph, {.devices = "cuda:0", .fuse = true, .log = log}).value();
  const Session second = Session::Create(graph, {.share_with = &*first}).value();
  first.reset();
  EXPECT_EQ(lines, 1);
  EXPECT_TRUE(second.Run({{"x", Floats({3}, 0)}}).ok());
  EXPECT_EQ(lines, 1);
}

}  // namespace
}  // namespace braid::cuda::test
