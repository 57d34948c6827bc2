// A collective has two meetings. Until the first, no rank touches another's buffers, so any may
// give up. After it none may: each does its part, which waits for nothing, and stays for the
// second. So no buffer is in use once its owner has returned, whatever failed.

#include "comm/local/local.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstring>
#include <mutex>

#include "absl/strings/str_join.h"
#include "comm/host/reduce.h"
#include "comm/host/signature.h"

namespace braid::engine {
namespace {

using Clock = std::chrono::steady_clock;

// About what it costs to sleep and be woken.
constexpr std::chrono::microseconds kSpin(30);
// A reduced piece is handed to the peers while it is still in the cache.
constexpr int64_t kPieceBytes = 64 << 10;

struct alignas(64) Seat {
  // Set while the rank waits for the first meeting.
  const Collective* waiting = nullptr;
  bool left = false;
  // Peers read these without the lock, between the meetings.
  const std::byte* in = nullptr;
  std::byte* out = nullptr;
  std::atomic<bool> started = false;
  std::atomic<int> unfinished = 0;  // The ranks that may still touch this one's buffers.
};

struct Group {
  explicit Group(int ranks) : seats(ranks) {}

  std::mutex mutex;
  std::condition_variable changed;
  std::vector<Seat> seats;
  absl::Status failure;
  int aborted_by = -1;  // If the failure is one rank's own.
};

bool Involves(const Collective& collective, int rank, int other) {
  return !collective.is_pairwise() || other == rank || other == collective.peer;
}

template <class Ready>
bool Spin(const Ready& ready) {
  const Clock::time_point end = Clock::now() + kSpin;
  while (!ready()) {
    if (Clock::now() > end) return false;
  }
  return true;
}

void Copy(std::byte* to, const std::byte* from, int64_t bytes) {
  if (bytes > 0 && to != from) std::memcpy(to, from, bytes);
}

class LocalCommunicator final : public Communicator {
 public:
  LocalCommunicator(std::shared_ptr<Group> group, Share share, Timeout timeout)
      : group_(std::move(group)),
        seats_(group_->seats),
        share_(share),
        // A longer one would overflow the clock.
        timeout_(std::min<Timeout>(timeout, std::chrono::years(100))),
        sources_(share.ranks) {}

  ~LocalCommunicator() override {
    const std::lock_guard lock(group_->mutex);
    seats_[share_.rank].left = true;
    group_->changed.notify_all();
  }

  Share share() const override { return share_; }
  bool on_host() const override { return true; }

  absl::Status Launch(Context& /*context*/, const Collective& collective, const std::byte* in,
                      std::byte* out, std::string_view /*label*/) override {
    if (absl::Status status = host::CheckCollective(collective, share_); !status.ok()) {
      Abort(status);
      return status;
    }
    BRAID_RETURN_IF_ERROR(Start(collective, in, out));
    Work(collective, in, out);
    Finish(collective);
    return absl::OkStatus();
  }

  void Abort(const absl::Status& why) override {
    const std::lock_guard lock(group_->mutex);
    if (group_->failure.ok()) group_->aborted_by = share_.rank;
    Fail(why.ok() ? absl::AbortedError("aborted") : why).IgnoreError();
  }

 private:
  // With the lock. The group keeps its first failure.
  absl::Status Fail(const absl::Status& why) {
    group_->failure.Update(why);
    group_->changed.notify_all();
    return Failure();
  }

  absl::Status Failure() const {
    const int by = group_->aborted_by;
    return by < 0 || by == share_.rank ? group_->failure
                                       : Annotate(absl::StrCat("rank ", by), group_->failure);
  }

  // With the lock. Whether `other` waits in a collective that needs this rank.
  bool WaitsForMe(int other) const {
    const Collective* theirs = seats_[other].waiting;
    return theirs != nullptr && Involves(*theirs, other, share_.rank);
  }

  absl::Status Start(const Collective& collective, const std::byte* in, std::byte* out) {
    std::unique_lock lock(group_->mutex);
    if (!group_->failure.ok()) return Failure();
    int members = 0;
    int present = 1;
    for (int other = 0; other < share_.ranks; ++other) {
      if (!Involves(collective, share_.rank, other)) continue;
      ++members;
      if (!WaitsForMe(other)) continue;
      ++present;
      const absl::Status match =
          host::CheckMatch(share_.rank, host::Signature::Of(collective), other,
                           host::Signature::Of(*seats_[other].waiting));
      if (!match.ok()) return Fail(match);
    }
    Seat& mine = seats_[share_.rank];
    mine.in = in;
    mine.out = out;
    if (present == members) {
      Release(collective, members);
      return absl::OkStatus();
    }
    mine.waiting = &collective;
    mine.started = false;
    lock.unlock();
    if (Spin([&] { return mine.started.load(); })) return absl::OkStatus();
    return Sleep(collective);
  }

  // With the lock. A spinning rank sets to work at once, so all counts come first.
  void Release(const Collective& collective, int members) {
    for (int other = 0; other < share_.ranks; ++other) {
      if (!Involves(collective, share_.rank, other)) continue;
      seats_[other].waiting = nullptr;
      seats_[other].unfinished = members;
    }
    for (int other = 0; other < share_.ranks; ++other) {
      if (Involves(collective, share_.rank, other)) seats_[other].started = true;
    }
    group_->changed.notify_all();
  }

  absl::Status Sleep(const Collective& collective) {
    Seat& mine = seats_[share_.rank];
    const auto gone = [&] {
      for (int other = 0; other < share_.ranks; ++other) {
        if (seats_[other].left && Involves(collective, share_.rank, other)) return other;
      }
      return -1;
    };
    std::unique_lock lock(group_->mutex);
    group_->changed.wait_for(lock, timeout_,
                             [&] { return mine.started || !group_->failure.ok() || gone() >= 0; });
    if (mine.started) return absl::OkStatus();
    std::vector<int> missing;
    for (int other = 0; other < share_.ranks; ++other) {
      if (Involves(collective, share_.rank, other) && !WaitsForMe(other)) missing.push_back(other);
    }
    mine.waiting = nullptr;
    if (gone() >= 0)
      return Fail(absl::UnavailableError(absl::StrCat("rank ", gone(), " has left")));
    return Fail(absl::DeadlineExceededError(absl::StrCat("timed out after ", timeout_.count(),
                                                         " s waiting for rank ",
                                                         absl::StrJoin(missing, ", "))));
  }

  void Work(const Collective& collective, const std::byte* in, std::byte* out) {
    const int64_t element = DTypeSize(collective.dtype);
    const int64_t bytes = collective.count * element;
    switch (collective.kind) {
      case Collective::kAllReduce:
        return AllReduce(collective, out);
      case Collective::kReduceScatter:
        return ReduceAt(collective, share_.rank * bytes, out, collective.count);
      case Collective::kAllGather:
        for (int other = 0; other < share_.ranks; ++other) {
          Copy(out, seats_[other].in, collective.counts[other] * element);
          out += collective.counts[other] * element;
        }
        return;
      case Collective::kAllToAll:
        for (int other = 0; other < share_.ranks; ++other) {
          Copy(out + other * bytes, seats_[other].in + share_.rank * bytes, bytes);
        }
        return;
      case Collective::kBroadcast:
      case Collective::kRecv:
        if (out == nullptr) return;
        return Copy(out, collective.peer == share_.rank ? in : seats_[collective.peer].in, bytes);
      case Collective::kSend:
        return;
    }
  }

  // Only this rank touches its slice of anyone's buffers, which makes it safe in place.
  void AllReduce(const Collective& collective, std::byte* out) {
    const int64_t element = DTypeSize(collective.dtype);
    const host::Slice slice = host::SliceOf(collective.count, share_);
    for (int64_t done = 0; done < slice.count; done += kPieceBytes / element) {
      const int64_t count = std::min(kPieceBytes / element, slice.count - done);
      const int64_t offset = (slice.begin + done) * element;
      ReduceAt(collective, offset, out + offset, count);
      for (const Seat& seat : seats_) Copy(seat.out + offset, out + offset, count * element);
    }
  }

  void ReduceAt(const Collective& collective, int64_t offset, std::byte* out, int64_t count) {
    for (int other = 0; other < share_.ranks; ++other) sources_[other] = seats_[other].in + offset;
    host::Reduce(collective.dtype, collective.reduction, sources_, out, count);
  }

  void Finish(const Collective& collective) {
    {
      const std::lock_guard lock(group_->mutex);
      for (int other = 0; other < share_.ranks; ++other) {
        if (Involves(collective, share_.rank, other)) --seats_[other].unfinished;
      }
    }
    const auto finished = [&] { return seats_[share_.rank].unfinished == 0; };
    if (finished()) return group_->changed.notify_all();
    if (Spin(finished)) return;
    std::unique_lock lock(group_->mutex);
    group_->changed.wait(lock, finished);
  }

  const std::shared_ptr<Group> group_;
  const std::span<Seat> seats_;
  const Share share_;
  const Timeout timeout_;
  std::vector<const std::byte*> sources_;
};

}  // namespace

absl::StatusOr<Communicators> CreateLocalGroup(int ranks, Timeout timeout) {
  if (ranks < 1) return Invalid("a group needs at least one rank, not ", ranks);
  const auto group = std::make_shared<Group>(ranks);
  Communicators communicators;
  for (int rank = 0; rank < ranks; ++rank) {
    communicators.push_back(
        std::make_unique<LocalCommunicator>(group, Share{rank, ranks}, timeout));
  }
  return communicators;
}

}  // namespace braid::engine
