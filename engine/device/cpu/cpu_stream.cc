#include "engine/device/cpu/cpu_stream.h"

#include <algorithm>
#include <mutex>
#include <span>
#include <utility>

namespace braid::engine {

absl::StatusOr<double> CpuEvent::MicrosecondsSince(const Event& earlier) const {
  const auto& start = static_cast<const CpuEvent&>(earlier);
  if (!timed_ || !start.timed_) return absl::InternalError("the event was not made for timing");
  return std::chrono::duration<double, std::micro>(time_ - start.time_).count();
}

absl::Status CpuStream::Launch(const Kernel& kernel, const LaunchArgs& args) {
  held_.push_back({.kernel = &kernel, .args = &args});
  return absl::OkStatus();
}

absl::Status CpuStream::Record(Event& event) {
  auto& own = static_cast<CpuEvent&>(event);
  held_.push_back({.kind = Command::kRecord, .event = &own});
  const std::scoped_lock lock(own.lock_);
  own.pending_ = true;
  return absl::OkStatus();
}

absl::Status CpuStream::Wait(Event& event) {
  auto& own = static_cast<CpuEvent&>(event);
  // A wait binds now: a record that comes later must not hold this stream up.
  const std::scoped_lock lock(own.lock_);
  if (own.pending_) held_.push_back({.kind = Command::kWait, .event = &own});
  return absl::OkStatus();
}

void CpuStream::HandOver(WorkerPool::Lender* lender) {
  std::unique_lock lock(lock_);
  lender_ = lender;
  if (busy_) {
    flushed_.insert(flushed_.end(), held_.begin(), held_.end());
    held_.clear();
    return;
  }
  // An idle stream keeps one queue for both ends, so that a single run warms it.
  running_.swap(held_);
  busy_ = true;
  lock.unlock();
  pool_.Submit(*this, lender);
}

absl::Status CpuStream::TakeStatus() {
  held_.swap(running_);
  return std::exchange(status_, absl::OkStatus());
}

void CpuStream::Run() {
  for (;;) {
    while (position_ < running_.size()) {
      const Command command = running_[position_++];
      if (command.kind == Command::kRecord) {
        Complete(*command.event);
      } else if (command.kind == Command::kWait) {
        if (ParkOn(*command.event)) return;
      } else if (!Skips(command)) {
        if (pool_.MustYield(*this)) {
          --position_;
          return Resume();
        }
        absl::Status status = command.kernel->Launch(*this, *command.args);
        if (status.ok()) continue;
        command.args->faults.Report(Fault::kLaunchFailed);
        status_.Update(std::move(status));
      }
    }
    running_.clear();
    position_ = 0;
    std::unique_lock lock(lock_);
    if (!flushed_.empty()) {
      running_.swap(flushed_);
      continue;
    }
    busy_ = false;
    WorkerPool::Lender* lender = std::exchange(lender_, nullptr);
    lock.unlock();
    if (lender != nullptr) WorkerPool::Finish(*lender);
    return;
  }
}

bool CpuStream::IsAbandoned() const {
  const auto computes = [&](const Command& command) {
    return command.kind == Command::kLaunch && !Skips(command);
  };
  return std::ranges::none_of(std::span(running_).subspan(position_), computes) &&
         std::ranges::none_of(flushed_, computes);
}

bool CpuStream::ParkOn(CpuEvent& event) {
  const std::scoped_lock lock(event.lock_);
  if (!event.pending_) return false;
  next_parked_ = std::exchange(event.parked_, this);
  return true;
}

void CpuStream::Complete(CpuEvent& event) {
  if (event.timed_) event.time_ = std::chrono::steady_clock::now();
  std::unique_lock lock(event.lock_);
  event.pending_ = false;
  CpuStream* parked = std::exchange(event.parked_, nullptr);
  lock.unlock();
  while (parked != nullptr) std::exchange(parked, parked->next_parked_)->Resume();
}

void CpuStream::Resume() {
  std::unique_lock lock(lock_);
  const WorkerPool::Lender* lender = lender_;
  lock.unlock();
  pool_.Submit(*this, lender);
}

}  // namespace braid::engine
