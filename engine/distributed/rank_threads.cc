#include "engine/distributed/rank_threads.h"

#include <system_error>

namespace braid::engine {

absl::StatusOr<std::unique_ptr<RankThreads>> RankThreads::Create(size_t members) {
  std::unique_ptr<RankThreads> threads(new RankThreads(members));
  try {
    for (size_t member = 1; member < members; ++member) {
      threads->threads_.emplace_back(&RankThreads::Serve, threads.get(), member);
    }
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(absl::StrCat("could not start a thread: ", error.what()));
  }
  return threads;
}

RankThreads::~RankThreads() {
  {
    const std::scoped_lock lock(mutex_);
    job_ = nullptr;
    ++round_;
  }
  started_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

std::span<const absl::Status> RankThreads::Run(Job job) {
  std::unique_lock lock(mutex_);
  job_ = &job;
  busy_ = threads_.size();
  ++round_;
  lock.unlock();
  started_.notify_all();
  statuses_[0] = CatchOutOfMemory([&] { return job(0); });
  lock.lock();
  finished_.wait(lock, [&] { return busy_ == 0; });
  job_ = nullptr;
  return statuses_;
}

void RankThreads::Serve(size_t member) {
  std::unique_lock lock(mutex_);
  for (int64_t done = 0;; ++done) {
    started_.wait(lock, [&] { return round_ > done; });
    const Job* job = job_;
    if (job == nullptr) return;
    lock.unlock();
    statuses_[member] = CatchOutOfMemory([&] { return (*job)(member); });
    lock.lock();
    if (--busy_ == 0) finished_.notify_one();
  }
}

}  // namespace braid::engine
