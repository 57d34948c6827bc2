#ifndef BRAID_COMM_NCCL_CALLS_H_
#define BRAID_COMM_NCCL_CALLS_H_

#include <cstddef>

#include "comm/nccl/api.h"
#include "engine/core/collective.h"

namespace braid::nccl {

// One rank's part in a collective, as Communicator::Launch takes it.
struct Request {
  const engine::Collective& collective;
  const std::byte* in;
  std::byte* out;
  cudaStream_t stream;
};

// Makes its NCCL calls, as one group. They are on the stream once the communicator is ready again.
absl::Status Issue(const NcclApi& api, ncclComm_t comm, engine::Share share,
                   const Request& request);

}  // namespace braid::nccl

#endif  // BRAID_COMM_NCCL_CALLS_H_
