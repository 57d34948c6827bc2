#include "tests/cuda/eigen/other_unit.h"

namespace braid::cuda::test {

std::unique_ptr<EigenStream> MakeStreamInOtherUnit(const CudaDevice& device) {
  return std::make_unique<EigenStream>(device);
}

int MultiprocessorsInOtherUnit(const EigenStream& stream) {
  return Eigen::GpuDevice(&stream).getNumGpuMultiProcessors();
}

}  // namespace braid::cuda::test
