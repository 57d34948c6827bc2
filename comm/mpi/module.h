// The C interface of an MPI module. It names no MPI type, so the module alone is built for each
// implementation.

#ifndef BRAID_COMM_MPI_MODULE_H_
#define BRAID_COMM_MPI_MODULE_H_

extern "C" {

// A private duplicate of a communicator, and a table of requests that callers address by index.
struct BraidMpiGroup;

enum BraidMpiResult { kBraidMpiOk, kBraidMpiFailed, kBraidMpiTimedOut, kBraidMpiUnusable };

// Only `open` and `close` wait, and not for long after `timeout`. Threads may use one group at
// once if they use different requests.
struct BraidMpi {
  int version;

  // Why this thread's last call failed.
  const char* (*error)();

  // Duplicates the MPI_Comm at that address. With null it takes MPI_COMM_WORLD, and initializes MPI
  // if nothing has, in which case MPI is finalized at exit.
  BraidMpiResult (*open)(const void* communicator, double timeout_seconds, int requests_per_rank,
                         BraidMpiGroup** group, int* rank, int* ranks);
  // Cancels the receives. Returns whether MPI has let go of every buffer: if not, they must never
  // be freed. After a failure messages may still be under way, so the duplicate is kept for good.
  bool (*close)(BraidMpiGroup* group, bool failed);

  BraidMpiResult (*send)(BraidMpiGroup* group, int request, const void* data, int bytes, int peer,
                         int tag);
  BraidMpiResult (*receive)(BraidMpiGroup* group, int request, void* data, int bytes, int peer,
                            int tag);
  // Lets MPI make progress, and counts those of `count` requests from `first` that have just ended.
  BraidMpiResult (*poll)(BraidMpiGroup* group, int first, int count, int* ended);
  // Whether the request was started, and no poll has seen it end.
  bool (*pending)(const BraidMpiGroup* group, int request);
};

inline constexpr int kBraidMpiVersion = 1;

[[gnu::visibility("default")]] const BraidMpi* BraidMpiModule();

}  // extern "C"

#endif  // BRAID_COMM_MPI_MODULE_H_
