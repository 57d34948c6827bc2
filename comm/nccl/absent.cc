#include "comm/nccl/agreement.h"
#include "comm/nccl/nccl_transport.h"

namespace braid::nccl {

absl::StatusOr<engine::Communicators> ConnectGpus(std::span<engine::Device* const> /*gpus*/,
                                                  engine::World* world,
                                                  engine::Timeout /*timeout*/) {
  // Another rank's build may have it, and must not be left waiting.
  return Agree(world, absl::UnavailableError("this build has no NCCL: it was made without CUDA, or "
                                             "its toolkit lacked nccl.h"))
      .status();
}

}  // namespace braid::nccl
