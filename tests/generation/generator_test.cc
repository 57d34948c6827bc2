// What a generator does on every device.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "gmock/gmock.h"
#include "tests/generation/suite.h"
#include "tests/generation/traffic.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

Generator OpenGenerator(const LanguageModel& model, const char* device,
                        GeneratorOptions options = {}) {
  options.session.devices = device;
  options.session.fallback = false;
  options.logits = true;
  return Must(Generator::Create(model.Build(), options));
}

TEST_P(GenerationTest, EachFormOfDecoderGivesItsOwnLogits) {
  using Model = LanguageModel;
  for (const Model& model :
       {Model{Model::kTraced}, Model{Model::kOperator}, Model{Model::kGroupQuery},
        Model{Model::kMerged}, Model{Model::kTraced, 9}, Model{Model::kGroupQuery, 66},
        Model{.layers = 1, .heads = 3, .groups = 3, .size = 70},
        Model{.layers = 1, .heads = 7, .groups = 1, .size = 5}}) {
    SCOPED_TRACE(testing::Message() << "style " << model.style << ", window " << model.window
                                    << ", size " << model.size);
    const Generator generator = OpenGenerator(model, GetParam().device, {.max_step_tokens = 50});
    EXPECT_EQ(generator.max_context(), Model::kPositions);
    Transcript transcript;
    transcript.Submit(generator, {.prompt = RandomPrompt(60, 1), .max_tokens = 12});
    const Generation generation = Must(transcript.pending[0].Wait());
    EXPECT_TRUE(transcript.Matches(model));
    ASSERT_EQ(generation.tokens.size(), 12);
    for (size_t i = 0; const std::vector<float>& row : transcript.logits) {
      EXPECT_EQ(generation.tokens[i++], std::ranges::max_element(row) - row.begin());
    }
  }
}

TEST_P(GenerationTest, DynamicQuantizationDoesNotDependOnNeighbours) {
  for (const DType type : {kInt8, kUInt8}) {
    const LanguageModel model{.layers = 1, .head_type = type};
    const auto beside = [&](int neighbours) {
      const Generator generator = OpenGenerator(model, GetParam().device);
      for (int i = 0; i < neighbours; ++i) generator.Submit({.prompt = RandomPrompt(3, i + 2)});
      Transcript transcript;
      transcript.Submit(generator, {.prompt = RandomPrompt(5, 1), .max_tokens = 6});
      EXPECT_TRUE(Succeeds(transcript.pending[0].Wait()));
      // 12 products, each off by at most half a step of either operand.
      EXPECT_TRUE(transcript.Matches(model, 12 * (0.005 + 1.0 / 255)));
      return transcript.logits.back();
    };
    EXPECT_THAT(beside(3), testing::Pointwise(testing::FloatNear(1e-4F), beside(0)));
  }
}

TEST_P(GenerationTest, TheKvCacheMayHave16Bits) {
  const LanguageModel model{.layers = 1};
  int64_t whole = 0;
  for (const auto& [type, tolerance] :
       {std::pair{kFloat32, 1e-4}, {kFloat16, 2e-2}, {kBFloat16, 2e-1}}) {
    const Generator generator =
        OpenGenerator(model, GetParam().device, {.kv_cache_tokens = 128, .kv_cache_type = type});
    Transcript transcript;
    transcript.Submit(generator, {.prompt = RandomPrompt(62, 1), .max_tokens = 6});
    ASSERT_TRUE(Succeeds(transcript.pending[0].Wait()));
    EXPECT_TRUE(transcript.Matches(model, tolerance));
    if (type == kFloat32) whole = generator.stats().memory.state;
    EXPECT_EQ(generator.stats().memory.state, whole / 4 * DTypeSize(type));
  }
}

TEST_P(GenerationTest, SamplingFollowsTheKeptProbabilities) {
  const LanguageModel model{.layers = 1, .heads = 1, .groups = 1};
  const Generator generator = OpenGenerator(model, GetParam().device, {.max_conversations = 16});
  const std::vector<int64_t> prompt = {3, 20, 7};
  constexpr int kDraws = 400;
  for (GenerationRequest request :
       {GenerationRequest{.temperature = 1.5F}, GenerationRequest{.temperature = 2, .top_k = 4},
        GenerationRequest{.repetition_penalty = 3, .temperature = 2, .top_k = 12, .top_p = 0.7F}}) {
    std::vector<double> chances = model.Logits(prompt).back();
    for (const int64_t id : prompt)
      chances[id] *= chances[id] < 0 ? request.repetition_penalty : 1 / request.repetition_penalty;
    for (double& each : chances) each = std::exp(each / request.temperature);
    std::vector<double> sorted = chances;
    std::ranges::sort(sorted, std::greater());
    if (request.top_k > 0) sorted.resize(request.top_k);
    const auto total = [&] { return std::reduce(sorted.begin(), sorted.end()); };
    for (const double needed = request.top_p * total();
         request.top_p < 1 && total() - sorted.back() >= needed;)
      sorted.pop_back();

    request.prompt = prompt;
    request.max_tokens = 1;
    std::vector<PendingGeneration> pending;
    for (request.seed = 0; *request.seed < kDraws; ++*request.seed)
      pending.push_back(generator.Submit(request));
    std::vector<int> counts(chances.size());
    for (const PendingGeneration& each : pending) ++counts[Must(each.Wait()).tokens.at(0)];
    for (size_t id = 0; id < chances.size(); ++id) {
      const double expected = chances[id] >= sorted.back() ? kDraws * chances[id] / total() : 0;
      EXPECT_NEAR(counts[id], expected, expected > 0 ? 1 + 4 * std::sqrt(expected) : 0)
          << "id " << id << ", top-k " << request.top_k;
    }
    request.seed = 7;
    EXPECT_EQ(Must(generator.Submit(request).Wait()).tokens, Must(pending[7].Wait()).tokens);
  }
}

// At this temperature a token is its draw, scaled to the vocabulary.
TEST_P(GenerationTest, AConversationsDrawsDoNotFollowFromItsEarlierOnes) {
  const Generator generator =
      OpenGenerator({.layers = 1, .heads = 1, .groups = 1, .has_bad_id = false}, GetParam().device);
  const std::vector<int64_t> tokens =
      Must(generator.Submit({.prompt = {1}, .max_tokens = 128, .temperature = 1000, .seed = 7})
               .Wait())
          .tokens;
  for (size_t lag = 1; lag <= 64; ++lag) {
    std::vector<int> steps(LanguageModel::kVocabulary);
    for (size_t i = 0; i < 64; ++i)
      ++steps[(tokens[i + lag] - tokens[i] + std::ssize(steps)) % std::ssize(steps)];
    EXPECT_LT(std::ranges::max(steps), 12) << "lag " << lag;
  }
}

TEST_P(GenerationTest, ATokenThatIsNotFiniteDoesNotSpoilTheSharedPrefixBeforeIt) {
  const LanguageModel model{.layers = 2, .heads = 2, .groups = 2};
  const Generator generator = OpenGenerator(model, GetParam().device, {.max_step_tokens = 60});
  std::vector<int64_t> prompt = RandomPrompt(66, 1);
  prompt[64] = LanguageModel::kBadId;
  EXPECT_FALSE(generator.Submit({.prompt = prompt}).Wait().ok());
  prompt[64] = 0;
  Transcript transcript;
  transcript.Submit(generator, {.prompt = prompt, .max_tokens = 2});
  EXPECT_EQ(Must(transcript.pending[0].Wait()).cached_tokens, 64);
  EXPECT_TRUE(transcript.Matches(model));
}

TEST_P(GenerationTest, APenaltyAlsoCountsTheGeneratedTokens) {
  const Generator generator = OpenGenerator({.layers = 1}, GetParam().device);
  Transcript transcript;
  transcript.Submit(generator, {.prompt = {5, 9}, .max_tokens = 20, .repetition_penalty = 4});
  ASSERT_TRUE(Succeeds(transcript.pending[0].Wait()));
  for (auto next = transcript.tokens.begin() + 2; std::vector<float> row : transcript.logits) {
    for (int64_t id = 0; id < std::ssize(row); ++id) {
      if (std::find(transcript.tokens.begin(), next, id) != next)
        row[id] *= row[id] < 0 ? 4 : 0.25F;
    }
    EXPECT_EQ(*next++, std::ranges::max_element(row) - row.begin());
  }
}

TEST_P(GenerationTest, ABadRequestFailsAlone) {
  const LanguageModel model{.layers = 1};
  const Generator generator = OpenGenerator(model, GetParam().device, {.kv_cache_tokens = 128});
  Transcript good;
  good.Submit(generator, {.prompt = {1, 2, 3}, .max_tokens = 30});
  const auto fails = [&](const GenerationRequest& request, std::string_view cause,
                         StatusCode code = StatusCode::kInvalidArgument) {
    return Fails(generator.Submit(request).Wait(), code, cause);
  };
  EXPECT_TRUE(fails({}, "the prompt is empty"));
  EXPECT_TRUE(
      fails({.prompt = {1, 37}}, "id 37, at 1 in the prompt, is outside the vocabulary of 37"));
  EXPECT_TRUE(fails({.prompt = {-1}}, "id -1"));
  EXPECT_TRUE(fails({.prompt = {1}, .stop_tokens = {99}}, "in the stop tokens"));
  EXPECT_TRUE(fails({.prompt = {1}, .max_tokens = 0}, "max_tokens is 0"));
  EXPECT_TRUE(fails({.prompt = {1}, .temperature = NAN}, "temperature"));
  EXPECT_TRUE(fails({.prompt = {1}, .top_p = 0}, "top_p"));
  EXPECT_TRUE(
      fails({.prompt = RandomPrompt(128, 0)}, "can never fit", StatusCode::kResourceExhausted));
  EXPECT_TRUE(
      fails({.prompt = {1}, .max_tokens = INT64_MAX}, "allow 128", StatusCode::kResourceExhausted));
  // Its NaNs stay in a block that the next request gets.
  EXPECT_TRUE(fails({.prompt = {1, 2, LanguageModel::kBadId, 4, 5}}, "are not finite"));
  ASSERT_TRUE(Succeeds(good.pending[0].Wait()));
  EXPECT_TRUE(good.Matches(model));
  Transcript next;
  next.Submit(generator, {.prompt = RandomPrompt(63, 5), .max_tokens = 5});
  ASSERT_TRUE(Succeeds(next.pending[0].Wait()));
  EXPECT_TRUE(next.Matches(model));
}

}  // namespace
}  // namespace braid::test
