#include "tests/generation/traffic.h"

#include <cmath>
#include <list>
#include <mutex>
#include <random>
#include <semaphore>
#include <utility>

#include "tests/support/helpers.h"

namespace braid::test {

std::vector<int64_t> RandomPrompt(int64_t length, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<int64_t> prompt(length);
  for (int64_t& id : prompt) id = static_cast<int64_t>(random() % LanguageModel::kBadId);
  return prompt;
}

void Transcript::Submit(const Generator& generator, GenerationRequest request) {
  tokens = request.prompt;
  request.on_logits = [this](std::span<const float> row) {
    logits.emplace_back(row.begin(), row.end());
  };
  request.on_token = [this, next = std::move(request.on_token)](int64_t token) {
    tokens.push_back(token);
    if (next) next(token);
  };
  pending.push_back(generator.Submit(std::move(request)));
}

testing::AssertionResult Transcript::Matches(const LanguageModel& model, double tolerance) const {
  const std::vector<std::vector<double>> expected = model.Logits(tokens);
  for (size_t row = 0; row < logits.size(); ++row) {
    const size_t position = tokens.size() - 1 - logits.size() + row;
    for (size_t id = 0; id < logits[row].size(); ++id) {
      if (std::abs(logits[row][id] - expected[position][id]) <= tolerance) continue;
      return testing::AssertionFailure() << "at position " << position << ", logit " << id << " is "
                                         << logits[row][id] << ", not " << expected[position][id];
    }
  }
  return testing::AssertionSuccess();
}

void MingleConversations(const Generator& generator, const LanguageModel& model, int64_t steps,
                         int64_t longest_prompt, uint64_t seed) {
  SCOPED_TRACE(testing::Message() << "seed " << seed);
  std::mt19937_64 random(seed);
  const auto draw = [&](int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  std::counting_semaphore<> places(16);
  std::mutex submitting;
  std::list<Transcript> transcripts;
  std::vector<int64_t> wanted;  // Tokens, and less than 0 for one that is then cancelled.
  while (generator.stats().steps < steps) {
    places.acquire();
    std::vector<int64_t> prompt = RandomPrompt(draw(1, longest_prompt), draw(0, 3));
    prompt.back() = draw(0, 5);
    const int64_t count = draw(2, 70);
    const int64_t cancels_at = draw(0, 3) == 0 ? draw(1, count - 1) : -1;
    wanted.push_back(cancels_at < 0 ? count : -cancels_at);
    Transcript& own = transcripts.emplace_back();
    const std::scoped_lock lock(submitting);
    own.Submit(generator,
               {.prompt = prompt,
                .max_tokens = count,
                .temperature = static_cast<float>(draw(0, 1)),
                .seed = random(),
                .on_token =
                    [&, cancels_at](int64_t /*token*/) {
                      const std::scoped_lock submitted(submitting);
                      if (std::ssize(own.logits) == cancels_at) own.pending[0].Cancel();
                    },
                .on_done = [&](const StatusOr<Generation>& /*outcome*/) { places.release(); }});
  }
  for (size_t i = 0; const Transcript& each : transcripts) {
    const StatusOr<Generation> outcome = each.pending[0].Wait();
    EXPECT_EQ(outcome.status().code(), wanted[i] < 0 ? StatusCode::kCancelled : StatusCode::kOk)
        << outcome.status();
    EXPECT_EQ(std::ssize(each.logits), std::abs(wanted[i++]));
    EXPECT_TRUE(each.Matches(model));
  }
}

}  // namespace braid::test
