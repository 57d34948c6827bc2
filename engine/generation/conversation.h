#ifndef BRAID_ENGINE_GENERATION_CONVERSATION_H_
#define BRAID_ENGINE_GENERATION_CONVERSATION_H_

#include <atomic>
#include <cstdint>
#include <latch>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include "braid/generator.h"
#include "engine/core/status.h"
#include "engine/generation/kv_blocks.h"
#include "engine/generation/step_runner.h"

namespace braid::engine {

// A request, from when it is submitted until it is done. Any thread may cancel it and wait for it.
// The rest is for one thread at a time.
class Conversation {
 public:
  // `seed` serves if the request has none.
  Conversation(GenerationRequest request, uint64_t seed)
      : request_(std::move(request)), draws_(request_.seed.value_or(seed)) {}

  // Fails if the request is bad, or could never fit.
  absl::Status Accept(const StepRunner& runner);

  // The prompt and what has been generated, and those of them that are in the KV cache.
  std::span<const int64_t> tokens() const { return tokens_; }
  std::span<const int64_t> computed() const { return tokens().first(computed_); }
  BlockTable& table() { return table_; }

  // After it has been admitted, with so many tokens found in the KV cache.
  void Resume(int64_t found);
  // Its next tokens, at most so many, which then count as computed.
  StepPart NextPart(int64_t most);
  // Takes what a step sampled, and says whether that was its last token.
  bool Append(const StepRunner& runner, int64_t pick);
  // Calls `on_done`, and lets go of all but the outcome.
  void Finish(const absl::Status& status);

  void Cancel() { is_cancelled_ = true; }
  bool is_cancelled() const { return is_cancelled_; }
  bool done() const { return finished_.try_wait(); }
  const StatusOr<Generation>& Wait() const;

 private:
  void NoteSeen(int64_t token);

  GenerationRequest request_;
  std::mt19937_64 draws_;  // One for each new token, whatever its neighbours or a preemption do.
  std::vector<int64_t> tokens_;
  int64_t computed_ = 0;
  int64_t limit_ = 0;  // Of the tokens.
  BlockTable table_;
  std::vector<uint8_t> seen_;
  Generation generation_;
  bool has_begun_ = false;
  std::atomic<bool> is_cancelled_ = false;
  StatusOr<Generation> outcome_ = Generation();
  std::latch finished_{1};
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_GENERATION_CONVERSATION_H_
