#ifndef BRAID_COMM_LOCAL_LOCAL_H_
#define BRAID_COMM_LOCAL_LOCAL_H_

#include "engine/device/communicator.h"

namespace braid::engine {

// Communicators between threads of this process, by rank. They may go in any order.
absl::StatusOr<Communicators> CreateLocalGroup(int ranks, Timeout timeout);

}  // namespace braid::engine

#endif  // BRAID_COMM_LOCAL_LOCAL_H_
