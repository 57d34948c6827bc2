#include "engine/distributed/run_order.h"

#include <unistd.h>

#include <bit>
#include <utility>

namespace braid::engine {
namespace {

constexpr uint64_t kMainThreadLabel = 1;

thread_local RunOrder::Callback* innermost_callback = nullptr;

// Never kNoLabel.
uint64_t LabelOfCall(uint64_t caller, uint64_t call) {
  return (std::rotl(caller * 0x9e3779b97f4a7c15, 31) + 2 * call) | 1;
}

}  // namespace

RunOrder::Ticket::Ticket(RunOrder& order, const TensorMap* shared_inputs)
    : order_(order),
      shared_inputs_(shared_inputs),
      thread_(order.processes_ != nullptr ? gettid() : 0) {
  const std::scoped_lock lock(order.mutex_);
  if (order.processes_ != nullptr) label_ = order.NextLabel(thread_);
  previous_ = std::exchange(order.last_, this);
  (previous_ != nullptr ? previous_->next_ : order.first_) = this;
  if (previous_ != nullptr && previous_->thread_ != thread_) order.raced_ = true;
}

RunOrder::Ticket::~Ticket() {
  const std::scoped_lock lock(order_.mutex_);
  (previous_ != nullptr ? previous_->next_ : order_.first_) = next_;
  (next_ != nullptr ? next_->previous_ : order_.last_) = previous_;
  const int64_t skipped = skipped_after_ + (had_turn_ ? 0 : 1);
  if (previous_ != nullptr) {
    previous_->skipped_after_ += skipped;
    return;
  }
  if (order_.processes_ != nullptr && skipped > 0) {
    order_.processes_->Skip(order_.why_skipped_, skipped);
  }
  if (next_ != nullptr) order_.advanced_.notify_all();
}

absl::Status RunOrder::Ticket::AwaitTurn(const RunOptions& options) {
  std::unique_lock lock(order_.mutex_);
  absl::Status status =
      WaitUnlessEnded(order_.advanced_, lock, options, [&] { return previous_ == nullptr; });
  had_turn_ = status.ok();
  if (!status.ok()) order_.why_skipped_ = status.code();
  return status;
}

RunOrder::Callback::Callback(const RunOrder* order, uint64_t label)
    : order_(order), label_(label), outer_(std::exchange(innermost_callback, this)) {}

RunOrder::Callback::~Callback() { innermost_callback = outer_; }

RunOrder::Current RunOrder::current() {
  const std::scoped_lock lock(mutex_);
  if (first_ == nullptr) return {.raced = raced_};
  return {first_->label_, first_->shared_inputs_, raced_};
}

uint64_t RunOrder::NextLabel(pid_t thread) {
  if (Callback* callback = innermost_callback; callback != nullptr && callback->order_ == this) {
    return callback->label_ == kNoLabel ? kNoLabel
                                        : LabelOfCall(callback->label_, ++callback->calls_);
  }
  return thread == getpid() ? LabelOfCall(kMainThreadLabel, ++main_threads_calls_) : kNoLabel;
}

}  // namespace braid::engine
