// The end of NCCL communicators. NCCL can block there for as long as a peer likes, so it gets
// threads of its own, which are left behind after some seconds.

#ifndef BRAID_COMM_NCCL_RELEASE_H_
#define BRAID_COMM_NCCL_RELEASE_H_

#include <vector>

#include "comm/nccl/api.h"
#include "engine/device/communicator.h"

namespace braid::nccl {

struct Handle {
  int device = 0;
  ncclComm_t comm = nullptr;
};

// Each takes all the communicators that this process has in a group. No thread may be in a call on
// one, or make one later.

// Makes their kernels give up.
void AbortAll(const NcclApi& api, const std::vector<Handle>& handles);

// For those whose initialization has not succeeded. Some may be null.
void AbandonAll(const NcclApi& api, const std::vector<Handle>& handles);

// For idle ones. Lets what they have sent arrive, and aborts them if that takes too long.
void CloseAll(const NcclApi& api, const std::vector<Handle>& handles, engine::Timeout timeout);

}  // namespace braid::nccl

#endif  // BRAID_COMM_NCCL_RELEASE_H_
