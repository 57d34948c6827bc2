#ifndef BRAID_COMM_NCCL_AGREEMENT_H_
#define BRAID_COMM_NCCL_AGREEMENT_H_

#include <string>
#include <vector>

#include "engine/device/communicator.h"

namespace braid::nccl {

// Every process's answer, by rank, or just this one's without a world. If any has failed, all get
// kUnavailable with the first one's reason, and the world stays usable.
absl::StatusOr<std::vector<std::string>> Agree(engine::World* world,
                                               const absl::StatusOr<std::string>& mine);

}  // namespace braid::nccl

#endif  // BRAID_COMM_NCCL_AGREEMENT_H_
