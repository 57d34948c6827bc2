#include "comm/mpi/links.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "absl/strings/str_join.h"

namespace braid::mpi {
namespace {

using engine::Timeout;
using host::Signature;
using std::chrono::microseconds;

// The table of requests holds all messages, then the incoming notices, then the outgoing ones.
constexpr int kMessagesPerRank = Links::kLanes * Links::kWindow * 2;
constexpr int kNoticeTag = Links::kLanes;

constexpr int64_t kHeaderBytes = 64;
static_assert(sizeof(Signature) <= kHeaderBytes);

// A peer on this machine usually answers within this.
constexpr microseconds kSpin(40);
// A sleep lasts a share of the wait so far, so it adds little to it. The longest keeps a stalled
// rank near 1% of a core.
constexpr int kWaitPerSleep = 8;
constexpr microseconds kShortestSleep(50);
constexpr microseconds kLongestSleep(4000);
// Waking costs some 10 us. On a slow link it pays to look only a few times while a window drains.
constexpr int kNapsPerWindow = 6;
constexpr microseconds kLongestNap(1000);
// Below this, a collective's time says little about the link's rate.
constexpr int64_t kTellingBytes = 64 << 10;
// See Poll.
constexpr int kIdlePolls = 4;
constexpr int kMostPolls = 256;

// Small enough for a window to stay in the cache, and for many ranks' to fit in 32 MiB.
int64_t CapacityFor(int ranks) {
  return std::clamp<int64_t>(std::bit_floor((uint64_t{32} << 20) / (kMessagesPerRank * ranks)),
                             16 << 10, 256 << 10);
}

absl::Status ToStatus(const BraidMpi& mpi, BraidMpiResult result) {
  if (result == kBraidMpiOk) return absl::OkStatus();
  return result == kBraidMpiUnusable ? absl::FailedPreconditionError(mpi.error())
                                     : absl::UnavailableError(mpi.error());
}

}  // namespace

// Why a rank gave up. It is short, so that MPI sends it without waiting for the receiver.
struct Links::Notice {
  int32_t code = 0;
  char message[1020] = "";
};

absl::StatusOr<std::unique_ptr<Links>> Links::Open(const BraidMpi& mpi, const void* communicator,
                                                   Timeout timeout) {
  // A longer one would overflow the clock.
  timeout = std::min<Timeout>(timeout, std::chrono::years(100));
  BraidMpiGroup* group = nullptr;
  engine::Share share;
  const BraidMpiResult result = mpi.open(communicator, timeout.count(), kMessagesPerRank + 2,
                                         &group, &share.rank, &share.ranks);
  if (result == kBraidMpiTimedOut) {
    return absl::DeadlineExceededError(absl::StrCat(
        "timed out after ", timeout.count(), " s waiting for all ranks to join, in ", mpi.error()));
  }
  BRAID_RETURN_IF_ERROR(ToStatus(mpi, result));
  std::unique_ptr<Links> links(new Links(mpi, group, share, timeout));
  for (int peer = 0; peer < share.ranks; ++peer) {
    if (peer == share.rank) continue;
    BRAID_RETURN_IF_ERROR(
        ToStatus(mpi, mpi.receive(group, links->NoticeRequest(peer, /*incoming=*/true),
                                  &links->notices_[peer], sizeof(Notice), peer, kNoticeTag)));
  }
  return links;
}

Links::Links(const BraidMpi& mpi, BraidMpiGroup* group, engine::Share share, Timeout timeout)
    : mpi_(mpi),
      group_(group),
      share_(share),
      timeout_(timeout),
      capacity_(CapacityFor(share.ranks)),
      buffers_(std::make_unique_for_overwrite<std::byte[]>(
          kMessagesPerRank * share.ranks * (kHeaderBytes + capacity_) + kHeaderBytes)),
      notices_(std::make_unique<Notice[]>(share.ranks)) {}

Links::~Links() {
  if (mpi_.close(group_, failed_)) return;
  std::ignore = buffers_.release();
  std::ignore = notices_.release();
}

int Links::Request(Slot slot, bool incoming) const {
  return ((slot.peer * kLanes + slot.lane) * 2 + incoming) * kWindow + slot.round % kWindow;
}

int Links::NoticeRequest(int peer, bool incoming) const {
  return (kMessagesPerRank + !incoming) * share_.ranks + peer;
}

std::byte* Links::Buffer(int request) const {
  const size_t to_cache_line = -reinterpret_cast<uintptr_t>(buffers_.get()) % kHeaderBytes;
  return buffers_.get() + to_cache_line + request * (kHeaderBytes + capacity_);
}

bool Links::Sending(Slot slot) const { return mpi_.pending(group_, Request(slot, false)); }

absl::Status Links::Send(Slot slot, const Signature& signature, std::span<const std::byte> data) {
  const int request = Request(slot, false);
  std::byte* buffer = Buffer(request);
  std::memset(buffer, 0, kHeaderBytes);
  std::memcpy(buffer, &signature, sizeof signature);
  std::ranges::copy(data, buffer + kHeaderBytes);
  return ToStatus(
      mpi_, mpi_.send(group_, request, buffer, kHeaderBytes + data.size(), slot.peer, slot.lane));
}

absl::Status Links::Expect(Slot slot) {
  const int request = Request(slot, true);
  return ToStatus(mpi_, mpi_.receive(group_, request, Buffer(request), kHeaderBytes + capacity_,
                                     slot.peer, slot.lane));
}

bool Links::Arrived(Slot slot) const { return !mpi_.pending(group_, Request(slot, true)); }

const Signature& Links::signature(Slot slot) const {
  return *reinterpret_cast<const Signature*>(Buffer(Request(slot, true)));
}

const std::byte* Links::data(Slot slot) const { return Buffer(Request(slot, true)) + kHeaderBytes; }

// Over a socket, one call moves only a few kilobytes of a message, and MPI does not say whether it
// moved any. But such a call takes longer than an idle one. So this goes on until several in a row
// were quick: the socket is then drained and refilled, and the kernel keeps the link busy while
// this thread sleeps.
absl::StatusOr<bool> Links::Poll() {
  Clock::time_point before = Clock::now();
  for (int polls = 0, idle = 0; idle < kIdlePolls && polls < kMostPolls; ++polls) {
    int ended = 0;
    BRAID_RETURN_IF_ERROR(
        ToStatus(mpi_, mpi_.poll(group_, 0, (kMessagesPerRank + 1) * share_.ranks, &ended)));
    if (ended > 0) return true;
    const Clock::time_point after = Clock::now();
    quickest_poll_ = std::min(quickest_poll_, after - before);
    idle = after - before < 2 * quickest_poll_ + std::chrono::nanoseconds(500) ? idle + 1 : 0;
    before = after;
  }
  return false;
}

void Links::Begin(int64_t bytes) {
  began_ = Clock::now();
  bytes_ = bytes;
  const Timeout window = per_byte_ * std::min(bytes, kWindow * capacity_);
  nap_ = std::chrono::duration_cast<Clock::duration>(
      std::min<Timeout>(window / kNapsPerWindow, kLongestNap));
}

// A late peer makes a link look slower than it is, and nothing makes it look faster.
void Links::End() {
  if (bytes_ < kTellingBytes) return;
  const Timeout measured = Timeout(Clock::now() - began_) / bytes_;
  per_byte_ = per_byte_.count() > 0 ? std::min(measured, 1.25 * per_byte_) : measured;
}

absl::Status Links::Wait() {
  const Clock::time_point start = Clock::now();
  while (!failed_) {
    // Read before polling, so that a rank that was itself held up does not blame the others.
    const Clock::duration waited = Clock::now() - start;
    BRAID_ASSIGN_OR_RETURN(const bool moved, Poll());
    if (moved) return absl::OkStatus();
    // Only now, so that a collective that can still finish does.
    BRAID_RETURN_IF_ERROR(ReadNotices());
    if (waited > timeout_) return TimedOut();
    if (waited < kSpin && nap_ < 2 * kShortestSleep) continue;
    std::unique_lock lock(mutex_);
    const Clock::duration sleep = std::max(nap_, waited / kWaitPerSleep);
    on_failure_.wait_for(lock, std::clamp<Clock::duration>(sleep, kShortestSleep, kLongestSleep),
                         [&] { return failed_.load(); });
  }
  return failure();
}

absl::Status Links::ReadNotices() {
  for (int peer = 0; peer < share_.ranks; ++peer) {
    if (peer == share_.rank || mpi_.pending(group_, NoticeRequest(peer, true))) continue;
    const Notice& notice = notices_[peer];
    return Fail(absl::Status(static_cast<absl::StatusCode>(notice.code),
                             absl::StrCat("rank ", peer, ": ", notice.message)),
                /*tell_peers=*/false);
  }
  return absl::OkStatus();
}

// A rank that is stuck on another stops sending too, but only in the later lane.
absl::Status Links::TimedOut() const {
  std::vector<int> silent;
  for (int lane = 0; lane < kLanes && silent.empty(); ++lane) {
    for (int peer = 0; peer < share_.ranks; ++peer) {
      bool waiting = false;
      for (int round = 0; round < kWindow; ++round) {
        waiting = waiting || Sending({peer, lane, round}) || !Arrived({peer, lane, round});
      }
      if (waiting) silent.push_back(peer);
    }
  }
  return absl::DeadlineExceededError(absl::StrCat(
      "timed out after ", timeout_.count(), " s waiting for rank ", absl::StrJoin(silent, ", ")));
}

absl::Status Links::failure() {
  if (!failed_) return absl::OkStatus();
  const std::lock_guard lock(mutex_);
  return failure_;
}

absl::Status Links::Fail(const absl::Status& why, bool tell_peers) {
  const std::lock_guard lock(mutex_);
  if (failed_) return failure_;
  failure_ = why.ok() ? absl::AbortedError("aborted") : why;
  failed_ = true;
  on_failure_.notify_all();
  if (!tell_peers) return failure_;

  Notice& notice = notices_[share_.rank];
  notice.code = failure_.raw_code();
  failure_.message().copy(notice.message, sizeof notice.message - 1);
  // A peer that this does not reach times out.
  for (int peer = 0; peer < share_.ranks; ++peer) {
    if (peer == share_.rank) continue;
    mpi_.send(group_, NoticeRequest(peer, false), &notice, sizeof notice, peer, kNoticeTag);
  }
  for (int polls = 0, ended = 0; polls < kMostPolls; ++polls) {
    mpi_.poll(group_, NoticeRequest(0, false), share_.ranks, &ended);
  }
  return failure_;
}

}  // namespace braid::mpi
