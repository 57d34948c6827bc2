#ifndef BRAID_COMM_MPI_WORLD_H_
#define BRAID_COMM_MPI_WORLD_H_

#include "engine/device/communicator.h"

namespace braid::mpi {

// See Transports::join. Processes must join their worlds in the same order.
absl::StatusOr<std::unique_ptr<engine::World>> Join(const void* mpi_communicator,
                                                    engine::Timeout timeout);

}  // namespace braid::mpi

#endif  // BRAID_COMM_MPI_WORLD_H_
