#include <memory>
#include <utility>

#include "kernels/cuda/families.h"
#include "kernels/cuda/registry.h"

namespace braid::cuda {

engine::Backend BackendWith(CublasLoader load_cublas) {
  auto open =
      [load_cublas = std::move(load_cublas)](
          int index,
          const engine::DeviceOptions& options) -> absl::StatusOr<std::unique_ptr<engine::Device>> {
    return CudaDevice::Open(index, options, AllKernels(), load_cublas);
  };
  return {.kind = engine::DeviceKind::kCuda, .list = ListCudaDevices, .open = std::move(open)};
}

}  // namespace braid::cuda
