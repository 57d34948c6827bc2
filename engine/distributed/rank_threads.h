#ifndef BRAID_ENGINE_DISTRIBUTED_RANK_THREADS_H_
#define BRAID_ENGINE_DISTRIBUTED_RANK_THREADS_H_

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/core/status.h"

namespace braid::engine {

// A thread for each rank of this process, since ranks wait for one another. The first is the
// caller's. One thread at a time may call it.
class RankThreads {
 public:
  using Job = absl::FunctionRef<absl::Status(size_t member)>;

  static absl::StatusOr<std::unique_ptr<RankThreads>> Create(size_t members);
  ~RankThreads();

  // Returns when all have done the job. The statuses are valid until the next call.
  std::span<const absl::Status> Run(Job job);

 private:
  explicit RankThreads(size_t members) : statuses_(members) {}
  void Serve(size_t member);

  std::mutex mutex_;
  std::condition_variable started_;
  std::condition_variable finished_;
  const Job* job_ = nullptr;  // Null tells the threads to end.
  int64_t round_ = 0;
  size_t busy_ = 0;
  std::vector<absl::Status> statuses_;
  std::vector<std::thread> threads_;
};

inline absl::Status FirstFailure(std::span<const absl::Status> statuses) {
  for (const absl::Status& status : statuses) BRAID_RETURN_IF_ERROR(status);
  return absl::OkStatus();
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_DISTRIBUTED_RANK_THREADS_H_
