#include "tests/cuda/target.h"

#include <gtest/gtest.h>

#include <string>

#include "engine/device/cuda/handle_pool.h"
#include "tests/cuda/model/model.h"

namespace braid::cuda::test {

void SeedTarget(uint64_t seed) {
  DestroyIdleHandles();  // So that no test sees what an earlier one left.
  model::Reset(seed);
}

void ExpectTargetClean() {
  for (const std::string& rule : model::TakeViolations()) ADD_FAILURE() << rule;
  EXPECT_EQ(model::LiveObjects(), 0);
}

}  // namespace braid::cuda::test
