#include "kernels/cuda/backend.h"

#include "kernels/cuda/registry.h"
#include "tests/cuda/model/model.h"

namespace braid::cuda {

engine::Backend CudaBackend() { return BackendWith(model::CublasTable); }

}  // namespace braid::cuda
