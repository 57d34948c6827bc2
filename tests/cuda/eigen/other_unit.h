// A second translation unit that uses Eigen. A table of properties that was a static of Eigen's
// header could be filled in one unit and empty in the other.

#ifndef BRAID_TESTS_CUDA_EIGEN_OTHER_UNIT_H_
#define BRAID_TESTS_CUDA_EIGEN_OTHER_UNIT_H_

#include <memory>

#include "kernels/cuda/eigen/stream.h"

namespace braid::cuda::test {

std::unique_ptr<EigenStream> MakeStreamInOtherUnit(const CudaDevice& device);
int MultiprocessorsInOtherUnit(const EigenStream& stream);

}  // namespace braid::cuda::test

#endif  // BRAID_TESTS_CUDA_EIGEN_OTHER_UNIT_H_
