#include "kernels/cuda/backend.h"

#include "engine/device/cuda/cudnn/installed.h"
#include "kernels/cuda/registry.h"
#include "tests/cuda/model/model.h"

namespace braid::cuda {

engine::Backend CudaBackend() {
  return BackendWith({model::CublasTable, model::CublasLtTable, InstalledCudnn()});
}

}  // namespace braid::cuda
