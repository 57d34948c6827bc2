#include "comm/local/local.h"
#include "engine/device/communicator.h"

namespace braid::engine {

Transports LinkedTransports() {
  return {
      .local = CreateLocalGroup,
      .join = [](const void* /*mpi_communicator*/, Timeout) { return std::unique_ptr<World>(); },
      .gpu = [](std::span<Device* const> /*gpus*/, World* /*world*/,
                Timeout) { return absl::UnavailableError("this build has no NCCL transport"); },
  };
}

}  // namespace braid::engine
