// What the environment tells of the launcher that started this process.

#ifndef BRAID_COMM_MPI_LAUNCHER_H_
#define BRAID_COMM_MPI_LAUNCHER_H_

#include <vector>

#include "engine/core/status.h"

namespace braid::mpi {

// Whether this process is a rank that MPI is to join with others. It fails if a launcher started
// several processes that MPI cannot connect, since each would then work alone without knowing.
absl::StatusOr<bool> StartedByMpiLauncher();

// Whether an MPI launcher says that this is the only process that it started.
bool IsOnlyProcess();

enum class Abi { kMpich, kOpenMpi };

// The kinds of MPI that may be able to talk to the launcher, the likeliest first.
std::vector<Abi> LaunchersAbis();

// An MPI that cannot talk to the launcher makes each process a world of its own. This tells.
absl::Status CheckWorldSize(int ranks);

}  // namespace braid::mpi

#endif  // BRAID_COMM_MPI_LAUNCHER_H_
