#include "engine/device/cuda/cudnn/installed.h"

namespace braid::cuda {

CudnnFactory InstalledCudnn() { return nullptr; }

}  // namespace braid::cuda
