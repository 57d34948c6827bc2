#ifndef BRAID_COMM_NCCL_CONNECT_H_
#define BRAID_COMM_NCCL_CONNECT_H_

#include <cstdint>
#include <span>

#include "comm/nccl/api.h"
#include "engine/device/communicator.h"

namespace braid::nccl {

// Each rank's buffer for staged reductions. Larger ones go through it in chunks.
inline constexpr int64_t kStagingBytes = int64_t{8} << 20;

// ConnectGpus, with a table or the reason that there is none. Initializing may take `startup`.
absl::StatusOr<engine::Communicators> ConnectWith(const absl::StatusOr<NcclApi>& api,
                                                  std::span<engine::Device* const> gpus,
                                                  engine::World* world, engine::Timeout timeout,
                                                  engine::Timeout startup,
                                                  int64_t staging_bytes = kStagingBytes);

}  // namespace braid::nccl

#endif  // BRAID_COMM_NCCL_CONNECT_H_
