#ifndef BRAID_ENGINE_SESSION_RUN_MERGER_H_
#define BRAID_ENGINE_SESSION_RUN_MERGER_H_

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "engine/session/rank_session.h"

namespace braid::engine {

// Merges the runs that wait while another is under way. It has no thread: the first caller among
// them runs all their rows, and hands each its own. Any thread may call it.
class RunMerger {
 public:
  // Fails unless the model's rows are independent. The session must outlive the result.
  static absl::StatusOr<std::unique_ptr<RunMerger>> Create(RankSession& session);

  // See RankSession::Execute.
  absl::Status Execute(const TensorMap& inputs, const TensorMap& outputs, TensorMap* allocated,
                       const RunRequest& request);

 private:
  struct Call;
  // The calls that came between two batches sleep on one, so that one system call wakes them all.
  using Bell = std::atomic<int>;

  RunMerger(RankSession& session, const std::vector<int>& batched);

  bool Describe(Call& call) const;
  bool GoTogether(const Call& a, const Call& b) const;
  absl::Status Wait(Call& call, std::unique_lock<std::mutex>& lock);
  // Needs the mutex.
  void PromoteOldest();
  absl::Status Lead(Call& leader, std::unique_lock<std::mutex>& lock);
  absl::StatusOr<TensorMap> RunWhileWanted(const TensorMap& inputs,
                                           std::span<Call* const> calls) const;
  absl::Status RunMerged(std::span<Call* const> calls) const;

  RankSession& session_;
  const size_t most_;
  std::vector<bool> is_batched_;  // By input.

  std::mutex mutex_;
  std::vector<Call*> waiting_;  // The oldest first.
  std::shared_ptr<Bell> bell_;
  int leaders_ = 0;
  bool is_gathering_ = false;  // A call has been told to lead, and has yet to take its batch.
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_SESSION_RUN_MERGER_H_
