// What the tests run on. A binary links on_model.cc or on_gpu.cc.

#ifndef BRAID_TESTS_CUDA_TARGET_H_
#define BRAID_TESTS_CUDA_TARGET_H_

#include <cstdint>

namespace braid::cuda::test {

// Seeds the order in which streams run, where that can be chosen.
void SeedTarget(uint64_t seed);

// Once a test has released everything, fails it for what the target can tell went wrong.
void ExpectTargetClean();

}  // namespace braid::cuda::test

#endif  // BRAID_TESTS_CUDA_TARGET_H_
