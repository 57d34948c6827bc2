#ifndef BRAID_TESTS_GENERATION_TRAFFIC_H_
#define BRAID_TESTS_GENERATION_TRAFFIC_H_

#include <cstdint>
#include <vector>

#include "braid/braid.h"
#include "gtest/gtest.h"
#include "tests/generation/language_model.h"

namespace braid::test {

std::vector<int64_t> RandomPrompt(int64_t length, uint64_t seed);

// A request, with all that its callbacks were given. The generator needs the option `logits`.
struct Transcript {
  void Submit(const Generator& generator, GenerationRequest request);
  // Whether each row of logits is the reference's, after the tokens before it.
  testing::AssertionResult Matches(const LanguageModel& model, double tolerance = 1e-4) const;

  std::vector<int64_t> tokens;  // With the prompt.
  std::vector<std::vector<float>> logits;
  std::vector<PendingGeneration> pending;  // It has one.
};

// Keeps 16 conversations going, which share prefixes and are cancelled at random, until the
// generator has made so many steps. It checks every logit.
void MingleConversations(const Generator& generator, const LanguageModel& model, int64_t steps,
                         int64_t longest_prompt, uint64_t seed);

}  // namespace braid::test

#endif  // BRAID_TESTS_GENERATION_TRAFFIC_H_
