// No fallback is silent: each is a warning, or an error if the options rule it out.

#include <cuda_runtime_api.h>
#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "engine/api/access.h"
#include "engine/session/rank_session.h"
#include "kernels/cpu/backend.h"
#include "kernels/cuda/backend.h"
#include "kernels/cuda/registry.h"
#include "tests/cuda/fixture.h"
#include "tests/cuda/graphs.h"
#include "tests/cuda/model/model.h"

namespace braid::cuda::test {
namespace {

class FallbackWarningTest : public CudaTest {
 protected:
  static Graph TwoProducts() {
    GraphBuilder g;
    const Value x = g.Input("x", kFloat32, {"n", 4});
    const Value w = g.Input("w", kFloat32, {4, 4});
    g.Output("y", g.MatMul(g.Op("Neg", {g.MatMul(x, w)}), w));
    return g.Build().value();
  }

  static TensorMap Inputs(int64_t rows) {
    return {{"x", Floats({rows, 4}, 0)}, {"w", Floats({4, 4}, 1)}};
  }

  absl::StatusOr<std::unique_ptr<engine::RankSession>> Create(const engine::Backend& gpus,
                                                              bool fallback = true) {
    const engine::Backend backends[] = {cpu::CpuBackend(), gpus};
    const auto log = [this](LogLevel level, std::string_view text) {
      if (level == LogLevel::kWarning) warnings_.emplace_back(text);
    };
    return engine::RankSession::Create(engine::Access::Source(graph_),
                                       {.fallback = fallback, .fuse = false, .log = log}, backends);
  }

  static engine::Backend Unlisted(const absl::Status& why) {
    engine::Backend backend = CudaBackend();
    backend.list = [why] { return why; };
    return backend;
  }

  template <class... Texts>
  void ExpectOneWarning(Texts... texts) {
    EXPECT_THAT(warnings_, testing::ElementsAre(testing::AllOf(testing::HasSubstr(texts)...)));
  }

  const Graph graph_ = TwoProducts();
  std::vector<std::string> warnings_;
};

TEST_F(FallbackWarningTest, AWorkingGpuAndNoGpuAreSilent) {
  const auto on_gpu = Must(Create(CudaBackend()));
  for (int run = 0; run < 3; ++run) ASSERT_OK(on_gpu->Run(Inputs(2)).status());
  for (bool fallback : {true, false}) {
    const auto session = Must(Create(Unlisted(absl::UnavailableError("no driver")), fallback));
    EXPECT_TRUE(session->device().shares_host_memory());
  }
  EXPECT_THAT(warnings_, testing::IsEmpty());
}

TEST_F(FallbackWarningTest, AGpuThatDoesNotOpen) {
  model::FailNext("cudaStreamCreateWithPriority", cudaErrorMemoryAllocation);
  EXPECT_THAT(Create(CudaBackend(), false).status().message(), testing::HasSubstr("out of memory"));
  model::FailNext("cudaStreamCreateWithPriority", cudaErrorMemoryAllocation);
  EXPECT_TRUE(Must(Create(CudaBackend()))->device().shares_host_memory());
  ExpectOneWarning("running on the CPU", "cuda:0", "out of memory");
}

TEST_F(FallbackWarningTest, ADriverThatCannotBeUsed) {
  const engine::Backend old = Unlisted(absl::FailedPreconditionError("too old"));
  EXPECT_THAT(Create(old, false).status().message(), testing::HasSubstr("too old"));
  EXPECT_TRUE(Must(Create(old))->device().shares_host_memory());
  ExpectOneWarning("running on the CPU", "too old");
}

TEST_F(FallbackWarningTest, NodesWhoseLibraryIsMissing) {
  const engine::Backend bare =
      BackendWith({.cublas = [] { return LoadCublas("libcublas.so.0"); },
                   .cublas_lt = [] { return LoadCublasLt("libcublasLt.so.0"); }});
  EXPECT_THAT(Must(Create(bare, false))->Run(Inputs(2)).status().message(),
              testing::HasSubstr("libcublas.so.0"));
  const auto session = Must(Create(bare));
  for (int64_t rows : {2, 300}) ASSERT_OK(session->Run(Inputs(rows)).status());
  ExpectOneWarning("MatMul", "runs on the CPU instead of cuda:0", "libcublas.so.0");
}

TEST_F(FallbackWarningTest, CapturesThatKeepFailing) {
  const auto session = Must(Create(CudaBackend()));
  for (int run = 0; run < 10; ++run) {
    model::FailNext("cudaGraphInstantiate", cudaErrorNotSupported);
    ASSERT_OK(session->Run(Inputs(2)).status());
  }
  ExpectOneWarning("without a CUDA Graph", "cudaGraphInstantiate");
}

}  // namespace
}  // namespace braid::cuda::test
