#ifndef BRAID_COMM_NCCL_GROUP_H_
#define BRAID_COMM_NCCL_GROUP_H_

#include <vector>

#include "comm/nccl/api.h"
#include "comm/nccl/release.h"
#include "comm/nccl/staged_reduction.h"
#include "comm/nccl/turn.h"
#include "engine/device/communicator.h"

namespace braid::nccl {

// Takes over this process's initialized communicators, which are the ranks from `first` on, and a
// staging for each.
engine::Communicators MakeGroup(const NcclApi& api, const std::vector<Handle>& handles,
                                std::vector<Staging> stagings, Turn turn, engine::Share first,
                                engine::Timeout timeout);

}  // namespace braid::nccl

#endif  // BRAID_COMM_NCCL_GROUP_H_
