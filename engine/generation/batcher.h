#ifndef BRAID_ENGINE_GENERATION_BATCHER_H_
#define BRAID_ENGINE_GENERATION_BATCHER_H_

#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <vector>

#include "engine/generation/conversation.h"
#include "engine/generation/kv_blocks.h"
#include "engine/generation/step_runner.h"

namespace braid::engine {

using Conversations = std::list<std::shared_ptr<Conversation>>;

// Continuous batching: decides whose tokens each step has, first come, first served. One thread at
// a time may call it, apart from the counts. No step is under way between calls, which is what
// makes it safe to release blocks.
class Batcher {
 public:
  // The runner must outlive this.
  explicit Batcher(StepRunner& runner) : runner_(runner), blocks_(runner.blocks()) {}

  // Takes conversations that have been accepted.
  void Add(Conversations& added) { waiting_.splice(waiting_.end(), added); }
  bool idle() const { return waiting_.empty() && running_.empty(); }

  // Runs one step, and finishes the conversations that end with it or have been cancelled.
  void Step();
  // Finishes all of them so.
  void FailAll(const absl::Status& status);

  int64_t steps() const { return steps_; }
  int64_t computed_tokens() const { return computed_tokens_; }
  int64_t preemptions() const { return preemptions_; }

 private:
  absl::Status TryStep();
  void MakeRoom();
  // A part for each running conversation, in their order.
  std::vector<StepPart> Schedule();
  void Finish(Conversations& list, Conversations::iterator at, const absl::Status& status);

  StepRunner& runner_;
  KvBlocks blocks_;
  Conversations running_;  // Both have the oldest first, and those that wait are younger.
  Conversations waiting_;
  std::atomic<int64_t> steps_ = 0;
  std::atomic<int64_t> computed_tokens_ = 0;
  std::atomic<int64_t> preemptions_ = 0;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_GENERATION_BATCHER_H_
