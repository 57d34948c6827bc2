#include "kernels/cuda/backend.h"

#include "engine/device/cuda/cudnn/installed.h"
#include "kernels/cuda/registry.h"

namespace braid::cuda {

engine::Backend CudaBackend() {
  return BackendWith({.cublas = [] { return LoadCublas(CublasLibraryName()); },
                      .cublas_lt = [] { return LoadCublasLt(CublasLtLibraryName()); },
                      .cudnn = InstalledCudnn()});
}

}  // namespace braid::cuda
