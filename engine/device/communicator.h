// What a transport implements. The engine names none: //comm:transports bundles them.

#ifndef BRAID_ENGINE_DEVICE_COMMUNICATOR_H_
#define BRAID_ENGINE_DEVICE_COMMUNICATOR_H_

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/core/collective.h"
#include "engine/device/device.h"

namespace braid::engine {

// How long one wait for other ranks may go on with no sign of progress.
using Timeout = std::chrono::duration<double>;

// One rank's end of a group. All ranks issue their collectives in one order, and a Send may last
// until its Recv is issued. A wait gives its core away, and ends with kDeadlineExceeded at the
// timeout. Any failure aborts the group, for good. Destruction never hangs, whatever peers do.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual Share share() const = 0;
  // Whether Launch takes host memory and returns when it is done, as a CPU kernel does. Otherwise
  // it takes its GPU's memory and only enqueues on `context`.
  virtual bool on_host() const = 0;

  // One thread at a time may call this and Await, and a warm call allocates nothing. `count` is
  // above 0, and 16-bit integers and bools are never reduced. The pointers are aligned to their
  // elements; one that the rank has no use for may be null. They do not overlap, but may be equal
  // for AllReduce and Broadcast. All ranks get the same bits, and the same ones every time. 16-bit
  // floats are summed in float32, a NaN wins min and max, and a mean of integers cannot overflow
  // and rounds toward zero. The caller adds `label` to an error that this returns.
  virtual absl::Status Launch(Context& context, const Collective& collective, const std::byte* in,
                              std::byte* out, std::string_view label) = 0;

  // Returns once all that Launch enqueued has completed, or else once the group is aborted and the
  // streams can drain. The error then begins with the `label` that was stuck, which lives until
  // now.
  virtual absl::Status Await() { return absl::OkStatus(); }

  // These surround a run's Launch and Await calls, and the draining of its streams. They are for
  // the first rank of each process, and every process must call them. BeginRun waits until no other
  // group is using the same devices, or until `still_wanted` fails. Only its success needs EndRun.
  virtual absl::Status BeginRun(absl::FunctionRef<absl::Status()> /*still_wanted*/) {
    return absl::OkStatus();
  }
  virtual void EndRun() {}

  // From any thread. Waits on this rank end at once, and on the others as soon as they can know.
  virtual void Abort(const absl::Status& why) = 0;
};

using Communicators = std::vector<std::unique_ptr<Communicator>>;

// The processes that run a graph together, with one rank each. Waits and failures are as for a
// Communicator. One thread at a time may call it, and no collective may be under way.
class World {
 public:
  virtual ~World() = default;

  virtual Share share() const = 0;
  // Among the processes on this machine.
  virtual Share local_share() const = 0;

  // Gives `mine` to every rank, and theirs to this one. With `all` used before, a message of up to
  // 64 bytes allocates nothing.
  virtual absl::Status Exchange(std::string_view mine, std::vector<std::string>& all) = 0;

  // Collectives on host memory. Aborting it fails Exchange too, and the other way round.
  virtual Communicator& communicator() = 0;
};

struct Transports {
  // Between threads of this process, on host memory. By rank.
  std::function<absl::StatusOr<Communicators>(int ranks, Timeout)> local;

  // The processes of `mpi_communicator`, which points to an MPI_Comm, or else those that a launcher
  // started. All of them must call it. With neither the result is null, and MPI is not loaded.
  std::function<absl::StatusOr<std::unique_ptr<World>>(const void* mpi_communicator, Timeout)> join;

  // One for each of this process's GPUs: all the ranks, or with a `world` its own. Both outlive the
  // result. Where the library is missing or two ranks share a GPU, every rank gets kUnavailable and
  // the world stays usable.
  std::function<absl::StatusOr<Communicators>(std::span<Device* const> gpus, World* world, Timeout)>
      gpu;
};

Transports LinkedTransports();

}  // namespace braid::engine

#endif  // BRAID_ENGINE_DEVICE_COMMUNICATOR_H_
