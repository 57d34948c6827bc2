#include "engine/session/run_merger.h"

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <list>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/container/inlined_vector.h"
#include "engine/core/host_tensor.h"

namespace braid::engine {
namespace {

// The shape with another number of rows.
Shape WithRows(const Tensor& tensor, int64_t rows) {
  Shape shape = ToShape(tensor.shape());
  shape[0] = rows;
  return shape;
}

void Ring(std::atomic<int>& bell) {
  ++bell;
  bell.notify_all();
}

bool IsPlain(const Tensor& tensor) {
  return tensor.has_value() && tensor.is_on_host() && tensor.is_row_major();
}

// Leaves whatever is wrong with the caller's tensors for a lone run to name.
bool HasRoomFor(const TensorMap& outputs, const TensorMap& merged, int64_t rows) {
  return outputs.size() == merged.size() && std::ranges::all_of(merged, [&](const auto& entry) {
           const Tensor& room = outputs[entry.name];
           return IsPlain(room) && room.dtype() == entry.tensor.dtype() &&
                  std::ranges::equal(room.shape(), WithRows(entry.tensor, rows));
         });
}

}  // namespace

// It lives on its caller's stack.
struct RunMerger::Call {
  enum State { kWaiting, kLeads, kTaken, kReturned };

  const TensorMap& inputs;
  const TensorMap& outputs;
  TensorMap* const allocated;
  const RunRequest& request;
  absl::InlinedVector<Tensor, 16> tensors = {};  // In the model's order.
  int64_t rows = 0;
  bool has_outputs = false;  // If not once it is returned, it runs alone.
  std::atomic<State> state = kWaiting;
  // It sleeps on one of these.
  std::shared_ptr<Bell> bell = nullptr;
  std::optional<std::condition_variable_any> changed = {};

  bool IsWoken() const { return state == kLeads || state == kReturned; }
};

absl::StatusOr<std::unique_ptr<RunMerger>> RunMerger::Create(RankSession& session) {
  const absl::StatusOr<std::vector<int>> batched = session.ProveRowsIndependent();
  if (!batched.ok()) {
    return Invalid("cannot merge runs, whose rows must be independent: ",
                   batched.status().message());
  }
  return std::unique_ptr<RunMerger>(new RunMerger(session, *batched));
}

RunMerger::RunMerger(RankSession& session, const std::vector<int>& batched)
    : session_(session),
      most_(session.options().max_batch),
      is_batched_(session.model().inputs.size()) {
  for (int position : batched) is_batched_[position] = true;
}

// False if the call must run alone.
bool RunMerger::Describe(Call& call) const {
  const RunOptions& options = call.request;
  const Graph& model = session_.model();
  if (options.trace != nullptr || options.profile != nullptr || options.stream ||
      options.priority == Priority::kUrgent || !session_.HintsHoldFor(call.inputs)) {
    return false;
  }
  const auto is_given = [&](const std::string& name) { return call.inputs[name].has_value(); };
  if (call.inputs.size() !=
      model.inputs.size() + std::ranges::count_if(model.ignored_inputs, is_given)) {
    return false;
  }
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const auto& [name, facts] = model.values[model.inputs[i]];
    const Tensor& tensor = call.tensors.emplace_back(call.inputs[name]);
    if (!IsPlain(tensor) || tensor.dtype() != facts.dtype) return false;
    if (!is_batched_[i]) continue;
    if (tensor.shape().empty() || tensor.shape()[0] == 0) return false;
    const int64_t before = std::exchange(call.rows, tensor.shape()[0]);
    if (before != 0 && before != call.rows) return false;
  }
  return true;
}

bool RunMerger::GoTogether(const Call& a, const Call& b) const {
  for (size_t i = 0; i < is_batched_.size(); ++i) {
    const Tensor& x = a.tensors[i];
    const Tensor& y = b.tensors[i];
    const size_t first = is_batched_[i] ? 1 : 0;
    if (!std::ranges::equal(x.shape().subspan(first), y.shape().subspan(first))) return false;
    if (!is_batched_[i] && x.data() != y.data() && x.bytes() > 0 &&
        std::memcmp(x.data(), y.data(), x.bytes()) != 0) {
      return false;
    }
  }
  return true;
}

absl::Status RunMerger::Execute(const TensorMap& inputs, const TensorMap& outputs,
                                TensorMap* allocated, const RunRequest& request) {
  const RunRequest timed = session_.WithTimeout(request);
  BRAID_RETURN_IF_ERROR(CheckNotEnded(timed));
  Call call{inputs, outputs, allocated, timed};
  if (Describe(call)) {
    std::unique_lock lock(mutex_);
    if (leaders_ == 0) {
      ++leaders_;
      return Lead(call, lock);
    }
    if (!is_gathering_ && waiting_.size() + 1 >= most_) {
      ++leaders_;
      PromoteOldest();
    }
    BRAID_RETURN_IF_ERROR(Wait(call, lock));
    if (call.state == Call::kLeads) return Lead(call, lock);
  }
  return call.has_outputs ? absl::OkStatus() : session_.Execute(inputs, outputs, allocated, timed);
}

// It returns with the lock if the call is to lead.
absl::Status RunMerger::Wait(Call& call, std::unique_lock<std::mutex>& lock) {
  const RunOptions& options = call.request;
  // The first in line will be woken alone.
  if ((waiting_.empty() && !is_gathering_) || CanEndEarly(options)) {
    std::condition_variable_any& changed = call.changed.emplace();
    waiting_.push_back(&call);
    absl::Status waited = WaitUnlessEnded(changed, lock, options, [&] { return call.IsWoken(); });
    if (call.state == Call::kWaiting) {
      std::erase(waiting_, &call);
      return waited;
    }
    // Its leader reads and writes its tensors until then.
    changed.wait(lock, [&] { return call.IsWoken(); });
    return absl::OkStatus();
  }
  if (bell_ == nullptr) bell_ = std::make_shared<Bell>();
  call.bell = bell_;
  waiting_.push_back(&call);
  lock.unlock();
  for (int rung = *call.bell; !call.IsWoken(); rung = *call.bell) call.bell->wait(rung);
  if (call.state == Call::kLeads) lock.lock();
  return absl::OkStatus();
}

void RunMerger::PromoteOldest() {
  Call& call = *waiting_.front();
  waiting_.erase(waiting_.begin());
  is_gathering_ = true;
  // It cannot lead, and so cannot go, before it has the mutex.
  call.state = Call::kLeads;
  call.changed ? call.changed->notify_one() : Ring(*call.bell);
}

absl::Status RunMerger::Lead(Call& leader, std::unique_lock<std::mutex>& lock) {
  std::vector<Call*> calls;
  absl::Cleanup hand_on = [&] {
    if (!lock.owns_lock()) lock.lock();
    if (waiting_.empty() || leaders_ > 1) {
      --leaders_;
    } else {
      PromoteOldest();
    }
    std::shared_ptr<Bell> bell;
    for (Call* call : calls) {
      if (call->changed) call->changed->notify_one();
      if (call != &leader && call->bell != nullptr && call->bell != bell) {
        if (bell != nullptr) Ring(*bell);
        bell = call->bell;
      }
      // A call with a bell may be gone as soon as it has this.
      call->state = Call::kReturned;
    }
    lock.unlock();
    if (bell != nullptr) Ring(*bell);
  };
  is_gathering_ = false;
  bell_ = nullptr;
  calls.reserve(most_);
  calls.push_back(&leader);
  std::erase_if(waiting_, [&](Call* call) {
    if (calls.size() == most_ || !GoTogether(leader, *call)) return false;
    call->state = Call::kTaken;
    calls.push_back(call);
    return true;
  });
  lock.unlock();
  if (calls.size() > 1) {
    // Whose fault a failure is shows when each runs alone.
    RunMerged(calls).IgnoreError();
    std::move(hand_on).Invoke();
    if (leader.has_outputs) return absl::OkStatus();
  }
  return session_.Execute(leader.inputs, leader.outputs, leader.allocated, leader.request);
}

// It ends early once all the calls have been cancelled, or all are past their deadlines.
absl::StatusOr<TensorMap> RunMerger::RunWhileWanted(const TensorMap& inputs,
                                                    std::span<Call* const> calls) const {
  RunOptions options{.deadline = calls[0]->request.deadline};
  for (const Call* call : calls) {
    const auto& own = call->request.deadline;
    options.deadline = own && options.deadline ? std::max(own, options.deadline) : std::nullopt;
  }
  const auto can_stop = [](const Call* call) { return call->request.stop.stop_possible(); };
  if (!std::ranges::all_of(calls, can_stop)) return session_.Run(inputs, options);
  std::stop_source source;
  std::atomic<size_t> wanted = calls.size();
  const auto give_up = [&] {
    if (--wanted == 0) source.request_stop();
  };
  std::list<std::stop_callback<decltype(give_up)>> callbacks;
  for (const Call* call : calls) callbacks.emplace_back(call->request.stop, give_up);
  options.stop = source.get_token();
  return session_.Run(inputs, options);
}

absl::Status RunMerger::RunMerged(std::span<Call* const> calls) const {
  const Graph& model = session_.model();
  int64_t rows = 0;
  for (const Call* call : calls) rows += call->rows;
  TensorMap inputs;
  for (size_t i = 0; i < is_batched_.size(); ++i) {
    Tensor tensor = calls[0]->tensors[i];
    if (is_batched_[i]) {
      BRAID_ASSIGN_OR_RETURN(tensor, AllocateTensor(tensor.dtype(), WithRows(tensor, rows)));
      auto* next = static_cast<std::byte*>(tensor.data());
      for (const Call* call : calls) next = std::ranges::copy(BytesOf(call->tensors[i]), next).out;
    }
    inputs.Set(model.values[model.inputs[i]].name, std::move(tensor));
  }
  BRAID_ASSIGN_OR_RETURN(const TensorMap merged, RunWhileWanted(inputs, calls));
  int64_t first = 0;
  for (Call* call : calls) {
    const int64_t own = std::exchange(first, first + call->rows);
    if (call->allocated == nullptr && !HasRoomFor(call->outputs, merged, call->rows)) continue;
    for (const auto& [name, tensor] : merged) {
      if (call->allocated != nullptr) {
        BRAID_ASSIGN_OR_RETURN(Tensor room,
                               AllocateTensor(tensor.dtype(), WithRows(tensor, call->rows)));
        call->allocated->Set(name, std::move(room));
      }
      const int64_t row_bytes = tensor.bytes() / rows;
      std::ranges::copy(BytesOf(tensor).subspan(own * row_bytes, call->rows * row_bytes),
                        static_cast<std::byte*>(call->outputs[name].data()));
    }
    call->has_outputs = true;
  }
  return absl::OkStatus();
}

}  // namespace braid::engine
