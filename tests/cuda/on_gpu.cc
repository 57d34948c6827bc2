#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include "tests/cuda/target.h"

namespace braid::cuda::test {

void SeedTarget(uint64_t /*seed*/) {}

void ExpectTargetClean() {
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
}

}  // namespace braid::cuda::test
