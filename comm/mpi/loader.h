#ifndef BRAID_COMM_MPI_LOADER_H_
#define BRAID_COMM_MPI_LOADER_H_

#include "comm/mpi/module.h"
#include "engine/core/status.h"

namespace braid::mpi {

// Finds libbraid_mpi.so, and loads it and MPI for the rest of the process.
absl::StatusOr<const BraidMpi*> LoadModule();

// Whether the environment is that which an MPI launcher gives its processes.
bool StartedByLauncher();

// An MPI that cannot talk to the launcher makes each process a world of its own. This tells.
absl::Status CheckWorldSize(int ranks);

}  // namespace braid::mpi

#endif  // BRAID_COMM_MPI_LOADER_H_
