#include "comm/local/local.h"
#include "comm/mpi/world.h"
#include "engine/device/communicator.h"

namespace braid::engine {

Transports LinkedTransports() {
  return {
      .local = CreateLocalGroup,
      .join = mpi::Join,
      .gpu = [](std::span<Device* const> /*gpus*/, World* /*world*/,
                Timeout) { return absl::UnavailableError("this build has no NCCL transport"); },
  };
}

}  // namespace braid::engine
