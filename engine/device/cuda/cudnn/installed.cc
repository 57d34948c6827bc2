#include "engine/device/cuda/cudnn/installed.h"

#include "engine/device/cuda/cudnn/plan.h"

namespace braid::cuda {

CudnnFactory InstalledCudnn() {
  return CudnnWith([] { return LoadCudnn(CudnnLibraryName()); });
}

}  // namespace braid::cuda
