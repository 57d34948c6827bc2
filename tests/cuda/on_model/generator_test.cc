#include "tests/cuda/fixture.h"
#include "tests/cuda/model/model.h"
#include "tests/generation/traffic.h"

namespace braid::cuda::test {
namespace {

using GeneratorOnModelTest = CudaTest;

TEST_F(GeneratorOnModelTest, ADecodingStepIsCapturedOnceForEachBucket) {
  const braid::test::LanguageModel decoder{.layers = 1, .heads = 2, .groups = 1};
  const Generator generator =
      Generator::Create(decoder.Build(), {.session = {.devices = "cuda:0", .fallback = false},
                                          .kv_cache_tokens = 768,
                                          .max_step_tokens = 64,
                                          .logits = true})
          .value();
  braid::test::MingleConversations(generator, decoder, 1000, 40, 1);
  EXPECT_GT(generator.stats().preemptions, 0);
  EXPECT_LE(model::Calls("cudaStreamBeginCapture"), 8);
  EXPECT_GT(model::Calls("cudaGraphLaunch"), generator.stats().steps / 2);
}

}  // namespace
}  // namespace braid::cuda::test
