#include "engine/generation/conversation.h"

#include <algorithm>

namespace braid::engine {
namespace {

absl::Status CheckSampling(const GenerationRequest& request) {
  // Beyond this, unequal logits get equal weights, or overflow.
  constexpr float kMost = 1000;
  if (!(request.temperature >= 0 && request.temperature <= kMost)) {
    return Invalid("temperature is ", request.temperature, ", but must be from 0 to ", kMost);
  }
  if (request.top_k < 0) return Invalid("top_k is ", request.top_k, ", but must not be negative");
  if (!(request.top_p > 0 && request.top_p <= 1))
    return Invalid("top_p is ", request.top_p, ", but must be above 0 and at most 1");
  if (!(request.repetition_penalty >= 1 / kMost && request.repetition_penalty <= kMost)) {
    return Invalid("repetition_penalty is ", request.repetition_penalty, ", but must be from ",
                   1 / kMost, " to ", kMost);
  }
  return absl::OkStatus();
}

absl::Status CheckIds(std::string_view list, std::span<const int64_t> ids, int64_t vocabulary) {
  for (size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] >= 0 && ids[i] < vocabulary) continue;
    return Invalid("id ", ids[i], ", at ", i, " in ", list, ", is outside the vocabulary of ",
                   vocabulary);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Conversation::Accept(const StepRunner& runner) {
  const int64_t prompt = std::ssize(request_.prompt);
  const int64_t context = runner.options().max_context;
  if (prompt == 0) return Invalid("the prompt is empty");
  const int64_t wanted = request_.max_tokens.value_or(std::max<int64_t>(context - prompt, 1));
  if (wanted < 1) return Invalid("max_tokens is ", wanted, ", but must be at least 1");
  if (wanted > context - prompt) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "a prompt of ", prompt, " tokens and ", wanted,
        " new ones can never fit: the model, max_context and the KV cache allow ", context));
  }
  BRAID_RETURN_IF_ERROR(CheckIds("the prompt", request_.prompt, runner.vocabulary()));
  BRAID_RETURN_IF_ERROR(CheckIds("the stop tokens", request_.stop_tokens, runner.vocabulary()));
  BRAID_RETURN_IF_ERROR(CheckSampling(request_));
  if (request_.on_logits && !runner.options().logits)
    return Invalid("on_logits needs a generator with the option `logits`");
  request_.top_k = std::min(request_.top_k, runner.vocabulary());
  tokens_ = std::move(request_.prompt);
  limit_ = prompt + wanted;
  if (request_.repetition_penalty != 1) seen_.resize((runner.vocabulary() + 7) / 8);
  for (const int64_t token : tokens_) NoteSeen(token);
  return absl::OkStatus();
}

void Conversation::NoteSeen(int64_t token) {
  if (!seen_.empty()) seen_[token / 8] |= 1 << token % 8;
}

void Conversation::Resume(int64_t found) {
  computed_ = found;
  if (!std::exchange(has_begun_, true)) generation_.cached_tokens = found;
}

StepPart Conversation::NextPart(int64_t most) {
  const int64_t count = std::min(std::ssize(tokens_) - computed_, most);
  StepPart part{tokens().subspan(computed_, count), computed_, table_.blocks};
  computed_ += count;
  if (computed_ < std::ssize(tokens_)) return part;
  part.sampling = &request_;
  part.draw = static_cast<float>(draws_() >> 40) * 0x1p-24F;
  part.seen = seen_;
  return part;
}

bool Conversation::Append(const StepRunner& runner, int64_t pick) {
  const int64_t token = runner.Sampled(pick);
  tokens_.push_back(token);
  generation_.tokens.push_back(token);
  NoteSeen(token);
  if (request_.on_logits) request_.on_logits(runner.Logits(pick));
  if (request_.on_token) request_.on_token(token);
  if (std::ranges::count(request_.stop_tokens, token) > 0)
    generation_.reason = Generation::kStopToken;
  return generation_.reason == Generation::kStopToken || std::ssize(tokens_) == limit_;
}

void Conversation::Finish(const absl::Status& status) {
  outcome_ = status.ok() ? StatusOr<Generation>(std::move(generation_)) : ToPublic(status);
  if (request_.on_done) request_.on_done(outcome_);
  // A callback may hold this very request.
  request_ = {};
  tokens_ = std::vector<int64_t>();
  seen_ = std::vector<uint8_t>();
  finished_.count_down();
}

const StatusOr<Generation>& Conversation::Wait() const {
  finished_.wait();
  return outcome_;
}

}  // namespace braid::engine
