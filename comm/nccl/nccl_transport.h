#ifndef BRAID_COMM_NCCL_NCCL_TRANSPORT_H_
#define BRAID_COMM_NCCL_NCCL_TRANSPORT_H_

#include <span>

#include "engine/device/communicator.h"

namespace braid::nccl {

// Transports::gpu. Loads NCCL on first use.
absl::StatusOr<engine::Communicators> ConnectGpus(std::span<engine::Device* const> gpus,
                                                  engine::World* world, engine::Timeout timeout);

}  // namespace braid::nccl

#endif  // BRAID_COMM_NCCL_NCCL_TRANSPORT_H_
