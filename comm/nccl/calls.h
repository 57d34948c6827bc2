#ifndef BRAID_COMM_NCCL_CALLS_H_
#define BRAID_COMM_NCCL_CALLS_H_

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "comm/nccl/api.h"
#include "engine/core/collective.h"
#include "engine/device/device.h"

namespace braid::nccl {

// One rank's part in a collective, as Communicator::Launch takes it.
struct Request {
  cudaStream_t stream() const { return static_cast<cudaStream_t>(context.native_stream()); }

  const engine::Collective& collective;
  const std::byte* in;
  std::byte* out;
  engine::Context& context;
};

using GroupedCalls = absl::FunctionRef<absl::Status(ncclComm_t)>;

// Makes the calls as one group. They are on the stream once the communicator is ready again.
absl::Status InGroup(const NcclApi& api, ncclComm_t comm, GroupedCalls calls);

// Makes the request's NCCL calls, for InGroup.
absl::Status Issue(const NcclApi& api, ncclComm_t comm, engine::Share share,
                   const Request& request);

}  // namespace braid::nccl

#endif  // BRAID_COMM_NCCL_CALLS_H_
