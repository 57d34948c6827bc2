// Ranks on GPUs, real or modelled, for the tests of the NCCL transport.

#ifndef BRAID_TESTS_COMM_NCCL_GPUS_H_
#define BRAID_TESTS_COMM_NCCL_GPUS_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/device/communicator.h"
#include "tests/comm/suite.h"

namespace braid::test {

// Each binary defines these two. The first gives the numbers of ranks to try, of so many GPUs.
std::vector<int> SizesToTry(int gpus);
// Once a test has released everything, fails it for what the target can tell went wrong.
void ExpectNothingAmiss();

using Gpus = std::vector<std::shared_ptr<engine::Device>>;

// The first `count` GPUs. If there are fewer, or NCCL is missing, the test is marked as skipped and
// gets none. Releasing the last of a test's GPUs calls ExpectNothingAmiss.
Gpus OpenGpus(int count);
int CountGpus();

std::unique_ptr<Rank> GpuRank(std::shared_ptr<engine::Device> gpu,
                              std::unique_ptr<engine::Communicator> communicator);

// One rank for each, in this process.
Group Connect(const Gpus& gpus, engine::Timeout timeout);

// Calls `work` on a thread for each rank, as if each were a process, and waits.
void InWorld(int ranks, const std::function<void(engine::World&)>& work);

// Memory for one int32.
engine::Memory Number(Rank& rank, int32_t value);
int32_t ValueOf(Rank& rank, const engine::Memory& number);

inline const engine::Collective kSumOfNumbers = {engine::Collective::kAllReduce, kInt32, 1};

}  // namespace braid::test

#endif  // BRAID_TESTS_COMM_NCCL_GPUS_H_
