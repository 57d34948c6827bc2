#ifndef BRAID_COMM_MPI_LINKS_H_
#define BRAID_COMM_MPI_LINKS_H_

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <span>

#include "comm/host/signature.h"
#include "comm/mpi/module.h"
#include "engine/device/communicator.h"

namespace braid::mpi {

// Ordered messages of a bounded size between this rank and each other, and the group's failure.
//
// MPI cannot be made to give up a transfer, and a stopped peer may take it up at any time. So MPI
// sees only buffers of this class, which it gets to keep if it is not done with them.
//
// One thread at a time may use it, except that any may call Fail.
class Links {
 public:
  // Lanes are independent. In each, this many messages can be under way to and from each peer.
  static constexpr int kLanes = 2;
  static constexpr int kWindow = 4;

  // Message `round` of a collective. It takes the buffers of round - kWindow.
  struct Slot {
    int peer;
    int lane;
    int64_t round;
  };

  static absl::StatusOr<std::unique_ptr<Links>> Open(const BraidMpi& mpi, const void* communicator,
                                                     engine::Timeout timeout);
  ~Links();

  engine::Share share() const { return share_; }
  // The most bytes in a message. All ranks have the same, and any element's size divides it.
  int64_t capacity() const { return capacity_; }

  bool Sending(Slot slot) const;
  absl::Status Send(Slot slot, const host::Signature& signature, std::span<const std::byte> data);

  absl::Status Expect(Slot slot);
  // Of a slot that was expected. What has arrived stays until the slot is expected again.
  bool Arrived(Slot slot) const;
  const host::Signature& signature(Slot slot) const;
  const std::byte* data(Slot slot) const;

  // Bracket a collective that moves this many bytes over its busiest link. From them Wait learns
  // how fast the links are, and so how seldom it may look.
  void Begin(int64_t bytes);
  void End();

  // Returns when some message has left or arrived, and gives the core away meanwhile. Fails if the
  // group has, or at the timeout.
  absl::Status Wait();

  // Records the group's first failure and tells the peers. Returns that first one.
  absl::Status Fail(const absl::Status& why) { return Fail(why, /*tell_peers=*/true); }
  absl::Status failure();

 private:
  struct Notice;
  using Clock = std::chrono::steady_clock;

  Links(const BraidMpi& mpi, BraidMpiGroup* group, engine::Share share, engine::Timeout timeout);

  int Request(Slot slot, bool incoming) const;
  int NoticeRequest(int peer, bool incoming) const;
  std::byte* Buffer(int request) const;
  absl::StatusOr<bool> Poll();
  absl::Status ReadNotices();
  absl::Status TimedOut() const;
  absl::Status Fail(const absl::Status& why, bool tell_peers);

  const BraidMpi& mpi_;
  BraidMpiGroup* const group_;
  const engine::Share share_;
  const engine::Timeout timeout_;
  const int64_t capacity_;
  std::unique_ptr<std::byte[]> buffers_;
  std::unique_ptr<Notice[]> notices_;  // By rank. This rank's is the one that it sends.
  Clock::duration quickest_poll_ = std::chrono::seconds(1);
  Clock::time_point began_;
  int64_t bytes_ = 0;
  engine::Timeout per_byte_{0};  // Zero until it has been measured.
  Clock::duration nap_{0};

  std::mutex mutex_;
  std::condition_variable on_failure_;
  absl::Status failure_;
  std::atomic<bool> failed_ = false;
};

}  // namespace braid::mpi

#endif  // BRAID_COMM_MPI_LINKS_H_
