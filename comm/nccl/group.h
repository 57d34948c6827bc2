#ifndef BRAID_COMM_NCCL_GROUP_H_
#define BRAID_COMM_NCCL_GROUP_H_

#include <vector>

#include "comm/nccl/api.h"
#include "comm/nccl/release.h"
#include "engine/device/communicator.h"

namespace braid::nccl {

// Takes over this process's initialized communicators, which are the ranks from `first` on.
engine::Communicators MakeGroup(const NcclApi& api, const std::vector<Handle>& handles,
                                engine::Share first, engine::Timeout timeout);

}  // namespace braid::nccl

#endif  // BRAID_COMM_NCCL_GROUP_H_
