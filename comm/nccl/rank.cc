#include "comm/nccl/rank.h"

#include <utility>

#include "engine/device/cuda/error.h"
#include "engine/device/cuda/handles.h"

namespace braid::nccl {
namespace {

using cuda::CudaEvent;

absl::Status Record(const engine::Event& event, cudaStream_t stream) {
  return cuda::Check(cudaEventRecord(CudaEvent::Of(event), stream), "cudaEventRecord");
}

absl::StatusOr<bool> HasCompleted(const engine::Event& event) {
  const cudaError_t result = cudaEventQuery(CudaEvent::Of(event));
  if (result == cudaErrorNotReady) {
    cuda::Discard(result);
    return false;
  }
  BRAID_RETURN_IF_ERROR(cuda::Check(result, "cudaEventQuery"));
  return true;
}

absl::Status Surrendered() { return absl::AbortedError("the communicator was aborted"); }

}  // namespace

absl::Status Rank::Launch(const Request& request, std::string_view label) {
  if (enqueued_ == slots_.size()) {
    Slot slot;
    BRAID_ASSIGN_OR_RETURN(slot.startable, CudaEvent::Create(device_, false));
    BRAID_ASSIGN_OR_RETURN(slot.ended, CudaEvent::Create(device_, false));
    const std::scoped_lock lock(mutex_);
    slots_.push_back(std::move(slot));
  }
  slots_[enqueued_].label = label;
  absl::Status status = Enqueue(request, slots_[enqueued_]);
  const std::scoped_lock lock(mutex_);
  if (status.ok()) ++enqueued_;
  begun_ = enqueued_;
  return status;
}

absl::Status Rank::Enqueue(const Request& request, const Slot& slot) {
  BRAID_RETURN_IF_ERROR(Record(*slot.startable, request.stream()));
  if (NeedsStaging(request.collective, share_.ranks)) {
    BRAID_RETURN_IF_ERROR(ReduceStaged(api_, share_, request, staging_,
                                       [&](GroupedCalls calls) { return SubmitGroup(calls); }));
  } else {
    BRAID_RETURN_IF_ERROR(
        SubmitGroup([&](ncclComm_t comm) { return Issue(api_, comm, share_, request); }));
  }
  return Record(*slot.ended, request.stream());
}

absl::Status Rank::SubmitGroup(GroupedCalls calls) {
  std::unique_lock lock(mutex_);
  if (comm_ == nullptr) return Surrendered();
  // After a failure in the background, a call would only complain that it came too early.
  BRAID_RETURN_IF_ERROR(api_.IsReady(comm_).status());
  begun_ = enqueued_ + 1;
  BRAID_RETURN_IF_ERROR(InGroup(api_, comm_, calls));
  for (const Pause pause;;) {
    BRAID_ASSIGN_OR_RETURN(const bool ready, api_.IsReady(comm_));
    if (ready) return absl::OkStatus();
    lock.unlock();
    pause();
    lock.lock();
    if (comm_ == nullptr) return Surrendered();
  }
}

absl::Status Rank::Advance() {
  if (ended_ == begun_) return absl::OkStatus();
  if (comm_ == nullptr) return Surrendered();
  size_t ended = ended_;
  for (; ended < enqueued_; ++ended) {
    BRAID_ASSIGN_OR_RETURN(const bool completed, HasCompleted(*slots_[ended].ended));
    if (!completed) break;
  }
  // Afterwards, in case it was a failure that ended a kernel.
  BRAID_RETURN_IF_ERROR(api_.IsReady(comm_).status());
  if (std::exchange(ended_, ended) != ended) waiting_since_.reset();
  return absl::OkStatus();
}

absl::StatusOr<bool> Rank::IsIdle() {
  const std::scoped_lock lock(mutex_);
  BRAID_RETURN_IF_ERROR(Advance());
  return ended_ == begun_;
}

std::optional<std::string_view> Rank::Stuck() {
  const std::scoped_lock lock(mutex_);
  if (ended_ == enqueued_) return std::nullopt;
  return slots_[ended_].label;
}

void Rank::Restart() {
  const std::scoped_lock lock(mutex_);
  ended_ = enqueued_ = begun_ = 0;
  waiting_since_.reset();
}

bool Rank::IsAtRest() {
  const std::scoped_lock lock(mutex_);
  return ended_ == begun_;
}

absl::StatusOr<engine::Timeout> Rank::Waited() {
  // Before looking, so that a look that is slow does not count as waiting.
  const Clock::time_point now = Clock::now();
  const std::scoped_lock lock(mutex_);
  BRAID_RETURN_IF_ERROR(Advance());
  if (ended_ == begun_) return engine::Timeout::zero();
  if (waiting_since_.has_value()) return now - *waiting_since_;
  BRAID_ASSIGN_OR_RETURN(const bool startable, HasCompleted(*slots_[ended_].startable));
  if (startable) waiting_since_ = Clock::now();
  return engine::Timeout::zero();
}

Handle Rank::Surrender() {
  const std::scoped_lock lock(mutex_);
  // A last look, so that an error names no collective that had ended.
  Advance().IgnoreError();
  return {device_, std::exchange(comm_, nullptr)};
}

}  // namespace braid::nccl
