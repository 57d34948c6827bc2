#ifndef BRAID_COMM_NCCL_TURN_H_
#define BRAID_COMM_NCCL_TURN_H_

#include <cstdint>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/device/communicator.h"

namespace braid::nccl {

// A group's turn on its GPUs, which it has in every process or in none. So two sessions cannot each
// hold one process and wait for the other. For one thread at a time.
class Turn {
 public:
  // `world` may be null. `seed` is the same in every process, and differs between groups.
  Turn(std::vector<int> devices, engine::World* world, engine::Timeout timeout, uint32_t seed)
      : devices_(std::move(devices)), world_(world), timeout_(timeout), random_(seed) {}

  // See Communicator::BeginRun.
  absl::Status Begin(absl::FunctionRef<absl::Status()> still_wanted);
  void End();

 private:
  // Whether every process has its turn. `wanted` is this one's reason to give up, if it has one.
  absl::StatusOr<bool> AllHaveIt(bool have_it, const absl::Status& wanted);

  const std::vector<int> devices_;
  engine::World* const world_;
  const engine::Timeout timeout_;
  std::minstd_rand random_;
  std::vector<std::string> answers_;
};

}  // namespace braid::nccl

#endif  // BRAID_COMM_NCCL_TURN_H_
