#include "engine/distributed/rendezvous.h"

#include <algorithm>
#include <chrono>
#include <system_error>
#include <utility>

namespace braid::engine {
namespace {

// For refusals to reach processes that are there to take them.
constexpr std::chrono::milliseconds kLastRefusals(200);

}  // namespace

absl::StatusOr<std::unique_ptr<Rendezvous>> Rendezvous::Create(World& world, Refusal refusal) {
  std::unique_ptr<Rendezvous> made(new Rendezvous(world, refusal));
  try {
    made->thread_ = std::thread(&Rendezvous::Serve, made.get());
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(absl::StrCat("could not start a thread: ", error.what()));
  }
  return made;
}

Rendezvous::~Rendezvous() {
  if (!thread_.joinable()) return;
  std::unique_lock lock(mutex_);
  if (!changed_.wait_for(lock, kLastRefusals, [&] { return IsIdle(); })) {
    world_.communicator().Abort({why_, "its run ended early, and its session was destroyed"});
  }
  closing_ = true;
  changed_.notify_all();
  lock.unlock();
  thread_.join();
}

void Rendezvous::Skip(absl::StatusCode why, int64_t runs) {
  const std::scoped_lock lock(mutex_);
  refusals_ += runs;
  why_ = why;
  changed_.notify_all();
}

absl::Status Rendezvous::AwaitRefusals(const RunOptions& options) {
  std::unique_lock lock(mutex_);
  return WaitUnlessEnded(changed_, lock, options, [&] { return IsIdle(); });
}

absl::Status Rendezvous::Meet(std::string_view mine, std::vector<std::string>& all,
                              const RunOptions& options, absl::Status& exchanged) {
  if (!CanEndEarly(options)) {
    exchanged = Exchange(mine, all);
    return absl::OkStatus();
  }
  std::unique_lock lock(mutex_);
  arriving_ = true;
  changed_.notify_all();
  if (absl::Status status = WaitUnlessEnded(changed_, lock, options, [&] { return !arriving_; });
      !status.ok()) {
    left_ = true;
    why_ = status.code();
    return status;
  }
  exchanged = arrival_;
  lock.unlock();
  if (exchanged.ok()) exchanged = world_.Exchange(mine, all);
  return absl::OkStatus();
}

absl::Status Rendezvous::Exchange(std::string_view mine, std::vector<std::string>& all) {
  BRAID_RETURN_IF_ERROR(world_.Exchange(mine, all));
  return std::ranges::any_of(all, &std::string::empty) ? world_.Exchange(mine, all)
                                                       : absl::OkStatus();
}

void Rendezvous::Serve() {
  std::unique_lock lock(mutex_);
  const auto unlocked = [&](const auto& exchange) {
    const absl::StatusCode why = why_;
    lock.unlock();
    absl::Status status = CatchOutOfMemory([&] { return exchange(why); });
    // The world keeps its failure, for the next run to find.
    if (!status.ok()) world_.communicator().Abort(status);
    lock.lock();
    return status;
  };
  for (;;) {
    changed_.wait(lock, [&] { return closing_ || !IsIdle(); });
    if (closing_) return;
    if (arriving_) {
      arrival_ = unlocked([&](absl::StatusCode /*why*/) { return world_.Exchange("", texts_); });
      if (std::exchange(left_, false)) {
        unlocked([&](absl::StatusCode why) {
          return world_.Exchange(refusal_(why), texts_);
        }).IgnoreError();
      }
      arriving_ = false;
    } else {
      unlocked([&](absl::StatusCode why) { return Exchange(refusal_(why), texts_); }).IgnoreError();
      --refusals_;
    }
    changed_.notify_all();
  }
}

}  // namespace braid::engine
