#include "engine/generation/batcher.h"

#include <iterator>
#include <optional>

namespace braid::engine {

void Batcher::Finish(Conversations& list, Conversations::iterator at, const absl::Status& status) {
  Conversation& conversation = **at;
  if (&list == &running_) blocks_.Release(conversation.table(), conversation.computed());
  conversation.Finish(status);
  list.erase(at);
}

// The youngest give up their blocks. They find again those that nobody has needed meanwhile, and
// compute the rest anew.
void Batcher::MakeRoom() {
  for (auto next = running_.begin(); next != running_.end();) {
    Conversation& conversation = **next;
    if (blocks_.Grow(conversation.table(), std::ssize(conversation.tokens()))) {
      ++next;
      continue;
    }
    const auto youngest = std::prev(running_.end());
    if (youngest == next) ++next;
    blocks_.Release((*youngest)->table(), (*youngest)->computed());
    waiting_.splice(waiting_.begin(), running_, youngest);
    ++preemptions_;
  }
}

// Only the youngest can be within its prompt, and the others leave it at least a token.
std::vector<StepPart> Batcher::Schedule() {
  const GeneratorOptions& options = runner_.options();
  std::vector<StepPart> parts;
  int64_t budget = options.max_step_tokens;
  const auto add = [&](Conversation& conversation) {
    budget -= std::ssize(parts.emplace_back(conversation.NextPart(budget)).tokens);
    // Each layer writes all of a step's keys before it reads any.
    blocks_.Publish(conversation.table(), conversation.computed());
  };
  for (const auto& conversation : running_) add(*conversation);
  while (!waiting_.empty() && budget > 0 && std::ssize(running_) < options.max_conversations) {
    Conversation& next = *waiting_.front();
    const std::optional<int64_t> found = blocks_.Admit(next.tokens(), next.table());
    if (!found) break;
    running_.splice(running_.end(), waiting_, waiting_.begin());
    next.Resume(*found);
    add(next);
  }
  computed_tokens_ += options.max_step_tokens - budget;
  return parts;
}

absl::Status Batcher::TryStep() {
  for (Conversations* list : {&running_, &waiting_}) {
    for (auto next = list->begin(); next != list->end();) {
      const auto at = next++;
      if ((*at)->is_cancelled()) Finish(*list, at, Cancelled());
    }
  }
  MakeRoom();
  const std::vector<StepPart> parts = Schedule();
  if (parts.empty()) return absl::OkStatus();
  ++steps_;
  BRAID_RETURN_IF_ERROR(runner_.Run(parts));
  auto next = running_.begin();
  for (int64_t picks = 0; const StepPart& part : parts) {
    const auto at = next++;
    if (part.sampling == nullptr) continue;
    const int64_t pick = picks++;
    if (runner_.Sampled(pick) < 0) {
      Finish(
          running_, at,
          Invalid("the model's logits after ", (*at)->tokens().size(), " tokens are not finite"));
    } else if (!(*at)->is_cancelled() && (*at)->Append(runner_, pick)) {
      Finish(running_, at, absl::OkStatus());
    }
  }
  return absl::OkStatus();
}

void Batcher::Step() {
  const absl::Status status = CatchOutOfMemory([&] { return TryStep(); });
  if (status.ok()) return;
  // With none running, what failed was admitting the first that waits.
  if (running_.empty() && !waiting_.empty()) Finish(waiting_, waiting_.begin(), status);
  for (const auto& conversation : running_) conversation->Finish(status);
  running_.clear();
  blocks_.Clear();
}

void Batcher::FailAll(const absl::Status& status) {
  for (Conversations* list : {&running_, &waiting_}) {
    for (const auto& conversation : *list) conversation->Finish(status);
    list->clear();
  }
  blocks_.Clear();
}

}  // namespace braid::engine
