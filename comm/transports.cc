#include "comm/local/local.h"
#include "comm/mpi/world.h"
#include "comm/nccl/nccl_transport.h"
#include "engine/device/communicator.h"

namespace braid::engine {

Transports LinkedTransports() {
  return {
      .local = CreateLocalGroup,
      .join = mpi::Join,
      .gpu = nccl::ConnectGpus,
  };
}

}  // namespace braid::engine
