#include "comm/nccl/group.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "comm/nccl/pause.h"
#include "comm/nccl/rank.h"
#include "engine/device/cuda/cuda_device.h"

namespace braid::nccl {
namespace {

using engine::Collective;
using engine::Timeout;

// The ranks of this process, which fail together. A thread watches them and does the aborting,
// because a rank's own may be held in any CUDA call behind a collective that will never end.
class Group {
 public:
  Group(const NcclApi& api, const std::vector<Handle>& handles, std::vector<Staging> stagings,
        Turn turn, engine::Share first, Timeout timeout)
      : api_(api),
        timeout_(timeout),
        turn_(std::move(turn)),
        gone_(handles.size()),
        begun_(handles.size(), std::vector<int64_t>(handles.size())) {
    for (size_t i = 0; i < handles.size(); ++i) {
      ranks_.emplace_back(api, handles[i], first, std::move(stagings[i]));
      ++first.rank;
    }
    watchdog_ = std::thread([this] { Watch(); });
  }

  ~Group() {
    {
      const std::scoped_lock lock(mutex_);
      closing_ = true;
    }
    changed_.notify_all();
    watchdog_.join();
  }

  Rank& rank(int index) { return ranks_[index]; }
  Turn& turn() { return turn_; }

  // Counts a collective, unless the group has failed.
  absl::Status Begin(int index, const Collective& collective) {
    const std::scoped_lock lock(mutex_);
    for (int other = 0; other < std::ssize(ranks_); ++other) {
      if (!collective.is_pairwise() || collective.peer == ranks_[other].share().rank) {
        ++begun_[index][other];
      }
    }
    return failure_;
  }

  void Leave(int index) {
    const std::scoped_lock lock(mutex_);
    gone_[index] = true;
  }

  void Fail(const absl::Status& why) {
    const std::scoped_lock lock(mutex_);
    failure_.Update(why);
    changed_.notify_all();
  }

  // The group's first failure, once its streams can drain.
  absl::Status FailAndWait(const absl::Status& why) {
    Fail(why);
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return released_; });
    return failure_;
  }

 private:
  void Watch() {
    const Timeout period = std::clamp(timeout_ / 32, Timeout(1e-3), Timeout(20e-3));
    std::unique_lock lock(mutex_);
    while (!changed_.wait_for(lock, period, [&] { return closing_ || !failure_.ok(); })) {
      failure_.Update(FindDeserter());
      lock.unlock();
      absl::Status status;
      for (Rank& rank : ranks_) status.Update(Inspect(rank));
      lock.lock();
      failure_.Update(status);
    }
    const bool failed = !failure_.ok();
    lock.unlock();

    std::vector<Handle> handles;
    for (Rank& rank : ranks_) {
      const cuda::DeviceScope scope(rank.device());
      handles.push_back(rank.Surrender());
    }
    failed ? AbortAll(api_, handles) : CloseAll(api_, handles, timeout_);

    lock.lock();
    released_ = true;
    changed_.notify_all();
  }

  // Needs the mutex.
  absl::Status FindDeserter() const {
    for (size_t gone = 0; gone < ranks_.size(); ++gone) {
      for (size_t other = 0; gone_[gone] && other < ranks_.size(); ++other) {
        if (begun_[other][gone] <= begun_[gone][other]) continue;
        return absl::UnavailableError(
            absl::StrCat("rank ", ranks_[gone].share().rank, " has left the group"));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Inspect(Rank& rank) const {
    if (rank.IsAtRest()) return absl::OkStatus();
    const cuda::DeviceScope scope(rank.device());
    BRAID_RETURN_IF_ERROR(scope.status());
    BRAID_ASSIGN_OR_RETURN(const Timeout waited, rank.Waited());
    if (waited <= timeout_) return absl::OkStatus();
    return absl::DeadlineExceededError(absl::StrCat("timed out: rank ", rank.share().rank,
                                                    " waited ", timeout_.count(),
                                                    " s for another rank"));
  }

  const NcclApi api_;
  const Timeout timeout_;
  Turn turn_;
  std::deque<Rank> ranks_;

  std::mutex mutex_;
  std::condition_variable changed_;
  absl::Status failure_;
  bool closing_ = false;
  bool released_ = false;
  std::vector<bool> gone_;
  // [i][j] counts the collectives that rank i has begun and rank j has a part in.
  std::vector<std::vector<int64_t>> begun_;
  std::thread watchdog_;
};

class NcclCommunicator final : public engine::Communicator {
 public:
  NcclCommunicator(std::shared_ptr<Group> group, int index)
      : group_(std::move(group)), index_(index), rank_(group_->rank(index)) {}

  ~NcclCommunicator() override {
    const cuda::DeviceScope scope(rank_.device());
    if (!rank_.IsIdle().value_or(false)) {
      group_
          ->FailAndWait(absl::UnavailableError(
              absl::StrCat("rank ", share().rank, " has left the group during a collective")))
          .IgnoreError();
    }
    group_->Leave(index_);
  }

  engine::Share share() const override { return rank_.share(); }
  bool on_host() const override { return false; }

  absl::Status Launch(engine::Context& context, const Collective& collective, const std::byte* in,
                      std::byte* out, std::string_view label) override {
    const cuda::DeviceScope scope(rank_.device());
    absl::Status status = group_->Begin(index_, collective);
    status.Update(scope.status());
    if (status.ok()) {
      status = rank_.Launch({collective, in, out, context}, label);
    }
    if (status.ok()) return status;
    status = group_->FailAndWait(status);
    const std::optional<std::string_view> stuck = rank_.Stuck();
    return stuck.has_value() ? engine::Annotate(absl::StrCat("behind ", *stuck), status) : status;
  }

  absl::Status Await() override {
    const cuda::DeviceScope scope(rank_.device());
    absl::Status status = scope.status();
    for (const Pause pause; status.ok(); pause()) {
      const absl::StatusOr<bool> idle = rank_.IsIdle();
      status = idle.status();
      if (idle.value_or(false)) break;
    }
    if (!status.ok()) {
      status = group_->FailAndWait(status);
      if (const auto stuck = rank_.Stuck()) status = engine::Annotate(*stuck, status);
    }
    rank_.Restart();
    return status;
  }

  absl::Status BeginRun(absl::FunctionRef<absl::Status()> still_wanted) override {
    return group_->turn().Begin(still_wanted);
  }
  void EndRun() override { group_->turn().End(); }

  void Abort(const absl::Status& why) override {
    group_->Fail(why.ok() ? absl::AbortedError("the group was aborted") : why);
  }

 private:
  const std::shared_ptr<Group> group_;
  const int index_;
  Rank& rank_;
};

}  // namespace

engine::Communicators MakeGroup(const NcclApi& api, const std::vector<Handle>& handles,
                                std::vector<Staging> stagings, Turn turn, engine::Share first,
                                Timeout timeout) {
  const auto group =
      std::make_shared<Group>(api, handles, std::move(stagings), std::move(turn), first, timeout);
  engine::Communicators ends;
  for (int index = 0; index < std::ssize(handles); ++index) {
    ends.push_back(std::make_unique<NcclCommunicator>(group, index));
  }
  return ends;
}

}  // namespace braid::nccl
