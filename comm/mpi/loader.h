#ifndef BRAID_COMM_MPI_LOADER_H_
#define BRAID_COMM_MPI_LOADER_H_

#include "comm/mpi/module.h"
#include "engine/core/status.h"

namespace braid::mpi {

// Loads a module and its MPI for the rest of the process: the one for the MPI that is already
// there, or else for the launcher's.
absl::StatusOr<const BraidMpi*> LoadModule();

// Whether this is a child of fork(), and MPI was in use at the fork. The child shares the parent's
// connections, so it must not touch them.
bool MpiIsInherited();

}  // namespace braid::mpi

#endif  // BRAID_COMM_MPI_LOADER_H_
