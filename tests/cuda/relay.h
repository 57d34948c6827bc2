// A value handed from one stream to another, for tests of waits.

#ifndef BRAID_TESTS_CUDA_RELAY_H_
#define BRAID_TESTS_CUDA_RELAY_H_

#include "tests/cuda/fixture.h"

namespace braid::cuda::test {

class RelayTest : public CudaTest {
 protected:
  // Uploads x on a copy stream, negates it on a compute stream, and downloads the result on the
  // first. Returns whether -x arrived. Without `wait`, the compute stream does not wait for x.
  bool Relay(bool wait);
};

}  // namespace braid::cuda::test

#endif  // BRAID_TESTS_CUDA_RELAY_H_
