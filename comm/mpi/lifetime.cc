#include "comm/mpi/lifetime.h"

#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

namespace braid::mpi {
namespace {

using Clock = std::chrono::steady_clock;

// MPI_Init_thread and MPI_Finalize have work of their own, besides waiting for the other ranks.
constexpr Seconds kOwnWork(10);
// A launcher kills every rank once one exits without finalizing. This lets the others report first.
constexpr Seconds kGrace(3);

// MPI_Init_thread and MPI_Finalize may block for ever and belong on one thread, so they get their
// own, which others can give up on.
struct Owner {
  enum Stage { kUnused, kStarting, kRunning, kStopping, kStopped };

  void Set(Stage next) {
    const std::lock_guard lock(mutex);
    stage = next;
    changed.notify_all();
  }

  const pid_t process = getpid();
  std::mutex mutex;
  std::condition_variable changed;
  Stage stage = kUnused;
  int code = MPI_SUCCESS;
  bool failed = false;
  bool exiting = false;
  Seconds timeout{0};  // The longest of any group.
  MPI_Comm at_exit = MPI_COMM_NULL;
};

// MPI belongs to the process. This is never destroyed, because its thread may never end.
Owner& TheOwner() {
  static Owner& owner = *new Owner;
  return owner;
}

void Finalize(int status, void* /*unused*/);

void OwnMpi(Owner& owner) {
  int level = 0;
  owner.code = MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
  if (owner.code == MPI_SUCCESS) {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    owner.code = MPI_Comm_dup(MPI_COMM_WORLD, &owner.at_exit);
  }
  if (owner.code != MPI_SUCCESS) return owner.Set(Owner::kStopped);
  // Again, so that it runs before the exit handlers that MPI has just registered. MPICH takes leave
  // of the launcher in one, but only if it is finalized by then; otherwise the other ranks are
  // killed.
  on_exit(Finalize, nullptr);
  owner.Set(Owner::kRunning);
  {
    std::unique_lock lock(owner.mutex);
    owner.changed.wait(lock, [&] { return owner.stage == Owner::kStopping; });
  }
  MPI_Comm_free(&owner.at_exit);
  MPI_Finalize();
  owner.Set(Owner::kStopped);
}

// MPICH removes its shared memory only when it is finalized, and the rest would last until a
// reboot.
void UnlinkSharedMemory() {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    const size_t path = line.find("/dev/shm/mpich_shm_");
    if (path != std::string::npos) std::remove(line.c_str() + path);
  }
}

// Libraries are unloaded after this, which a thread inside MPI would not survive.
[[noreturn]] void ExitNow(int status) {
  UnlinkSharedMemory();
  std::cout.flush();
  std::fflush(nullptr);
  std::_Exit(status);
}

void Finalize(int status, void* /*unused*/) {
  Owner& owner = TheOwner();
  // A child of fork() inherits this handler, but neither the rank nor its thread.
  if (owner.process != getpid()) return;
  std::unique_lock lock(owner.mutex);
  if (owner.stage == Owner::kStarting) ExitNow(status);
  if (std::exchange(owner.exiting, true)) return;
  int finalized = 0;
  MPI_Finalized(&finalized);
  if (owner.stage != Owner::kRunning || finalized != 0) return;

  const bool failed = owner.failed || status != 0;
  MPI_Request all_here = MPI_REQUEST_NULL;
  if (MPI_Ibarrier(owner.at_exit, &all_here) != MPI_SUCCESS ||
      Await(all_here, failed ? kGrace : owner.timeout + kOwnWork) != MPI_SUCCESS) {
    return UnlinkSharedMemory();
  }
  owner.stage = Owner::kStopping;
  owner.changed.notify_all();
  if (!owner.changed.wait_for(lock, kOwnWork, [&] { return owner.stage == Owner::kStopped; })) {
    ExitNow(status);
  }
}

}  // namespace

int Await(MPI_Request& request, Seconds limit) {
  const Clock::time_point start = Clock::now();
  while (true) {
    const Seconds waited = Clock::now() - start;
    // A collective advances by one stage a call.
    for (int i = 0; i < 16; ++i) {
      int done = 0;
      const int code = MPI_Test(&request, &done, MPI_STATUS_IGNORE);
      if (code != MPI_SUCCESS || done != 0) return code;
    }
    if (waited > limit) return MPI_ERR_PENDING;
    std::this_thread::sleep_for(std::clamp(waited / 16, Seconds(20e-6), Seconds(4e-3)));
  }
}

int EnsureInitialized(Seconds timeout) {
  Owner& owner = TheOwner();
  std::unique_lock lock(owner.mutex);
  owner.timeout = std::max(owner.timeout, timeout);
  if (owner.stage == Owner::kUnused) {
    int initialized = 0;
    MPI_Initialized(&initialized);
    if (initialized != 0) return MPI_SUCCESS;
    owner.stage = Owner::kStarting;
    on_exit(Finalize, nullptr);
    std::thread(OwnMpi, std::ref(owner)).detach();
  }
  const bool started = owner.changed.wait_for(lock, timeout + kOwnWork,
                                              [&] { return owner.stage != Owner::kStarting; });
  return started ? owner.code : MPI_ERR_PENDING;
}

void NoteFailure() {
  Owner& owner = TheOwner();
  const std::lock_guard lock(owner.mutex);
  owner.failed = true;
}

}  // namespace braid::mpi
