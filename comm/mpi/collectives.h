#ifndef BRAID_COMM_MPI_COLLECTIVES_H_
#define BRAID_COMM_MPI_COLLECTIVES_H_

#include <span>

#include "comm/mpi/links.h"

namespace braid::mpi {

// Runs this rank's part of a collective to its end. `sources` is room for a pointer per rank. After
// a failure the links are of no further use.
absl::Status RunCollective(Links& links, const engine::Collective& collective, const std::byte* in,
                           std::byte* out, std::span<const std::byte*> sources);

}  // namespace braid::mpi

#endif  // BRAID_COMM_MPI_COLLECTIVES_H_
