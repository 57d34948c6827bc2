#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include "tests/comm/nccl/gpus.h"

namespace braid::test {

// Every test starts NCCL anew, which takes seconds.
std::vector<int> SizesToTry(int gpus) { return {gpus}; }

void ExpectNothingAmiss() { EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess); }

}  // namespace braid::test
