#include <string>
#include <vector>

#include "tests/cli/fixture.h"
#include "tests/generation/language_model.h"

namespace braid::fixtures {
namespace {

class GenerateCommandTest : public CommandTest {
 protected:
  GenerateCommandTest() { EXPECT_TRUE(SaveOnnx(decoder_.Build(), folder_ / "decoder.onnx").ok()); }

  std::vector<int64_t> Ids(const std::string& flags) const {
    return JsonOutput("generate decoder.onnx --device cpu --tokens 12 " + flags).at("ids");
  }

  const test::LanguageModel decoder_{.has_bad_id = false};
};

TEST_F(GenerateCommandTest, ItIsGreedyUnlessAFlagAsksForSampling) {
  const std::vector<int64_t> greedy = decoder_.Greedy({3, 1, 4}, 12);
  EXPECT_EQ(Ids("--ids 3,1,4"), greedy);
  EXPECT_EQ(Ids("--ids '[3, 1, 4]' --top-k 1"), greedy);
  EXPECT_EQ(Ids("--ids 3,1,4 --stop " + std::to_string(greedy[0])), std::vector{greedy[0]});
  for (const std::string flag : {"--temperature 2", "--top-k 20", "--top-p 0.99"}) {
    const std::vector<int64_t> sampled = Ids("--ids 3,1,4 --seed 1 " + flag);
    EXPECT_NE(sampled, greedy) << flag;
    EXPECT_EQ(Ids("--ids 3,1,4 --seed 1 " + flag), sampled) << flag;
    EXPECT_NE(Ids("--ids 3,1,4 --seed 2 " + flag), sampled) << flag;
  }
}

TEST_F(GenerateCommandTest, ErrorsNameTheCause) {
  ExpectError(1, "generate decoder.onnx --ids 3,99", "id 99");
  ExpectError(1, "generate decoder.onnx --ids , --tokens 1", "the prompt is empty");
  ExpectError(1, "generate decoder.onnx --ids 3 --tokens 300", "can never fit");
  ExpectError(1, "generate small.onnx --ids 3", "found no KV cache");
  ExpectError(2, "generate decoder.onnx --ids 3,x", "expected token ids");
  ExpectError(2, "bench decoder.onnx --tokens 3", "--generate");
}

TEST_F(GenerateCommandTest, BenchReportsItsRates) {
  const Json report = JsonOutput(
      "bench decoder.onnx --device cpu --generate --prompt 70 --tokens 5 --concurrency 3");
  for (const char* key : {"prompt_tokens_per_second", "tokens_per_second", "first_token_ms",
                          "plans_built", "peak_rss_bytes"}) {
    EXPECT_GT(report.at(key).get<double>(), 0) << key;
  }
}

}  // namespace
}  // namespace braid::fixtures
