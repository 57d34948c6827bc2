#include "kernels/cuda/backend.h"

#include "kernels/cuda/registry.h"

namespace braid::cuda {

engine::Backend CudaBackend() {
  return BackendWith([] { return LoadCublas(CublasLibraryName()); });
}

}  // namespace braid::cuda
