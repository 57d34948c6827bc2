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

RunOrder::Ticket::Ticket(RunOrder& order, const TensorMap* shared_inputs, Kind kind)
    : order_(order), shared_inputs_(shared_inputs), kind_(kind) {
  const std::scoped_lock lock(order.mutex_);
  previous_ = std::exchange(order.last_, this);
  (previous_ != nullptr ? previous_->next_ : order.first_) = this;
  if (order.processes_ == nullptr || kind == kPause) return;
  const pid_t thread = gettid();
  label_ = order.NextLabel(thread);
  order.raced_ |= std::exchange(order.latest_thread_, thread) != thread && order.outstanding_ > 0;
  ++order.outstanding_;
  is_outstanding_ = true;
}

RunOrder::Ticket::~Ticket() {
  const std::scoped_lock lock(order_.mutex_);
  (previous_ != nullptr ? previous_->next_ : order_.first_) = next_;
  (next_ != nullptr ? next_->previous_ : order_.last_) = previous_;
  if (is_outstanding_) --order_.outstanding_;
  order_.Skip(previous_, skipped_after_ + (had_turn_ || kind_ == kPause ? 0 : 1));
  if (next_ != nullptr) order_.advanced_.notify_all();
}

absl::Status RunOrder::Ticket::AwaitTurn(const RunOptions& options) {
  std::unique_lock lock(order_.mutex_);
  const bool overlaps = kind_ == kRun && (order_.must_overlap_ || !CanEndEarly(options));
  absl::Status status = WaitUnlessEnded(order_.advanced_, lock, options, [&] {
    return previous_ == nullptr || (overlaps && previous_->has_passed_);
  });
  had_turn_ = status.ok();
  if (had_turn_) holder_ = std::this_thread::get_id();
  if (!status.ok()) order_.why_skipped_ = status.code();
  return status;
}

void RunOrder::Ticket::Pass() {
  const std::scoped_lock lock(order_.mutex_);
  has_passed_ = true;
  order_.Skip(this, std::exchange(skipped_after_, 0));
  if (next_ != nullptr) order_.advanced_.notify_all();
}

void RunOrder::Ticket::AwaitEarlier() {
  std::unique_lock lock(order_.mutex_);
  order_.advanced_.wait(lock, [&] { return previous_ == nullptr; });
}

void RunOrder::Ticket::Retire() {
  AwaitEarlier();
  const std::scoped_lock lock(order_.mutex_);
  if (std::exchange(is_outstanding_, false)) --order_.outstanding_;
  holder_ = {};
}

// The other processes learn of runs that gave up when their turn would have come.
void RunOrder::Skip(Ticket* after, int64_t runs) {
  if (after != nullptr && !after->has_passed_) {
    after->skipped_after_ += runs;
  } else if (processes_ != nullptr && runs > 0) {
    processes_->Skip(why_skipped_, runs);
  }
}

RunOrder::Ticket* RunOrder::HeldByThisThread() {
  const std::scoped_lock lock(mutex_);
  for (Ticket* ticket = first_; ticket != nullptr && ticket->had_turn_; ticket = ticket->next_) {
    if (ticket->holder_ == std::this_thread::get_id()) return ticket;
  }
  return nullptr;
}

RunOrder::Callback::Callback(const RunOrder* order, uint64_t label)
    : order_(order), label_(label), outer_(std::exchange(innermost_callback, this)) {}

RunOrder::Callback::~Callback() { innermost_callback = outer_; }

RunOrder::Current RunOrder::current() {
  const std::scoped_lock lock(mutex_);
  const Ticket* ticket = first_;
  while (ticket != nullptr && ticket->has_passed_) ticket = ticket->next_;
  if (ticket == nullptr) return {.raced = raced_};
  return {ticket->label_, ticket->shared_inputs_, raced_};
}

uint64_t RunOrder::NextLabel(pid_t thread) {
  if (Callback* callback = innermost_callback; callback != nullptr && callback->order_ == this) {
    return callback->label_ == kNoLabel ? kNoLabel
                                        : LabelOfCall(callback->label_, ++callback->calls_);
  }
  return thread == getpid() ? LabelOfCall(kMainThreadLabel, ++main_threads_calls_) : kNoLabel;
}

}  // namespace braid::engine
